"""The `viewNNNNN` folders of Helios's synthetic annotation plug-in.

Its radiation plug-in writes YOLO, COCO and text label maps, which those modules read.
"""

import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path

import numpy as np

from gapkit.annotations.annotation import Annotation, Instance, checked_box
from gapkit.annotations.boxes import Boxes
from gapkit.annotations.categories import Category
from gapkit.annotations.geometry import Size, size_of
from gapkit.annotations.masks import MaskLayer
from gapkit.annotations.outlines import RunLength
from gapkit.formats.files import DatasetFiles
from gapkit.formats.images.discovery import Sample
from gapkit.formats.labels.base import InstanceReader, ListedMaskReader, parsing
from gapkit.formats.labels.mask_values import MaskFile
from gapkit.formats.labels.yolo import read_rows
from gapkit.formats.text import read_text

RENDER, MAP, LEGEND = (
    "RGB_rendering",
    "semantic_segmentation.txt",
    "semantic_segmentation_ID_mapping.txt",
)
BOX_FILE = re.compile(r"rectangular_labels_(.+)\.txt")
OBJECT = re.compile(r"instance_segmentation_(.+)_\d*\.txt")
WHITE = 2**24 - 1  # the ID of whatever has no label


def _views(files: DatasetFiles) -> dict[Path, str]:
    """The name of the render in each view's folder."""
    return {
        sample.path.parent: sample.name for sample in files.images if sample.path.stem == RENDER
    }


def _legend(folder: Path) -> dict[int, Category]:
    with parsing(folder / LEGEND):
        rows = (
            line.rsplit(maxsplit=1)
            for line in read_text(folder / LEGEND).splitlines()[1:]
            if line.strip()
        )
        return {int(value): Category(name, int(value)) for name, value in rows}


def _object(path: Path, category: Category, size: Size) -> Instance:
    """A line with its left, right, lowest and highest pixel, and then the IDs within those."""
    with parsing(path):
        first, *rows = (line.split() for line in read_text(path).splitlines() if line.strip())
        left, _, _, highest = map(int, first)
        patch = np.array(rows, int) != WHITE
        return Instance.outlined(
            category, RunLength.from_patch(patch, left, size[1] - 1 - highest, size)
        )


class HeliosBoxes(InstanceReader):
    """A file for each class. Its rows are YOLO's, but y counts up from the bottom, as in OpenGL."""

    format = "helios"

    def __init__(self, files: DatasetFiles) -> None:
        super().__init__(files)
        views, found = (
            _views(files),
            {BOX_FILE: defaultdict(list), OBJECT: defaultdict[str, list](list)},
        )
        for path in (file.path for file in files.unclaimed(".txt") if file.path.parent in views):
            for pattern, by_image in found.items():
                if named := pattern.fullmatch(path.name):
                    by_image[views[path.parent]].append((Category(named[1]), path))
            if path.name == "pixelID_combined.txt":
                files.passed_over[path] = "Helios does not record the classes of these IDs"
        self.sources = found[OBJECT] | found[BOX_FILE]
        files.claimed.update(path for listed in self.sources.values() for _, path in listed)
        for name in found[OBJECT].keys() & found[BOX_FILE].keys():
            reason = "the unoccluded shape of an object; its visible box is read instead"
            files.passed_over |= {path: reason for _, path in found[OBJECT][name]}

    def _boxes(self, path: Path) -> np.ndarray:
        """(n, 4) corners from 0 to 1, as the file has them."""
        centres, sides = np.hsplit(
            np.reshape([row.values[:4] for row in read_rows(path)], (-1, 4)), 2
        )
        return np.hstack([centres - sides / 2, centres + sides / 2])

    @cached_property
    def _counts_upwards(self) -> bool:
        """True as Helios writes them, unless the set's label maps show otherwise."""
        upwards = downwards = 0
        for listed in list(self.sources.values())[:8]:
            if (path := listed[0][1].with_name(MAP)).is_file() and BOX_FILE.fullmatch(
                listed[0][1].name
            ):
                painted = MaskFile(path).read() != WHITE
                corners = np.vstack([self._boxes(labels) for _, labels in listed]) * (
                    size_of(painted) * 2
                )
                inside = Boxes.of(corners, [0] * len(corners)).fill(painted.shape)
                upwards, downwards = (
                    upwards + painted[::-1][inside].sum(),
                    downwards + painted[inside].sum(),
                )
        return upwards >= downwards

    def annotation(
        self, source: list[tuple[Category, Path]], sample: Sample, size: Size
    ) -> Annotation:
        instances = []
        for category, path in source:
            if not BOX_FILE.fullmatch(path.name):
                instances.append(_object(path, category, size))
                continue
            with parsing(path):
                for left, top, right, bottom in self._boxes(path).tolist():
                    box = (
                        (left, 1 - bottom, right, 1 - top)
                        if self._counts_upwards
                        else (left, top, right, bottom)
                    )
                    instances.append(Instance(category, checked_box(box, (1, 1))))
        return Annotation(instances)

    def declared(self) -> list[Category]:
        """Helios keeps its labels in the order of their bytes, and writes a file for each."""
        names = sorted(
            {str(category) for listed in self.sources.values() for category, _ in listed}
        )
        return [Category(name, index) for index, name in enumerate(names)]


class HeliosMasks(ListedMaskReader):
    format = "helios"

    def __init__(self, files: DatasetFiles) -> None:
        super().__init__(files)
        for folder, name in _views(files).items():
            if (needed := {folder / MAP, folder / LEGEND}) <= files.others.keys():
                self.sources[name] = folder
                files.claimed |= needed

    def layer(self, source: Path, sample: Sample, size: Size) -> MaskLayer:
        return MaskLayer(MaskFile(source / MAP), _legend(source))
