"""The labels that a search may use: the renders', and those of the images that it searches on."""

from dataclasses import dataclass, replace
from itertools import takewhile

from gapkit.augment.studio import Studio
from gapkit.data.folders import ImageFolder
from gapkit.data.labels import pairing
from gapkit.data.labels.examples import Example, read_examples
from gapkit.data.labels.truth import Boxes
from gapkit.data.resizing import size_of
from gapkit.errors import GapkitError
from gapkit.runs.files import fingerprint
from gapkit.runs.progress import Progress
from gapkit.searches.material import Split


def _bare(split: Split) -> list[Example]:
    return [Example(one.sample, size_of(one.pixels), Boxes.of()) for one in split.searched]


@dataclass(frozen=True)
class Cast:
    studio: Studio  # the searched renders
    photographs: list[Example]  # every searched one, without its labels
    labelled: list[Example]
    aliases: dict[str, str]  # what the renders alone call each class

    @classmethod
    def of(
        cls,
        renders: tuple[ImageFolder, Split],
        real: tuple[ImageFolder, Split],
        size: int,
        progress: Progress,
    ) -> "Cast":
        """A search needs no labels, so those that cannot be used are named and left out."""
        sides = [
            replace(whole, samples=[one.sample for one in own.searched])
            for whole, own in (renders, real)
        ]
        folders = list(takewhile(pairing.labelled, sides))
        while folders:
            try:
                found = read_examples([[folder] for folder in folders])
            except GapkitError as error:
                progress.say(f"The labels of {folders.pop().root} are not used: {error}")
                continue
            [ours], *theirs = found.examples
            studio = Studio(ours, found.classes, size)
            return cls(studio, _bare(real[1]), theirs[0][0] if theirs else [], found.aliases)
        return cls(Studio(_bare(renders[1]), [], size), _bare(real[1]), [], {})

    def identity(self) -> str:
        examples = [*self.studio.renders, *self.labelled]
        return fingerprint([(one.sample.name, one.label_digest) for one in examples], self.aliases)
