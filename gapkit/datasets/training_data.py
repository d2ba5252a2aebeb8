"""The folders of a training or an evaluation, with every label and image checked."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gapkit.datasets import leaks
from gapkit.datasets.dataset import Dataset, Folders, open_tests
from gapkit.datasets.duplicates import ImageSignature, signatures
from gapkit.datasets.examples import Example, read_examples
from gapkit.datasets.sampling import spaced
from gapkit.errors import BadFile, GapkitError
from gapkit.formats import names
from gapkit.formats.images.discovery import Sample
from gapkit.runs.files import PathLike, enclosing, fingerprint
from gapkit.runs.progress import Progress


@dataclass(frozen=True)
class Domain:
    argument: str  # its folder, as the user gave it
    name: str
    folder: Dataset  # without its test and validation images
    pool: list[Example]
    test: list[Example]  # empty, where the user set none apart
    validation: list[Example]


def _domain(
    argument: str, name: str, folders: dict[str, Dataset], read: dict[str, list[Example]]
) -> Domain:
    """Subfolders that are named as test folders, or given as such, are not trained on."""
    folder = folders["pool"]
    excluded, labelled = {sample.path for sample in folder.test_samples}, read.get("pool", [])
    held_out = [example for example in labelled if example.sample.path in excluded]
    for other in folders.values():
        if enclosing(other.root, [folder.root]) and len(other.samples) < len(folder.samples):
            excluded |= {sample.path for sample in other.samples}
    declared = [example for example in held_out if example.sample.split == "test"]
    pool = [example for example in labelled if example.sample.path not in excluded]
    kept = replace(folder, samples=[s for s in folder.samples if s.path not in excluded])
    test, validation = read.get("test", declared or held_out), read.get("validation", [])
    return Domain(argument, name, kept, pool, test, validation)


class TrainingData:
    """`renders` holds a folder for each format, or none for a training on real images alone."""

    def __init__(
        self,
        renders: Sequence[Dataset],
        real: Sequence[PathLike],
        test: Folders,
        validation: Folders,
        task: str | None,
        classes: Sequence[str],
        progress: Progress,
    ) -> None:
        pools = [Dataset.open(folder) for folder in real]
        domain_names = names.domain_names([pool.root for pool in pools])
        roles = {"pool": pools, "test": open_tests(test, domain_names)}
        roles["validation"] = open_tests(validation, domain_names, "validation")
        groups = [
            {role: sets[n] for role, sets in roles.items() if sets} for n in range(len(pools))
        ]
        self.folders = [*renders, *(folder for group in groups for folder in group.values())]
        self.read_only = [path for dataset in self.folders for path in dataset.read_only]
        for dataset in self.folders:
            dataset.describe(progress)
        # Photographs without any labels serve a search, pseudo-labels and zero shots.
        with_labels = [
            {role: found for role, found in group.items() if role != "pool" or found.labelled()}
            for group in groups
        ]
        if not renders and not any("pool" in group for group in with_labels):
            raise GapkitError(f"{pools[0].root}: no labels found, and there are no renders")
        sets = [*filter(None, [renders, *([*group.values()] for group in with_labels)])]
        self.labelled = labelled = read_examples(sets, task, classes, progress)
        self.task, self.classes = labelled.task, labelled.classes
        self.categories = labelled.categories
        self.skipped = list(dict.fromkeys(map(str, labelled.unreadable)))
        examples = iter(labelled.examples)
        self.renders = next(examples) if renders else []
        self.domains = [
            _domain(
                os.fspath(argument),
                name,
                group,
                dict(zip(read, next(examples), strict=True)) if read else {},
            )
            for argument, name, group, read in zip(
                real, domain_names, groups, with_labels, strict=True
            )
        ]
        self.signatures: dict[Path, ImageSignature] = {}
        self._digests: dict[Path, str] = {}

    @property
    def pool(self) -> list[Example]:
        """The labelled real images that may be trained on, of every domain."""
        return [example for domain in self.domains for example in domain.pool]

    @property
    def tests(self) -> list[Example]:
        return [example for domain in self.domains for example in domain.test]

    @property
    def validation(self) -> list[Example]:
        return [example for domain in self.domains for example in domain.validation]

    def _read(
        self, lists: Sequence[list[Example]], size: int, progress: Progress
    ) -> Iterator[ImageSignature]:
        """Decodes every image, and drops from its list each that cannot be."""
        paths = list({example.sample.path: None for examples in lists for example in examples})
        for found in progress.track("checking", signatures(paths, size), len(paths)):
            if isinstance(found, BadFile):
                self.skipped.append(str(found))
                progress.say(f"skipped {found}")
            else:
                self._digests[found.path] = found.digest
                yield found
        for examples in filter(None, lists):
            examples[:] = [example for example in examples if example.sample.path in self._digests]
            if not examples:
                raise GapkitError(f"no labelled image could be read; {self.skipped[-1]}")

    def check_real(self, size: int, progress: Progress) -> None:
        for line in self.skipped:
            progress.say(f"skipped {line}")
        lists = [split for d in self.domains for split in (d.pool, d.test, d.validation)]
        self.signatures = {found.path: found for found in self._read(lists, size, progress)}
        for domain in self.domains:
            tests = self.signatures_of(domain.test)
            leaks.refuse_test_copies(tests, self.signatures_of(domain.pool))
            leaks.refuse_test_copies(tests, self.signatures_of(domain.validation), "validation")

    def check_renders(self, tests: Iterable[Example], size: int, progress: Progress) -> None:
        leaks.refuse_test_copies(
            self.signatures_of(tests), self._read(self.renders, size, progress)
        )

    def unlabelled(
        self, samples: Sequence[Sample], tests: Iterable[Example], size: int, limit: int
    ) -> dict[Sample, ImageSignature]:
        """Those that may get pseudo-labels: readable, and no test image."""
        chosen = {sample.path: sample for sample in spaced(samples, limit)}
        found = [read for read in signatures(chosen, size) if isinstance(read, ImageSignature)]
        copies = {copy.path for _, copy in leaks.test_copies(self.signatures_of(tests), found)}
        return {chosen[image.path]: image for image in found if image.path not in copies}

    def signatures_of(self, examples: Iterable[Example]) -> list[ImageSignature]:
        return [self.signatures[example.sample.path] for example in examples]

    def identity(self, examples: Iterable[Example]) -> str:
        """By the content of the images and their labels, so that moving a folder loses no work."""
        return fingerprint([(self._digests[e.sample.path], e.label_digest) for e in examples])
