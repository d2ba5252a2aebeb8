"""The labels that a search may use: the renders', and those of the images that it searches on."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile

from gapkit.augment.scene.compositor import SceneCompositor
from gapkit.datasets.dataset import Dataset
from gapkit.datasets.examples import Example, read_examples
from gapkit.datasets.holdout import Split, searched_tiles
from gapkit.errors import GapkitError
from gapkit.runs.files import fingerprint
from gapkit.runs.progress import Progress


@dataclass(frozen=True)
class SearchData:
    compositor: SceneCompositor  # the searched renders
    photographs: list[Example]  # every searched one, without its labels
    labelled: list[Example]
    aliases: dict[str, str]  # what the renders alone call each class

    @classmethod
    def of(
        cls,
        renders: tuple[Dataset, Split],
        real: tuple[Dataset, Split],
        size: int,
        progress: Progress,
    ) -> "SearchData":
        """A search needs no labels, so those that cannot be used are named and left out."""
        sides = [
            replace(whole, samples=[one.sample for one in own.searched])
            for whole, own in (renders, real)
        ]
        folders = list(takewhile(Dataset.labelled, sides))
        while folders:
            try:
                found = read_examples([[folder] for folder in folders])
            except GapkitError as error:
                progress.say(f"The labels of {folders.pop().root} are not used: {error}")
                continue
            [ours], *theirs = found.examples
            compositor = SceneCompositor(ours, found.classes, size)
            return cls(compositor, real[1].bare(), theirs[0][0] if theirs else [], found.aliases)
        return cls(SceneCompositor(renders[1].bare(), [], size), real[1].bare(), [], {})

    def tiles(self) -> "SearchData":
        cut = partial(searched_tiles, side=self.compositor.size)
        compositor = replace(self.compositor, renders=cut(self.compositor.renders))
        return SearchData(compositor, cut(self.photographs), cut(self.labelled), self.aliases)

    def identity(self) -> str:
        examples = [*self.compositor.renders, *self.labelled]
        return fingerprint([(one.sample.name, one.label_digest) for one in examples], self.aliases)
