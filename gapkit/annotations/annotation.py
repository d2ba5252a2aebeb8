"""All the labels of one image, whatever format they came in."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gapkit.annotations.categories import Category
from gapkit.annotations.geometry import Size
from gapkit.annotations.masks import MaskLayer, SegmentationMask
from gapkit.annotations.outlines import Box, Outline, Polygons, RunLength
from gapkit.annotations.placement import Placement
from gapkit.errors import GapkitError


def checked_box(corners: Any, frame: Size) -> Box:
    """Normalised and clipped, from left, top, right and bottom in the pixels of `frame`."""
    left, top, right, bottom = (end / side for end, side in zip(corners, frame * 2, strict=True))
    if not np.isfinite(left + top + right + bottom):
        raise GapkitError("a box needs four numbers")
    if right < left or bottom < top:
        raise GapkitError("a box cannot have a negative width or height")
    if left > 1 or top > 1 or right < 0 or bottom < 0:
        raise GapkitError("the box lies outside its image")
    return max(left, 0), max(top, 0), min(right, 1), min(bottom, 1)


@dataclass(frozen=True, eq=False, slots=True)
class Instance:
    """One object. Its coordinates run from 0 to 1 across the upright image."""

    category: Category
    box: Box
    outline: Outline | None = None
    keypoints: np.ndarray | None = None  # (n, 3): x, y and COCO's visibility
    ignored: bool = False  # a crowd, or a difficult object
    sliver: bool = False  # cut by the frame to too little to count as an object
    extras: Any = None  # the other fields of its own format

    @classmethod
    def outlined(cls, category: Category, outline: Outline, **fields: Any) -> Instance:
        if not (box := outline.bounds()):
            raise GapkitError("the outline is empty, or lies outside its image")
        return cls(category, box, outline, **fields)

    @classmethod
    def from_polygons(
        cls, category: Category, rings: Sequence[Any], frame: Size, **fields: Any
    ) -> Instance:
        """From corners in the pixels of `frame`."""
        points = [np.array(ring, float).reshape(-1, 2) / frame for ring in rings]
        if any(len(ring) < 3 or not np.isfinite(ring).all() for ring in points):
            raise GapkitError("a polygon needs three corners")
        return cls.outlined(category, Polygons(points).clipped(), **fields)


def _placed(instances: Sequence[Instance], placement: Placement) -> Iterator[Instance]:
    corners = placement.points(np.reshape([instance.box for instance in instances], (-1, 2, 2)))
    clipped, kept = placement.clipped(corners), placement.keeps(corners).tolist()
    boxes, was_cut = (clipped / placement.frame).reshape(-1, 4).tolist(), (clipped != corners)
    for row in np.flatnonzero(np.ptp(clipped, axis=1).all(1)).tolist():
        instance, box = instances[row], tuple(boxes[row])
        outline = instance.outline and instance.outline.placed(placement)
        if outline and was_cut[row].any():
            box = outline.bounds() or ()
        if box:
            points = instance.keypoints
            keypoints = None if points is None else placement.keypoints(points)
            category, ignored, extras = instance.category, instance.ignored, instance.extras
            yield Instance(category, box, outline, keypoints, ignored, not kept[row], extras)


@dataclass(frozen=True, eq=False)
class Annotation:
    """An image may have objects and masks together. With neither, it shows only background."""

    instances: Sequence[Instance] = ()
    masks: Sequence[MaskLayer] = ()
    extras: Any = None  # the other fields that its own format has for the image

    @classmethod
    def composed(cls, parts: Sequence[tuple[Annotation, Placement]]) -> Annotation:
        """The labels of a frame into which these images were pasted."""
        first, placement = parts[0]
        if len(parts) == 1 and placement.is_whole:
            return first
        instances = [moved for part, where in parts for moved in _placed(part.instances, where)]
        masks = [replace(layer, placement=where) for part, where in parts for layer in part.masks]
        return cls(instances, masks, first.extras)

    @property
    def objects(self) -> list[Instance]:
        """The instances that a label file lists: all but slivers."""
        return [instance for instance in self.instances if not instance.sliver]

    def categories(self) -> set[Category]:
        painted = {category for layer in self.masks for category in layer.categories.values()}
        return {instance.category for instance in self.instances} | set(filter(None, painted))

    def relabelled(self, renamed: Mapping[Category, Category]) -> Annotation:
        instances = [replace(found, category=renamed[found.category]) for found in self.instances]
        masks = [
            replace(layer, categories={v: c and renamed[c] for v, c in layer.categories.items()})
            for layer in self.masks
        ]
        return Annotation(instances, masks, self.extras)

    def segmentation(self, index: Mapping[Category, int]) -> SegmentationMask:
        """From the masks if it has any, and else from the outlines."""
        if layers := [layer for layer in self.masks if layer.categories]:
            return SegmentationMask([(layer.indexed(index), layer.placement) for layer in layers])
        known = (instance for instance in self.instances if instance.category in index)
        return SegmentationMask((), [(i.outline, index[i.category]) for i in known if i.outline])

    def with_instances_from_masks(self) -> Annotation:
        return Annotation(
            [
                Instance.outlined(category, RunLength.from_patch(patch, *where.corner, where.frame))
                for layer in self.masks
                for category, patch, where in layer.regions()
            ]
        )
