"""Features of image files, cached by content. With every image cached, torch is never imported."""

import io
import os
import platform
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib.metadata import version
from itertools import batched, repeat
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
from gapkit.features.feature_set import MIN_FOR_VERDICT, Features, with_corner_crops
from gapkit.formats.images.discovery import Sample
from gapkit.runs import cache
from gapkit.runs.cluster import distributed_map, on_cluster
from gapkit.runs.files import PathLike, as_path, file_digest, fingerprint
from gapkit.runs.parallel import catch_bad_file, parallel_map
from gapkit.runs.progress import Progress

if TYPE_CHECKING:
    import torch

    from gapkit.features.backbone import Backbone

# Part of the cache key. Increase it with any change to how a file becomes features.
PREPROCESSING = 4
READ_AHEAD_PX = 2**25


@dataclass(frozen=True, eq=False)
class ImageView:
    """An image, with the camera and random key to apply to it."""

    sample: Sample
    camera: Camera
    key: str = ""
    cropped: bool = False  # whether its four corner crops are embedded too
    compositor: SceneCompositor | None = None  # if the recipe has scenes

    @classmethod
    def plain(cls, sample: Sample) -> ImageView:
        return cls(sample, plain_camera(sample.linear))

    @classmethod
    def through(
        cls,
        recipe: Recipe,
        dataset: Dataset,
        renders: list[Sample],
        seed: int,
        isolated: bool = False,
    ) -> list[ImageView]:
        """Views through a recipe. Scenes use all of `dataset`, or only `renders` if `isolated`."""
        compositor, recipe = recipe.compositor(dataset)
        compositor = compositor.only(renders) if compositor and isolated else compositor
        keys = {sample: copy_key(seed, sample.title) for sample in renders}
        return [
            cls(sample, recipe.camera_for(key), key, compositor=compositor)
            for sample, key in keys.items()
        ]

    def digest(self) -> str:
        if self.compositor:
            scene = self.camera.scene_for(self.key)
            return self.compositor.for_sample(self.sample).identity(self.sample, scene, self.key)
        return file_digest(self.sample.path)

    def hash(self, pixels: np.ndarray, size: int) -> bytes:
        """The perceptual hash of the whole image. `pixels` is the result of `read`."""
        if self.sample.window:
            return ImageSignature.of(self.sample.path, size).hash
        return perceptual_hash(thumbnail(pixels), file_digest(self.sample.path))

    def read(self, size: int) -> np.ndarray:
        """Load the image at the working size, after the scene but before the camera."""
        if self.compositor:
            scene = self.camera.scene_for(self.key)
            compositor = self.compositor.for_sample(self.sample)
            return compositor.compose(self.sample, scene, self.key).pixels
        return load_image(self.sample, size)


@dataclass(frozen=True)
class ImageFeatures:
    """One image's features."""

    rows: np.ndarray  # statistics and then an embedding, for the image and for any crops of it
    hash: bytes  # perceptual

    @classmethod
    def fetch(cls, key: str) -> ImageFeatures | None:
        stored = cache.fetch(key)
        if not stored:
            return None
        return cls(np.load(io.BytesIO(stored[HASH_BYTES:])), stored[:HASH_BYTES])

    def store(self, key: str) -> None:
        np.save(content := io.BytesIO(), self.rows)
        cache.store(key, self.hash + content.getvalue())


def distinct_views(
    views: Sequence[ImageView], extracted: Sequence[ImageFeatures | BadFile]
) -> dict[ImageView, ImageFeatures]:
    """Drop unreadable images and near-duplicates of earlier ones, keeping the order."""
    pairs = zip(views, extracted, strict=True)
    read = [(view, found) for view, found in pairs if isinstance(found, ImageFeatures)]
    kept = distinct([found.hash for _, found in read], [found.rows[0, 0] for _, found in read])
    return dict(read[index] for index in kept)


class FeatureExtractor:
    def __init__(self, size: int, backbone: str, weights: PathLike | None, device: str) -> None:
        self.size, self.name, self.device_name = size, backbone, device
        self.weights = as_path(weights) if weights else None
        self.model_identity = backbone, self.weights and file_digest(self.weights), version("timm")

    @cached_property
    def device(self) -> torch.device:
        from gapkit.runs.devices import pick_device

        return pick_device(self.device_name)

    @cached_property
    def backbone(self) -> Backbone:
        from gapkit.features.backbone import Backbone

        backbone = Backbone(self.name, self.weights, self.device)
        cache.store(self._precision_key, str(backbone.dtype).encode())
        return backbone

    def __getstate__(self) -> dict[str, Any]:
        """Pickle without the model. A worker reloads it at this precision, to match the cache."""
        state = {k: v for k, v in vars(self).items() if k not in ("backbone", "device")}
        return state | {"dtype": self.backbone.dtype}

    def __setstate__(self, state: dict[str, Any]) -> None:
        from gapkit.features.backbone import cached_backbone

        dtype = state.pop("dtype")
        vars(self).update(state)
        self.backbone = cached_backbone(self.name, self.weights, self.device, dtype)

    @cached_property
    def _precision_key(self) -> str:
        """The cache key of this machine's precision, as importing torch to ask takes seconds."""
        visible = [os.environ.get(name) for name in ("CUDA_VISIBLE_DEVICES", "GAPKIT_PRECISION")]
        return fingerprint(platform.node(), self.device_name, visible, version("torch"))

    def _key(self, view: ImageView, digest: str, precision: bytes | None) -> str:
        inputs = (
            digest,
            view.sample.window,
            view.sample.bits,
            view.camera.stages,
            view.key,
            view.cropped,
            self.size,
        )
        return fingerprint(
            PREPROCESSING, self.model_identity, precision and precision.decode(), inputs
        )

    @property
    def batch_size(self) -> int:
        return 2 if self.device.type == "cpu" else 16

    def rows(self, pictures: Sequence[np.ndarray]) -> np.ndarray:
        """Return a row for each uint8 image: its statistics, and then its embedding."""
        from gapkit.features.statistics import picture_statistics

        statistics = [picture_statistics(picture, self.device) for picture in pictures]
        return np.hstack([statistics, self.backbone.embed(pictures)])

    def _compute(self, batch: list[tuple[ImageView, np.ndarray | BadFile]]) -> list:
        from gapkit.augment.camera.pipeline import apply_camera

        groups = []
        for view, pixels in batch:
            if not isinstance(pixels, BadFile):
                picture = apply_camera(pixels, view.camera, view.key, self.device)
                groups.append(with_corner_crops(picture) if view.cropped else [picture])
        pictures = [picture for group in groups for picture in group]
        ends = np.cumsum([len(group) for group in groups], dtype=int)
        rows = iter(np.split(self.rows(pictures), ends) if pictures else [])
        return [
            pixels
            if isinstance(pixels, BadFile)
            else ImageFeatures(next(rows), view.hash(pixels, self.size))
            for view, pixels in batch
        ]

    def extract(
        self, views: Sequence[ImageView], progress: Progress
    ) -> list[ImageFeatures | BadFile]:
        """Return each view's features, from the cache if possible, or why it cannot be read."""
        hashing = parallel_map(catch_bad_file(ImageView.digest), views)
        digests = list(progress.track_if_slow("reading", hashing, len(views)))
        precision = cache.fetch(self._precision_key)
        found: dict[int, ImageFeatures | BadFile] = {}
        for index, (view, digest) in enumerate(zip(views, digests, strict=True)):
            if isinstance(digest, BadFile):
                found[index] = digest
            elif stored := ImageFeatures.fetch(self._key(view, digest, precision)):
                found[index] = stored
        missing = [index for index in range(len(views)) if index not in found]
        if missing:
            # Reading starts now, and goes on while the model loads.
            read = catch_bad_file(partial(ImageView.read, size=self.size))
            wanted = [views[index] for index in missing]
            ahead = READ_AHEAD_PX // self.size**2
            pictures = repeat(None) if on_cluster() else parallel_map(read, wanted, ahead)

            def compute(batch: Sequence[tuple[int, Any]]) -> list:
                return self._compute(
                    [
                        (wanted[n], read(wanted[n]) if pixels is None else pixels)
                        for n, pixels in batch
                    ]
                )

            remembered, precision = precision, str(self.backbone.dtype).encode()
            if remembered and remembered != precision == cache.fetch(self._precision_key):
                # The hardware has changed, so the cache hits above are at the wrong precision.
                return self.extract(views, progress)
            from gapkit.runs.devices import one_thread_per_worker

            with one_thread_per_worker(self.device):
                pairs = zip(range(len(wanted)), pictures, strict=False)
                batches = distributed_map(
                    compute, batched(pairs, self.batch_size), 4, self.device_name
                )
                results = progress.track("embedding", (r for b in batches for r in b), len(missing))
                for index, result in zip(missing, results, strict=True):
                    found[index] = result
                    if not isinstance(result, BadFile):
                        key = self._key(views[index], str(digests[index]), precision)
                        result.store(key)
        return [found[index] for index in range(len(views))]

    def pooled(
        self, extracted: dict[ImageView, ImageFeatures], real: bool, progress: Progress
    ) -> Features:
        """Stack one set's features. A small real set is padded out with crops."""
        views, found = list(extracted), list(extracted.values())
        if real and len(views) < MIN_FOR_VERDICT:
            cropped = [replace(view, cropped=True) for view in views]
            found = raise_if_bad(self.extract(cropped, progress))
        return Features.from_rows([features.rows for features in found], views)

    def features(
        self, views: Sequence[ImageView], progress: Progress, real: bool = False
    ) -> Features:
        """One set's features, without near-duplicates. An unreadable file is an error."""
        extracted = raise_if_bad(self.extract(views, progress))
        return self.pooled(distinct_views(views, extracted), real, progress)


def raise_if_bad(results: Sequence[ImageFeatures | BadFile]) -> list[ImageFeatures]:
    for error in (result for result in results if isinstance(result, BadFile)):
        raise error
    return [result for result in results if isinstance(result, ImageFeatures)]
