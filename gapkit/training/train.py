"""Training the final model on the renders, the recipe and all real labels."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gapkit.augment.recipe import Recipe, provenance_of
from gapkit.datasets import leaks
from gapkit.datasets.dataset import Dataset, Folders
from gapkit.datasets.duplicates import ImageSignature
from gapkit.datasets.examples import Example
from gapkit.datasets.training_data import TrainingData
from gapkit.errors import GapkitError
from gapkit.formats.images.discovery import Sample
from gapkit.gap.diagnosis import tiling_hints
from gapkit.models.checkpoint import FILE_NAME, checkpoint_bytes
from gapkit.models.evaluator import Evaluator, find_evaluator, task_of_evaluators
from gapkit.runs.files import PathLike, as_path, atomic_write, check_outside, fingerprint
from gapkit.runs.manifest import RUNS
from gapkit.runs.outputs import Run, open_run
from gapkit.runs.parallel import worker_count
from gapkit.runs.processes import ChildProcess
from gapkit.runs.progress import SILENT, Progress
from gapkit.scoring.results import Scored
from gapkit.training.course import Course
from gapkit.training.job import TrainingJob
from gapkit.training.pretrained import Pretrained
from gapkit.training.settings import TrainingSettings, mixing_named

MAX_UNLABELLED = 2000
ANALYSES = "analyses.json"


@dataclass(frozen=True)
class Trained:
    """The model that `train` wrote, and its test scores.

    Attributes:
        model: The path of `model.safetensors`.
        task: `boxes` or `masks`.
        classes: The model's class names, by index. For masks, the first is the background.
        settings: The evaluator, the schedule and the numbers of images that were used.
        scores: For each domain that has test images, each metric from 0 to 1, and under `classes`
            the same for each class.
        facts: The `device`, the chosen `checkpoint`, the model's `parameters`, the `seconds`
            taken, the `waiting_share` of them that went on waiting for data, and the
            statistics of any `pseudo_labels`.
        skipped: A line for each image that could not be used, with the cause.
        analyses: For each domain that has test images, what `score` gives on them.

    Example:
        >>> trained = gapkit.train("renders", "photographs", recipe="recipe.yaml", steps=2)
        >>> trained.task, trained.classes, trained.settings["real_images"]
        ('boxes', ['fruit'], 12)
    """

    model: Path
    task: str
    classes: list[str]
    settings: dict[str, Any]
    scores: dict[str, dict[str, Any]]
    facts: dict[str, Any]
    skipped: list[str]
    analyses: dict[str, Scored]

    def to_dict(self) -> dict:
        """Convert the result for JSON.

        Returns:
            The fields as `--json` prints them.
        """
        advice = {domain: scored.advice for domain, scored in self.analyses.items()}
        plain = {name: value for name, value in vars(self).items() if name != "analyses"}
        return plain | {"model": str(self.model), "advice": advice}


def _labels_by_camera(
    recipe: Recipe, data: TrainingData
) -> tuple[Recipe, dict[str, list[Example]]]:
    """Return the recipe for these domains, and the labels to fit each camera's scene to."""
    recipe = recipe if data.pool else recipe.without_labels()
    recipe, by_camera = recipe.for_classes(data.labelled), dict[str, list]()
    for domain in data.domains:
        domain_recipe = recipe.for_domain(domain.name, domain.folder.root)
        if len(domain_recipe.cameras) == 1:
            by_camera |= dict.fromkeys(domain_recipe.cameras, domain.pool)
    return domain_recipe if len(data.domains) == 1 else recipe, by_camera


def _unlabelled(
    data: TrainingData, size: int, evaluator: Evaluator, wanted: bool | None
) -> dict[Sample, ImageSignature]:
    """Return the real images that get pseudo-labels."""
    if not (evaluator.built_in if wanted is None else wanted):
        return {}
    labelled = {example.sample for example in data.pool}
    samples = [sample for domain in data.domains for sample in domain.folder.samples]
    candidates = [sample for sample in samples if sample not in labelled]
    usable = data.unlabelled(candidates, data.tests + data.validation, size, MAX_UNLABELLED)
    if wanted and not usable:
        raise GapkitError("--pseudo-labels needs real images without labels")
    return usable


def _fit(job: TrainingJob, data: TrainingData, seen: list[ImageSignature], run: Run) -> dict:
    """Train in a child process, write the model, and return its scores and facts."""
    course, evaluator = job.course, job.evaluator
    counts: dict[str, Sequence] = {
        "renders": course.renders,
        "labelled real images": course.real,
        "unlabelled real images": course.unlabelled,
    }
    sources = ", ".join(f"{len(images)} {name}" for name, images in counts.items() if images)
    run.progress.say(f"Training {evaluator.label} for {course.steps} steps on {sources}")
    # Resuming would lose the earlier checkpoints that validation chooses from.
    saved = None if job.validation else (run.state / "progress.pt").resolve()
    with ChildProcess() as child:
        resumable = replace(job, course=replace(course, saved_state=saved))
        result = child.call(resumable.run, progress=run.progress)
    assert result.state
    header = evaluator.name, data.task.name, data.classes, course.size, course.tile
    run.publish(FILE_NAME, checkpoint_bytes(result.state, *header, seen, data.categories))
    atomic_write(run.state / ANALYSES, json.dumps(result.analyses, default=vars))
    for finished in run.state.glob("*.pt"):
        finished.unlink()
    scores = {name: score.to_dict(data.classes) for name, score in result.scores.items()}
    return {"scores": scores, "facts": result.facts}


def train(
    synthetic: PathLike,
    *real: PathLike,
    recipe: PathLike | Recipe | None = None,
    test: Folders = (),
    validation: Folders = (),
    evaluator: str | Evaluator | None = None,
    pretrained: PathLike | None = None,
    task: str | None = None,
    classes: Sequence[str] = (),
    mixing: str = "balanced",
    pseudo_labels: bool | None = None,
    real_only: bool = False,
    steps: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    size: int | None = None,
    tile: bool = False,
    seed: int = 0,
    out: PathLike | None = None,
    device: str = "auto",
    progress: Progress = SILENT,
) -> Trained:
    """Train one model on the renders, the recipe and all real labels.

    The same call again resumes an interrupted run, or returns the finished one.

    Args:
        synthetic: The folder of labelled renders.
        *real: A folder of real images for each domain. They may lack labels, or be left out.
            Subfolders named `test`, `val` or `valid` are not trained on.
        recipe: The augmentation of the renders: a `Recipe`, its file or a search's run folder.
            By default the renders are not augmented.
        test: A folder of labelled test images for each domain. By default its test subfolders.
        validation: A folder for each domain, on which the best of five checkpoints is chosen.
            By default the last is kept. With it, an interrupted run starts over.
        evaluator: The kind of model: `NAME`, `NAME:VARIANT`, `FILE.py:CLASS` or an `Evaluator`.
            By default that of `pretrained`, or else `detector` for boxes and `segmenter` for masks.
        pretrained: A gapkit model to fine-tune, or local weights for the backbone or YOLO model.
            By default the published weights are downloaded once.
        task: `boxes` or `masks`. By default the evaluator's, or else what the real labels are.
        classes: The classes to keep, in order. `NAME=OTHER,OTHER` renames or merges. By default
            all, in the order of the real images' class list, or else the renders'.
        mixing: `balanced` reserves part of each batch for real images, `direct` samples all images
            uniformly, and `fine-tune` uses renders, then real images for the last quarter.
        pseudo_labels: Learn from up to 2,000 unlabelled real images too, through a teacher's
            predictions. By default, a built-in evaluator does wherever there are such images.
        real_only: Train without renders, as a baseline. `synthetic` is then a real folder too.
        steps: The number of batches. By default the evaluator's `final_steps`, which a built-in
            one scales by the number of labelled real images.
        batch_size: The number of crops in a batch. By default the evaluator's `final_batch_size`.
        learning_rate: The peak learning rate. By default the evaluator's.
        size: The long side in pixels. By default the recipe's, the pretrained model's, or 416.
        tile: Train on tiles of `size` at native resolution. A recipe for tiles turns it on, and so
            does a tiled `pretrained` model if there is no recipe.
        seed: Fixes the initial weights and the batches.
        out: The run folder. By default `gapkit-runs/train-ID`.
        device: `cpu`, `cuda`, `cuda:N` or `mps`. `auto` takes a GPU if there is one.
        progress: Receives progress and notes.

    Returns:
        The path of `out/model.safetensors`, its classes and settings, and its test scores.

    Raises:
        GapkitError: If the labels or settings are unusable, training diverges, or a test image
            was also used for training, validation or the recipe's search.

    Example:
        >>> trained = gapkit.train("renders", "photographs", recipe="recipe.yaml", steps=2)
        >>> trained.model.name, trained.settings["evaluator"], trained.settings["size"]
        ('model.safetensors', 'detector', 64)
    """
    if real_only and recipe is not None:
        raise GapkitError("--real-only trains without renders, so it takes no recipe")
    start = Pretrained.of(pretrained)
    loaded = None if recipe is None else Recipe.load(recipe, progress)
    options = {
        "steps": steps,
        "batch_size": batch_size,
        "learning_rate": learning_rate,
        "seed": seed,
    }
    settings = TrainingSettings.resolve(
        [loaded] if loaded else [], start, size, tile, mixing=mixing_named(mixing), **options
    )
    evaluator = evaluator or start.evaluator
    chosen = find_evaluator(evaluator, start.weights) if evaluator else None
    task = task_of_evaluators([chosen] if chosen else [], task)
    if real_only:
        data = TrainingData([], (synthetic, *real), test, validation, task, classes, progress)
    else:
        folder = (
            loaded.renders(synthetic) if loaded else Dataset.open(synthetic, prefer_linear=True)
        )
        data = TrainingData([folder], real, test, validation, task, classes, progress)
    chosen = chosen or find_evaluator(data.task.default_evaluator, start.weights)
    if type(chosen).state is Evaluator.state:
        raise GapkitError(f"{chosen.label} cannot save a model, as it has no state()")
    check_outside(as_path(out) if out else RUNS, data.read_only)

    data.check_real(settings.size, progress)
    settings = settings.for_evaluator(chosen, len(data.pool), final=True)
    tested, seen = data.signatures_of(data.tests), data.signatures_of(data.pool + data.validation)
    leaks.refuse_test_copies(tested, seen)
    data.check_renders(data.tests, settings.size, progress)
    start.check(data.classes, tested, progress)
    provenance = provenance_of([] if recipe is None else [recipe], progress if tested else SILENT)
    leaks.refuse_searched(tested, provenance)
    if recipe is None and not real_only:
        progress.say("No recipe is given, so the renders are not augmented")
    for hint in [] if settings.tile else tiling_hints(data.pool, data.classes, settings.size):
        progress.say(hint)

    loaded, by_camera = _labels_by_camera(loaded, data) if loaded else (None, {})
    unlabelled = _unlabelled(data, settings.size, chosen, pseudo_labels)
    tests = {domain.argument: domain.test for domain in data.domains if domain.test}
    course = Course(
        data.classes,
        [] if real_only else data.renders[0],
        data.pool,
        loaded,
        unlabelled=[*unlabelled],
        device=device,
        loaders=worker_count() - 1,
        **settings.to_dict(),
    )
    if not course.renders and not course.real:
        raise GapkitError(f"{synthetic}: all of its labelled images are test or validation images")
    if chosen.built_in:
        course = replace(course, unlabelled=course.images_to_label())
    seen += [
        *map(unlabelled.__getitem__, course.unlabelled),
        *provenance.searched,
        *start.trained_on,
    ]
    job = TrainingJob(
        chosen, course, tests, data.validation, by_camera, keep_model=True, analysed=True
    )
    contents = [course.renders, data.pool, data.validation, *tests.values(), *by_camera.values()]
    identity = fingerprint(
        [chosen.identity(), settings, loaded and loaded.settings(), data.classes, data.categories],
        [*map(data.identity, contents), *tests, *by_camera, *(image.digest for image in seen)],
    )
    run_folder = as_path(out) if out else RUNS / f"train-{identity[:8]}"
    with open_run(run_folder, identity, progress) as run:
        record = run.state / "result.json"
        if not all((run.state / name).exists() for name in (record.name, FILE_NAME, ANALYSES)):
            fitted = _fit(job, data, seen, run)
            counts = {
                "renders": len(course.renders),
                "real_images": len(course.real),
                "pseudo_labelled": fitted["facts"].get("pseudo_labels", {}).get("images", 0),
            }
            result = {"version": 1, "task": data.task.name, "classes": data.classes}
            result["settings"] = {"evaluator": chosen.label} | settings.to_dict() | counts
            run.publish("result.json", json.dumps(result | fitted, indent=1))
        path = run.publish(FILE_NAME, (run.state / FILE_NAME).read_bytes())
        run.publish("result.json", stored := record.read_bytes())
        analyses = json.loads((run.state / ANALYSES).read_bytes())
    fields = {key: value for key, value in json.loads(stored).items() if key != "version"}
    scored = {domain: Scored(**analysis) for domain, analysis in analyses.items()}
    return Trained(path, **fields, skipped=data.skipped, analyses=scored)
