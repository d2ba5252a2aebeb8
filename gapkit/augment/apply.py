"""Writing a training set: renders through a recipe, with their labels."""

from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from gapkit import __version__
from gapkit.annotations.geometry import cut, extent, working_size
from gapkit.annotations.placement import Placement
from gapkit.augment.recipe import Recipe, copy_key
from gapkit.augment.scene.compositor import SceneCompositor
from gapkit.datasets.export import LabelExport, Written, label_format
from gapkit.datasets.frames import forget_frames
from gapkit.datasets.images import load_image
from gapkit.datasets.labels import DatasetLabels
from gapkit.datasets.tiles import every_tile
from gapkit.errors import BadFile, GapkitError, check_between, unknown
from gapkit.formats.images.discovery import Sample
from gapkit.formats.images.reading import upright_size
from gapkit.runs.cluster import distributed_map
from gapkit.runs.files import (
    PathLike,
    as_path,
    atomic_write,
    check_outside,
    fingerprint,
)
from gapkit.runs.outputs import count_files, write_output
from gapkit.runs.parallel import catch_bad_file
from gapkit.runs.progress import SILENT, Progress

FORMATS = {"png": "png", "jpg": "jpg", "jpeg": "jpg"}
MAX_COPIES = 10_000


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
    compositor: SceneCompositor | None
    export: LabelExport
    copies: int
    suffix: str
    seed: int
    device: str
    stage: Path

    def _names(self, sample: Sample) -> list[str]:
        """Of its copies. Where others are in tiles, a small render is named as one, too."""
        digits = len(str(self.copies - 1))
        tags = [f"_{copy:0{digits}}" for copy in range(self.copies)] if self.copies > 1 else [""]
        stem = sample.title + "_x0_y0" * (self.recipe.tile and not sample.window)
        return [f"{stem}{tag}.{self.suffix}" for tag in tags]

    def write_render(self, render: Sample) -> list[Written]:
        """Every copy of every tile of one render."""
        from gapkit.augment.camera.pipeline import encode_through_camera
        from gapkit.runs.devices import pick_device

        if error := self.export.bad.get(render.name):
            raise error
        recipe, source, written = self.recipe, upright_size(render.path), []
        samples = every_tile(render, recipe.size) if recipe.tile else [render]
        compositor = self.compositor and self.compositor.for_sample(samples[0])
        whole = cache(
            partial(load_image, render, None if samples[0].window else recipe.size, cached=False)
        )
        for sample in samples:
            size = extent(sample.window) if sample.window else working_size(source, recipe.size)
            for copy, name in enumerate(self._names(sample)):
                camera = recipe.camera_for(key := copy_key(self.seed, sample.title, copy))
                scene, path = camera.scene_for(key), self.stage / "images" / name
                parts = compositor.parts(sample, scene, key) if compositor else []
                if not path.exists():
                    if compositor:
                        frames = [part[1:] for part in parts]
                        pixels = scene.compose(frames, key, compositor.classes.index).pixels
                    else:
                        pixels = cut(whole(), sample.window)
                    device, as_jpeg = pick_device(self.device), self.suffix == "jpg"
                    atomic_write(path, encode_through_camera(pixels, camera, key, device, as_jpeg))
                sources = [(part.sample, at) for part, _, at in parts] or [
                    (sample, Placement.whole(size))
                ]
                placed = [
                    (part.name, at.of_whole_image(part.window, source)) for part, at in sources
                ]
                written.append(self.export.write(self.stage, placed, name, render.split))
        return written

    def run(self, renders: list[Sample], progress: Progress) -> dict:
        from gapkit.runs.devices import one_thread_a_worker, pick_device

        written, skipped = list[Written](), []
        batch = 1 if self.recipe.tile else max(16 // self.copies, 1)
        with one_thread_a_worker(pick_device(self.device)):
            results = distributed_map(
                catch_bad_file(self.write_render), renders, batch, self.device
            )
            tracked = progress.track("applying", results, len(renders))
            for render, result in zip(renders, tracked, strict=True):
                if isinstance(result, BadFile):
                    owner = "" if result.path == render.path else f"{render.path}: its label "
                    skipped.append(f"{owner}{result}")
                    progress.say(f"skipped {skipped[-1]}")
                else:
                    written += result
        forget_frames()
        if not written:
            raise GapkitError(f"no render could be used; {skipped[0]}")
        self.export.finish(self.stage, written)
        labelled = sum(bool(image.records) for image in written)
        return {"images": len(written), "labelled": labelled, "skipped": skipped}


def apply(
    recipe: PathLike | Recipe,
    synthetic: PathLike,
    out: PathLike,
    *,
    camera: str | None = None,
    copies: int = 1,
    format: str = "png",
    seed: int = 0,
    labels: bool | str = True,
    task: str | None = None,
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
    written_as = label_format(labels) if isinstance(labels, str) else None
    if task and not written_as:
        raise GapkitError("--task goes with --labels FORMAT")
    # A scene that recolours a class needs the labels, even where none are written.
    needs_labels = bool(labels) or any(scene.classes for scene in recipe.scenes)
    renders.describe(progress)

    def write(stage: Path) -> dict:
        read = renders.read_labels(progress) if needs_labels else None
        exported = read if labels and read else DatasetLabels([], {}, [])
        export = LabelExport(exported, written_as, task, progress)
        for loss in export.losses:
            progress.say(loss)
        # A render with a bad label fills no other's frame.
        good = renders.only(sample for sample in renders.samples if sample.name not in export.bad)
        compositor, named = recipe.compositor(good, read and read.without(export.bad))
        job = _Job(named, compositor, export, copies, suffix, seed, device, stage)
        facts = job.run(renders.samples, progress)
        atomic_write(stage / "recipe.yaml", recipe.to_yaml())
        return {"seed": seed} | facts

    settings = recipe.settings(), copies, suffix, seed, written_as or bool(labels), task
    key = fingerprint(__version__, settings, renders.identity(needs_labels))
    facts = write_output(
        out, key, write, lambda facts: facts["images"] == count_files(out / "images")
    )
    return Applied(out, facts["images"], facts["labelled"], facts["skipped"])
