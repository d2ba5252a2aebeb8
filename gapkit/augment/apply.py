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
    """What `apply` wrote.

    Attributes:
        out: The new dataset's folder.
        images: The number of images in it, counting every copy and tile.
        labelled: How many of them have labels.
        skipped: A line for each render that could not be used, with the cause.

    Example:
        >>> applied = gapkit.apply("recipe.yaml", "renders", "applied", copies=2)
        >>> applied.out.name, applied.skipped
        ('applied', [])
    """

    out: Path
    images: int
    labelled: int
    skipped: list[str]

    def to_dict(self) -> dict:
        """Return the fields as `--json` prints them."""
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
    staging: Path  # the hidden folder that becomes `out` when it is complete

    def _names(self, sample: Sample) -> list[str]:
        """The file name of each copy. In a tiled set, a render of one tile is named as a tile."""
        digits = len(str(self.copies - 1))
        tags = [f"_{copy:0{digits}}" for copy in range(self.copies)] if self.copies > 1 else [""]
        stem = sample.title + "_x0_y0" * (self.recipe.tile and not sample.window)
        return [f"{stem}{tag}.{self.suffix}" for tag in tags]

    def write_render(self, render: Sample) -> list[Written]:
        """Write every copy of every tile of one render."""
        from gapkit.augment.camera.pipeline import encode_through_camera
        from gapkit.runs.devices import pick_device

        if error := self.export.bad.get(render.name):
            raise error
        recipe, source, written = self.recipe, upright_size(render.path), []
        samples = every_tile(render, recipe.size) if recipe.tile else [render]
        compositor = self.compositor and self.compositor.for_sample(samples[0])
        load_whole = cache(
            partial(load_image, render, None if samples[0].window else recipe.size, cached=False)
        )
        for sample in samples:
            size = extent(sample.window) if sample.window else working_size(source, recipe.size)
            for copy, name in enumerate(self._names(sample)):
                camera = recipe.camera_for(key := copy_key(self.seed, sample.title, copy))
                scene, path = camera.scene_for(key), self.staging / "images" / name
                parts = compositor.parts(sample, scene, key) if compositor else []
                if not path.exists():
                    if compositor:
                        frames = [part[1:] for part in parts]
                        pixels = scene.compose(frames, key, compositor.classes.index).pixels
                    else:
                        pixels = cut(load_whole(), sample.window)
                    device, as_jpeg = pick_device(self.device), self.suffix == "jpg"
                    atomic_write(path, encode_through_camera(pixels, camera, key, device, as_jpeg))
                sources = [(part.sample, placement) for part, _, placement in parts]
                placed = [
                    (part.name, placement.of_whole_image(part.window, source))
                    for part, placement in sources or [(sample, Placement.whole(size))]
                ]
                written.append(self.export.write(self.staging, placed, name, render.split))
        return written

    def run(self, renders: list[Sample], progress: Progress) -> dict:
        from gapkit.runs.devices import one_thread_per_worker, pick_device

        written, skipped = list[Written](), []
        batch = 1 if self.recipe.tile else max(16 // self.copies, 1)
        with one_thread_per_worker(pick_device(self.device)):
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
        self.export.finish(self.staging, written)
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
    """Write a training set: the renders augmented by a recipe, with their labels.

    An interrupted call resumes, and repeating a finished call does nothing.

    Args:
        recipe: A recipe file, a search's run folder, or a `Recipe`.
        synthetic: A folder of renders, of the kind (8-bit or linear) that the recipe is for.
        out: A new or empty folder. It appears only when it is complete.
        camera: The name of the only camera to use. By default each copy draws one by weight.
        copies: The number of differently augmented copies of each render.
        format: The image format, `png` or `jpg`.
        seed: Fixes every random draw, whatever the number of workers.
        labels: True writes the labels in the format that they came in, and False leaves them out.
            `yolo`, `coco`, `voc` or `masks` converts them to that format.
        task: Only with a format in `labels`, and as in `convert`: `boxes` writes objects without
            their outlines, and `masks` writes them as polygons. By default polygons stay polygons.
        device: `cpu`, `cuda`, `cuda:1` or `mps`. The default, `auto`, takes a GPU if there is one.
        progress: Receives progress and notes.

    Returns:
        The folder, its counts, and the renders that were skipped.

    Raises:
        GapkitError: If the recipe is malformed or for another kind of render, no render can be
            used, or `out` holds other files.

    Example:
        >>> applied = gapkit.apply("recipe.yaml", "renders", "applied", copies=2)
        >>> applied.images, applied.labelled
        (24, 24)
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
    # A scene that recolours needs the labels, even where none are written.
    needs_labels = bool(labels) or any(scene.needs_labels for scene in recipe.scenes)
    renders.describe(progress)

    def write(staging: Path) -> dict:
        read = renders.read_labels(progress) if needs_labels else None
        exported = read if labels and read else DatasetLabels([], {}, [])
        export = LabelExport(exported, written_as, task, progress)
        for loss in export.losses:
            progress.say(loss)
        # A render with a bad label must not be pasted into another render's frame.
        good = renders.only(sample for sample in renders.samples if sample.name not in export.bad)
        compositor, renamed_recipe = recipe.compositor(good, read and read.without(export.bad))
        job = _Job(renamed_recipe, compositor, export, copies, suffix, seed, device, staging)
        facts = job.run(renders.samples, progress)
        atomic_write(staging / "recipe.yaml", recipe.to_yaml())
        return {"seed": seed} | facts

    settings = recipe.settings(), copies, suffix, seed, written_as or bool(labels), task
    key = fingerprint(__version__, settings, renders.identity(needs_labels))
    facts = write_output(
        out, key, write, lambda facts: facts["images"] == count_files(out / "images")
    )
    return Applied(out, facts["images"], facts["labelled"], facts["skipped"])
