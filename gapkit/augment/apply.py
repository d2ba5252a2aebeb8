"""Writing a training set: renders through a recipe, with their labels."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from gapkit import __version__
from gapkit.annotations import frame as frames
from gapkit.annotations.geometry import Size, cut, extent, working_size
from gapkit.annotations.placement import Placement
from gapkit.augment.recipe import Recipe, copy_key
from gapkit.augment.scene.compositor import SceneCompositor
from gapkit.datasets.tiles import every_tile
from gapkit.errors import BadFile, GapkitError, check_between, unknown
from gapkit.formats.files import ImageFolder, Sample
from gapkit.formats.images.reading import read_image, upright_size
from gapkit.formats.labels.carry import Carried, Labels
from gapkit.runs.cluster import distributed_map
from gapkit.runs.files import (
    PathLike,
    as_path,
    atomic_write,
    check_outside,
    file_states,
    fingerprint,
)
from gapkit.runs.outputs import read_receipt, staged, write_receipt
from gapkit.runs.parallel import catch_bad_file
from gapkit.runs.progress import SILENT, Progress

FORMATS = {"png": "png", "jpg": "jpg", "jpeg": "jpg"}
MAX_COPIES = 10_000

Part = tuple[Sample, Size, Placement]  # with the size of its file, and its place in the frame
Written = tuple[str, Size, Carried]  # an image's file name, its size and its labels


@dataclass(frozen=True)
class Applied:
    out: Path
    images: int
    labelled: int
    skipped: list[str]  # a line for each render that could not be used, with the cause

    def to_dict(self) -> dict:
        return vars(self) | {"out": str(self.out)}


@dataclass(frozen=True)
class _Job:
    recipe: Recipe
    source: ImageFolder  # with its labels, which scenes need even where none are written
    labels: Labels
    copies: int
    suffix: str
    seed: int

    def identity(self) -> str:
        """Changes with anything that would change the output."""
        paths = [sample.path for sample in self.source.samples] + self.labels.sources
        if self.recipe.scenes:
            paths += [*self.source.other_files, *self.source.unpaired]
            paths += [label for sample in self.source.samples for label in sample.labels]
        settings = (
            self.recipe.settings(),
            self.labels.dataset,
            self.copies,
            self.suffix,
            self.seed,
        )
        return fingerprint(__version__, settings, file_states(paths))

    def _names(self, sample: Sample) -> list[str]:
        """Of its copies. Where others are in tiles, a small render is named as one, too."""
        digits = len(str(self.copies - 1))
        tags = [f"_{copy:0{digits}}" for copy in range(self.copies)] if self.copies > 1 else [""]
        stem = sample.title + "_x0_y0" * (self.recipe.tile and not sample.window)
        return [f"{stem}{tag}.{self.suffix}" for tag in tags]

    def _alone(self, sample: Sample, source: Size) -> Part:
        size = extent(sample.window) if sample.window else working_size(source, self.recipe.size)
        return sample, source, Placement.whole(size)

    def _carried(self, parts: Iterable[Part], name: str) -> Carried:
        placed = [(one, source, tile.showing(one.window, source)) for one, source, tile in parts]
        return self.labels.carry(placed, name)

    def _check(self, sample: Sample) -> None:
        self._carried([self._alone(sample, upright_size(sample.path))], sample.name)

    def _studio(self, progress: Progress) -> tuple[SceneCompositor, Recipe]:
        """Renders with bad labels are found first, so that they fill no other's frame."""
        samples = self.source.samples
        faults = progress.track(
            "checking", distributed_map(catch_bad_file(self._check), samples, 64), len(samples)
        )
        good = [sample for sample, fault in zip(samples, faults, strict=True) if not fault]
        return SceneCompositor.of(replace(self.source, samples=good), self.recipe)

    def _copies(
        self,
        render: Sample,
        compositor: SceneCompositor | None,
        recipe: Recipe,
        stage: Path,
        device: str,
    ) -> Iterator[Written]:
        from gapkit.augment.camera.pipeline import encode_through_camera
        from gapkit.runs.devices import pick_device

        if compositor and render not in compositor:
            self._check(render)
        source = upright_size(render.path)
        samples = every_tile(render, recipe.size) if recipe.tile else [render]
        compositor, tiled = compositor and compositor.around(samples[0]), bool(samples[0].window)
        whole = cache(partial(read_image, render.path, None if tiled else recipe.size))
        for sample in samples:
            for copy, name in enumerate(self._names(sample)):
                camera = recipe.camera_for(key := copy_key(self.seed, sample.title, copy))
                scene, path = camera.scene_for(key), stage / "images" / name
                if compositor:
                    laid = compositor.parts(sample, scene, key)
                    parts = [(one.sample, one.whole or one.size, tile) for one, _, tile in laid]
                else:
                    parts = [self._alone(sample, source)]
                carried = self._carried(parts, name)
                if not path.exists():
                    pixels = (
                        compositor.stage(sample, scene, key).pixels
                        if compositor
                        else cut(whole(), sample.window)
                    )
                    as_jpeg = self.suffix == "jpg"
                    atomic_write(
                        path,
                        encode_through_camera(pixels, camera, key, pick_device(device), as_jpeg),
                    )
                for file, content in carried.files.items():
                    atomic_write(stage / file, content)
                yield name, parts[0][2].frame, carried

    def write(self, stage: Path, device: str, progress: Progress) -> Applied:
        from gapkit.runs.devices import one_thread_a_worker, pick_device

        samples, target = self.source.samples, pick_device(device)
        compositor, recipe = self._studio(progress) if self.recipe.scenes else (None, self.recipe)

        def write_render(render: Sample) -> list[Written]:
            return list(self._copies(render, compositor, recipe, stage, device))

        images, labelled, skipped = 0, 0, []
        batch = 1 if recipe.tile else max(16 // self.copies, 1)
        with one_thread_a_worker(target):
            results = distributed_map(catch_bad_file(write_render), samples, batch, device)
            tracked = progress.track("applying", results, len(samples))
            for sample, result in zip(samples, tracked, strict=True):
                if isinstance(result, BadFile):
                    owner = "" if result.path == sample.path else f"{sample.path}: its label "
                    skipped.append(f"{owner}{result}")
                    progress.say(f"skipped {skipped[-1]}")
                    continue
                for name, size, carried in result:
                    images += 1
                    labelled += bool(carried.files or carried.coco)
                    for place, annotations in carried.coco.items():
                        self.labels.coco[place].add(sample, name, size, annotations)
        frames.forget()
        if not images:
            raise GapkitError(f"no render could be used; {skipped[0]}")
        for name, content in self.labels.shared_files().items():
            atomic_write(stage / name, content)
        return Applied(stage, images, labelled, skipped)


def _finished(out: Path, job: str) -> Applied | None:
    """The result of this very job, if `out` still holds it."""
    receipt = read_receipt(out, job)
    if receipt and receipt["images"] == sum(map(Path.is_file, (out / "images").rglob("*"))):
        return Applied(out, receipt["images"], receipt["labelled"], receipt["skipped"])
    return None


def apply(
    recipe: PathLike | Recipe,
    synthetic: PathLike,
    out: PathLike,
    *,
    camera: str | None = None,
    copies: int = 1,
    format: str = "png",
    seed: int = 0,
    labels: bool = True,
    device: str = "auto",
    progress: Progress = SILENT,
) -> Applied:
    """Write `copies` of each render through the recipe to `out`, with their labels.

    `out` must be new or empty, and appears only when it is whole. An interrupted call resumes.
    """
    recipe = Recipe.load(recipe, progress)
    recipe = recipe.only(camera) if camera else recipe
    check_between("copies", copies, 1, MAX_COPIES)
    if not (suffix := FORMATS.get(format.lower().lstrip("."))):
        raise unknown("format", format, ["png", "jpg"])
    renders, out = recipe.renders(synthetic), as_path(out)
    check_outside(out, renders.read_only)
    job = _Job(recipe, renders, Labels(renders, wanted=labels), copies, suffix, seed)
    identity = job.identity()
    if finished := _finished(out, identity):
        return finished
    with staged(out, identity) as stage:
        applied = job.write(stage, device, progress)
        counts = {key: value for key, value in applied.to_dict().items() if key != "out"}
        atomic_write(stage / "recipe.yaml", recipe.to_yaml())
        write_receipt(stage, identity, {"seed": seed} | counts)
    return replace(applied, out=out)
