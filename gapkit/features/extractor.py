"""Features of image files, cached by content. With every image cached, torch is never imported."""

import io
import os
import platform
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib.metadata import version
from itertools import repeat
from typing import TYPE_CHECKING, Any

import numpy as np

from gapkit.augment.camera.camera import Camera, plain_camera
from gapkit.augment.recipe import Recipe, copy_key
from gapkit.augment.scene.compositor import SceneCompositor
from gapkit.datasets.dataset import Dataset
from gapkit.datasets.duplicates import (
    HASH_BYTES,
    ImageSignature,
    distinct,
    perceptual_hash,
    thumbnail,
)
from gapkit.datasets.images import load_image
from gapkit.errors import BadFile
from gapkit.features.feature_set import MIN_FOR_VERDICT, Features, views
from gapkit.formats.images.discovery import Sample
from gapkit.runs import cache
from gapkit.runs.cluster import distributed_map, on_cluster
from gapkit.runs.files import PathLike, as_path, file_digest, fingerprint
from gapkit.runs.parallel import catch_bad_file, chunks, parallel_map
from gapkit.runs.progress import Progress

if TYPE_CHECKING:
    import torch

    from gapkit.features.backbone import Backbone

# Raise it with any change to how a file becomes features.
PREPROCESSING = 4
READ_AHEAD_PX = 2**25


@dataclass(frozen=True, eq=False)
class ImageView:
    """An image, and the camera and random key through which it is seen."""

    sample: Sample
    camera: Camera
    key: str = ""
    cropped: bool = False
    compositor: SceneCompositor | None = None  # where the camera has a scene to set

    @classmethod
    def plain(cls, sample: Sample) -> "ImageView":
        return cls(sample, plain_camera(sample.linear))

    @classmethod
    def through(
        cls,
        recipe: Recipe,
        folder: Dataset,
        renders: list[Sample],
        seed: int,
        apart: bool = False,
    ) -> list["ImageView"]:
        """A scene fills its frame from all of `folder` or, to keep them `apart`, from `renders`."""
        compositor, recipe = recipe.compositor(folder)
        compositor = compositor.only(renders) if compositor and apart else compositor
        keys = {sample: copy_key(seed, sample.title) for sample in renders}
        return [
            cls(one, recipe.camera_for(key), key, compositor=compositor)
            for one, key in keys.items()
        ]

    def digest(self) -> str:
        if self.compositor:
            scene = self.camera.scene_for(self.key)
            return self.compositor.for_sample(self.sample).identity(self.sample, scene, self.key)
        return file_digest(self.sample.path)

    def hash(self, pixels: np.ndarray, size: int) -> bytes:
        """The perceptual hash of the whole image, given what `read` gave."""
        if self.sample.window:
            return ImageSignature.of(self.sample.path, size).hash
        return perceptual_hash(thumbnail(pixels), file_digest(self.sample.path))

    def read(self, size: int) -> np.ndarray:
        if self.compositor:
            scene = self.camera.scene_for(self.key)
            return (
                self.compositor.for_sample(self.sample).compose(self.sample, scene, self.key).pixels
            )
        return load_image(self.sample, size)


@dataclass(frozen=True)
class Description:
    """One image's features."""

    rows: np.ndarray  # statistics and then an embedding, for the image and for any crops of it
    hash: bytes  # perceptual

    @classmethod
    def fetch(cls, key: str) -> "Description | None":
        stored = cache.fetch(key)
        return (
            cls(np.load(io.BytesIO(stored[HASH_BYTES:])), stored[:HASH_BYTES]) if stored else None
        )

    def store(self, key: str) -> None:
        np.save(content := io.BytesIO(), self.rows)
        cache.store(key, self.hash + content.getvalue())


def distinct_views(
    shots: Sequence[ImageView], described: Sequence[Description | BadFile]
) -> dict[ImageView, Description]:
    """Those that could be read and repeat no earlier picture, in order."""
    pairs = zip(shots, described, strict=True)
    read = [(shot, found) for shot, found in pairs if isinstance(found, Description)]
    kept = distinct([found.hash for _, found in read], [found.rows[0, 0] for _, found in read])
    return dict(read[index] for index in kept)


class FeatureExtractor:
    def __init__(self, size: int, backbone: str, weights: PathLike | None, device: str) -> None:
        self.size, self.name, self.device_name = size, backbone, device
        self.weights = as_path(weights) if weights else None
        self.model_identity = backbone, self.weights and file_digest(self.weights), version("timm")

    @cached_property
    def device(self) -> "torch.device":
        from gapkit.runs.devices import pick_device

        return pick_device(self.device_name)

    @cached_property
    def backbone(self) -> "Backbone":
        from gapkit.features.backbone import Backbone

        backbone = Backbone(self.name, self.weights, self.device)
        cache.store(self._machine, str(backbone.dtype).encode())
        return backbone

    def __getstate__(self) -> dict[str, Any]:
        """Another node loads the model itself, at this precision, as the cache is keyed on it."""
        state = {k: v for k, v in vars(self).items() if k not in ("backbone", "device")}
        return state | {"dtype": self.backbone.dtype}

    def __setstate__(self, state: dict[str, Any]) -> None:
        from gapkit.features.backbone import kept_backbone

        dtype = state.pop("dtype")
        vars(self).update(state)
        self.backbone = kept_backbone(self.name, self.weights, self.device, dtype)

    @cached_property
    def _machine(self) -> str:
        """The key under which this machine's precision is noted, as asking torch takes seconds."""
        visible = [os.environ.get(name) for name in ("CUDA_VISIBLE_DEVICES", "GAPKIT_PRECISION")]
        return fingerprint(platform.node(), self.device_name, visible, version("torch"))

    def _key(self, shot: ImageView, digest: str, precision: bytes | None) -> str:
        seen = (
            digest,
            shot.sample.window,
            shot.sample.bits,
            shot.camera.stages,
            shot.key,
            shot.cropped,
            self.size,
        )
        return fingerprint(
            PREPROCESSING, self.model_identity, precision and precision.decode(), seen
        )

    @property
    def batch_size(self) -> int:
        return 2 if self.device.type == "cpu" else 16

    def rows(self, pictures: Sequence[np.ndarray]) -> np.ndarray:
        """A row of statistics and embedding for each uint8 picture."""
        from gapkit.features.statistics import picture_statistics

        statistics = [picture_statistics(picture, self.device) for picture in pictures]
        return np.hstack([statistics, self.backbone.embed(pictures)])

    def _compute(self, batch: list[tuple[ImageView, np.ndarray | BadFile]]) -> list:
        from gapkit.augment.camera.pipeline import apply_camera

        groups = []
        for shot, read in batch:
            if not isinstance(read, BadFile):
                picture = apply_camera(read, shot.camera, shot.key, self.device)
                groups.append(views(picture) if shot.cropped else [picture])
        pictures = [picture for group in groups for picture in group]
        ends = np.cumsum([len(group) for group in groups], dtype=int)
        rows = iter(np.split(self.rows(pictures), ends) if pictures else [])
        return [
            read
            if isinstance(read, BadFile)
            else Description(next(rows), shot.hash(read, self.size))
            for shot, read in batch
        ]

    def describe(
        self, shots: Sequence[ImageView], progress: Progress
    ) -> list[Description | BadFile]:
        """For each shot, its features or the reason why it has none."""
        digests = list(
            progress.track_if_slow(
                "reading", parallel_map(catch_bad_file(ImageView.digest), shots), len(shots)
            )
        )
        precision = cache.fetch(self._machine)
        found: dict[int, Description | BadFile] = {}
        for index, (shot, digest) in enumerate(zip(shots, digests, strict=True)):
            if isinstance(digest, BadFile):
                found[index] = digest
            elif stored := Description.fetch(self._key(shot, digest, precision)):
                found[index] = stored
        missing = [index for index in range(len(shots)) if index not in found]
        if missing:
            # Reading starts now, and goes on while the model loads.
            read, wanted = (
                catch_bad_file(partial(ImageView.read, size=self.size)),
                [shots[n] for n in missing],
            )
            ahead = READ_AHEAD_PX // self.size**2
            pictures = repeat(None) if on_cluster() else parallel_map(read, wanted, ahead)

            def compute(batch: list[tuple[int, Any]]) -> list:
                return self._compute(
                    [(wanted[n], read(wanted[n]) if own is None else own) for n, own in batch]
                )

            noted, precision = precision, str(self.backbone.dtype).encode()
            if noted and noted != precision == cache.fetch(self._machine):
                return self.describe(shots, progress)  # The hardware has changed since the note.
            from gapkit.runs.devices import one_thread_a_worker

            with one_thread_a_worker(self.device):
                pairs = zip(range(len(wanted)), pictures, strict=False)
                batches = distributed_map(
                    compute, chunks(pairs, self.batch_size), 4, self.device_name
                )
                results = progress.track("embedding", (r for b in batches for r in b), len(missing))
                for index, rows in zip(missing, results, strict=True):
                    found[index] = rows
                    if not isinstance(rows, BadFile):
                        key = self._key(shots[index], str(digests[index]), precision)
                        rows.store(key)
        return [found[index] for index in range(len(shots))]

    def pooled(
        self, described: dict[ImageView, Description], real: bool, progress: Progress
    ) -> Features:
        """One set's features. Crops stand in for more images where the real ones are few."""
        shots, found = list(described), list(described.values())
        if real and len(shots) < MIN_FOR_VERDICT:
            found = checked(self.describe([replace(s, cropped=True) for s in shots], progress))
        return Features.from_rows([description.rows for description in found], shots)

    def features(
        self, shots: Sequence[ImageView], progress: Progress, real: bool = False
    ) -> Features:
        """Of the distinct pictures among files that were read before, so a bad one is an error."""
        described = checked(self.describe(shots, progress))
        return self.pooled(distinct_views(shots, described), real, progress)


def checked(results: Sequence[Description | BadFile]) -> list[Description]:
    for error in (result for result in results if isinstance(result, BadFile)):
        raise error
    return [result for result in results if isinstance(result, Description)]
