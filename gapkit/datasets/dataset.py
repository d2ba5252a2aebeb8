"""A folder of images and labels. Every command reads its folders through this."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from gapkit.annotations.annotation import Annotation
from gapkit.datasets.declared_splits import declared_splits
from gapkit.datasets.images import bits_in_use
from gapkit.datasets.labels import DatasetLabels
from gapkit.errors import BadFile, GapkitError
from gapkit.formats import names
from gapkit.formats.files import DatasetFiles
from gapkit.formats.images.discovery import Sample
from gapkit.formats.images.reading import upright_size
from gapkit.formats.labels.base import AnnotationReader
from gapkit.formats.labels.registry import READERS
from gapkit.runs.files import PathLike, file_states, fingerprint
from gapkit.runs.progress import SILENT, Progress

Folders = PathLike | Sequence[PathLike]
# With more of a split's images lacking a label file, they are unlabelled and not backgrounds.
MAX_BACKGROUNDS = {"train": 1 / 2, "val": 2 / 3, "test": 2 / 3}
MAX_REASONS = 4  # in a summary


@dataclass(frozen=True, eq=False)
class _Contents:
    """What all subsets of a dataset share. Its labels are detected when they are first wanted."""

    files: DatasetFiles
    splits: dict[str, str]  # of the images whose missing label file may mean a background

    @cached_property
    def readers(self) -> list[AnnotationReader]:
        # In turn, as each reader claims its files from the next.
        return [found for reader in READERS for found in reader.detect(self.files) if found.sources]

    @cached_property
    def places(self) -> dict[AnnotationReader, int]:
        return {reader: place for place, reader in enumerate(self.readers)}

    @cached_property
    def by_image(self) -> dict[str, list[AnnotationReader]]:
        found = defaultdict(list)
        for reader in self.readers:
            for name in reader.sources:
                found[name].append(reader)
        return dict(found)

    @cached_property
    def backgrounds(self) -> set[str]:
        """As in ultralytics, an image of a YOLO split with no label file shows no object."""
        members, found = defaultdict(list), set[str]()
        for name, split in self.splits.items():
            members[split].append(name)
        for split, images in members.items():
            missing = [name for name in images if name not in self.by_image]
            formats = {reader.format for name in images for reader in self.by_image.get(name, ())}
            if "yolo" in formats and len(missing) <= MAX_BACKGROUNDS[split] * len(images):
                found.update(missing)
        return found


@dataclass(frozen=True, eq=False)
class Dataset:
    contents: _Contents
    samples: list[Sample]

    @classmethod
    def open(cls, folder: PathLike, prefer_linear: bool = False, is_test: bool = False) -> Dataset:
        """With `prefer_linear`, a render present as both EXR and 8-bit counts as its EXR."""
        if isinstance(folder, Dataset):
            return folder
        files = DatasetFiles.scan(folder, prefer_linear)
        declared, bits, samples = declared_splits(files), bits_in_use(list(files.images)), []
        if bits < 16:
            files.note(f"its 16-bit images hold only {bits}-bit values, and are read as such")
        for sample in files.images:
            split = declared.get(sample.name) or names.split_of(sample.name.split("/")[:-1])
            samples.append(replace(sample, split=split, bits=bits))
        tests = {s.name: s.split or "test" for s in samples if is_test or s.is_test}
        return cls(_Contents(files, tests | declared), samples)

    def __fspath__(self) -> str:
        """So that part of a dataset can be given wherever a folder can."""
        return str(self.root)

    def only(self, samples: Iterable[Sample]) -> Dataset:
        return replace(self, samples=list(samples))

    @property
    def files(self) -> DatasetFiles:
        return self.contents.files

    @property
    def root(self) -> Path:
        return self.files.root

    @property
    def read_only(self) -> list[Path]:
        """The folders that nothing may be written into."""
        return [self.root, *self.files.label_folders]

    @property
    def test_samples(self) -> list[Sample]:
        """Those in its val and test splits, unless there are no others."""
        tests = [sample for sample in self.samples if sample.is_test]
        return tests if len(tests) < len(self.samples) else []

    @property
    def linear(self) -> bool:
        """Whether it holds linear light. A camera cannot serve a mixture of the two kinds."""
        kinds = {sample.linear: sample.path for sample in self.samples}
        if len(kinds) > 1:
            raise GapkitError(
                f"{self.root} mixes linear images ({kinds[True].name}) with 8-bit ones "
                f"({kinds[False].name}); keep each kind in its own folder"
            )
        return True in kinds

    def labelled(self) -> set[str]:
        """The names of the images that have labels or are backgrounds. No label is read in full."""
        every = {sample.name for sample in self.samples}
        try:
            return (every & self.contents.by_image.keys()) | (every & self.contents.backgrounds)
        except BadFile:  # Any image may be meant, and `read_labels` names the fault.
            return every

    def labelling_of(self, sample: Sample) -> frozenset[int]:
        """Equal for images that have labels in the same formats and annotation files."""
        readers = self.contents.by_image.get(sample.name, [])
        if sample.name in self.contents.backgrounds:
            readers = [reader for reader in self.contents.readers if reader.format == "yolo"]
        return frozenset(map(self.contents.places.__getitem__, readers))

    def read_labels(self, progress: Progress = SILENT) -> DatasetLabels:
        """Reads every image's size and labels, and collects the errors."""
        sizes, unreadable = {}, []
        wanted = {reader: dict[str, tuple]() for reader in self.contents.readers}
        for sample in progress.track_if_slow("reading", self.samples, len(self.samples)):
            try:
                sizes[sample.name] = size = upright_size(sample.path)
            except BadFile as error:
                unreadable.append(error)
                continue
            for reader in self.contents.by_image.get(sample.name, ()):
                wanted[reader][sample.name] = sample, size
        said = len(self.files.notes)
        sets = [reader.read(images, progress) for reader, images in wanted.items() if images]
        if backgrounds := dict.fromkeys(self.contents.backgrounds & sizes.keys(), Annotation()):
            yolo = next(reader for reader in wanted if reader.format == "yolo")
            sets += [] if wanted[yolo] else [yolo.read({}, progress)]
            next(found for found in sets if found.format == "yolo").annotations.update(backgrounds)
        for note in list(self.files.notes)[said:]:
            progress.say(f"{self.root}: {note}")
        return DatasetLabels(sets, sizes, unreadable)

    def identity(self, with_labels: bool = True) -> str:
        """Changes when one of its files does, without reading them."""
        paths = [sample.path for sample in self.samples]
        if with_labels and self.labelled():
            paths += sorted(self.files.claimed)
        return fingerprint(file_states(paths), [sample.split for sample in self.samples])

    def unread(self) -> dict[Path, str]:
        """Every file that is not used, with the reason."""
        self.labelled()
        return self.files.unread()

    def summary(self, with_labels: bool = True) -> list[str]:
        """What was read and what was not, in a line or two."""
        count, parts = len(self.samples), []
        try:
            formats = " and ".join(dict.fromkeys(reader.format for reader in self.contents.readers))
            labelled = len(self.labelled())
            backgrounds = sum(sample.name in self.contents.backgrounds for sample in self.samples)
            parts += [f"{labelled - backgrounds} labelled ({formats})"] * bool(formats)
            parts += [f"{backgrounds} backgrounds, with no label file"] * bool(backgrounds)
            parts += [f"{count - labelled} unlabelled"] * (labelled < count)
            unread = self.unread()
        except BadFile as error:
            parts, unread = [f"labels that cannot be read ({error})"], {}
        splits = Counter(sample.split for sample in self.samples if sample.split)
        counts = ", ".join([f"{count} images", *(parts if with_labels else [])])
        listed = [", ".join(f"{split} {n}" for split, n in splits.items())] * (len(splits) > 1)
        lines = [f"{self.root}: " + "; ".join([counts, *listed, *self.files.notes])]
        by_reason = defaultdict(list)
        for path, reason in unread.items():
            by_reason[reason].append(path.name)
        groups = [
            f"{found[0]}{f' and {len(found) - 1} more' * (len(found) > 1)} ({reason})"
            for reason, found in sorted(by_reason.items(), key=lambda pair: -len(pair[1]))
        ]
        if len(groups) > MAX_REASONS:
            groups[MAX_REASONS:] = ["others that `gapkit inspect` lists"]
        return lines + [f"  not read: {'; '.join(groups)}"] * bool(groups)

    def describe(self, progress: Progress, with_labels: bool = True) -> None:
        for line in self.summary(with_labels):
            progress.say(line)


def open_domains(real: Sequence[PathLike]) -> dict[str, Dataset]:
    """Each real folder under its name as typed."""
    if not real:
        raise GapkitError("give at least one folder of real images after the renders")
    return {os.fspath(folder): Dataset.open(folder) for folder in real}


def open_tests(typed: Folders, domains: list[str], role: str = "test") -> list[Dataset]:
    """None, or a folder for each domain: matched by name where the names tell, else in order."""
    paths = [typed] if isinstance(typed, str | os.PathLike) else typed
    datasets = [Dataset.open(folder, is_test=True) for folder in paths]
    if datasets and len(datasets) != len(domains):
        counts = f"{len(datasets)} for {len(domains)}"
        raise GapkitError(f"give one {role} folder for each real folder, not {counts}")
    named = dict(zip(names.domain_names([test.root for test in datasets]), datasets, strict=True))
    return [named[domain] for domain in domains] if named.keys() == {*domains} else datasets
