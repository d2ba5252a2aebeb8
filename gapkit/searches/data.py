"""The labels that a search may use: the renders', and those of the images that it searches on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile

from gapkit.augment.scene.compositor import SceneCompositor
from gapkit.datasets.dataset import Dataset
from gapkit.datasets.examples import Example, read_examples
from gapkit.datasets.holdout import SearchSplit, searched_tiles
from gapkit.errors import GapkitError
from gapkit.runs.files import fingerprint
from gapkit.runs.progress import Progress


@dataclass(frozen=True)
class SearchData:
    compositor: SceneCompositor  # of the searched renders that have labels
    photographs: list[Example]  # all the searched ones, without their labels
    labelled: list[Example]  # those that have labels, with them
    own_names: dict[str, list[str]]  # each class's names in the renders alone

    @classmethod
    def of(
        cls,
        renders: tuple[Dataset, SearchSplit],
        real: tuple[Dataset, SearchSplit],
        classes: Sequence[str],
        size: int,
        progress: Progress,
    ) -> SearchData | None:
        """None if the renders have no labels. Any that cannot be used are reported and left out."""
        searched = [
            replace(dataset, samples=[picture.sample for picture in split.searched])
            for dataset, split in (renders, real)
        ]
        datasets = list(takewhile(Dataset.labelled, searched))
        while datasets:
            try:
                found = read_examples([[dataset] for dataset in datasets], classes=classes)
            except GapkitError as error:
                if classes:
                    raise
                progress.say(f"The labels of {datasets.pop().root} are not used: {error}")
                continue
            compositor = SceneCompositor(found.examples[0][0], found.classes, size)
            labelled = found.examples[1][0] if len(datasets) > 1 else []
            return cls(compositor, real[1].unlabelled(), labelled, found.own_names())
        return None

    def tiles(self) -> SearchData:
        cut = partial(searched_tiles, side=self.compositor.size)
        compositor = replace(self.compositor, renders=cut(self.compositor.renders))
        return SearchData(compositor, cut(self.photographs), cut(self.labelled), self.own_names)

    def identity(self) -> str:
        examples = [*self.compositor.renders, *self.labelled]
        digests = [(example.sample.name, example.label_digest) for example in examples]
        return fingerprint(digests, self.own_names)
