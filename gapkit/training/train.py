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
from gapkit.models.evaluator import Evaluator, find_evaluator
from gapkit.runs.files import PathLike, as_path, check_outside, fingerprint
from gapkit.runs.manifest import RUNS
from gapkit.runs.outputs import Run, open_run
from gapkit.runs.parallel import worker_count
from gapkit.runs.processes import ChildProcess
from gapkit.runs.progress import SILENT, Progress
from gapkit.training.course import Course
from gapkit.training.job import TrainingJob
from gapkit.training.pretrained import Pretrained
from gapkit.training.settings import TrainingSettings, mixing_named

MOST_UNLABELLED = 2000


@dataclass(frozen=True)
class Trained:
    model: Path
    task: str
    classes: list[str]
    settings: dict[str, Any]
    scores: dict[str, dict[str, Any]]  # for each domain that has test images
    facts: dict[str, Any]
    skipped: list[str]

    def to_dict(self) -> dict:
        return vars(self) | {"model": str(self.model)}


def _labels_by_camera(
    recipe: Recipe, data: TrainingData
) -> tuple[Recipe, dict[str, list[Example]]]:
    """The recipe for these domains, and the labels that each camera's scene is fitted to."""
    recipe, by_camera = recipe.without_labels().for_classes(data.labelled), dict[str, list]()
    for domain in data.domains:
        own = recipe.for_domain(domain.name, domain.folder.root)
        by_camera |= dict.fromkeys(own.cameras if len(own.cameras) == 1 else [], domain.pool)
    return own if len(data.domains) == 1 else recipe, by_camera


def _unlabelled(data: TrainingData, size: int) -> dict[Sample, ImageSignature]:
    """The real images that get pseudo-labels."""
    known = {example.sample for example in data.pool}
    bare = [s for domain in data.domains for s in domain.folder.samples if s not in known]
    if found := data.unlabelled(bare, data.tests + data.validation, size, MOST_UNLABELLED):
        return found
    raise GapkitError("--pseudo-labels needs real images without labels")


def _fit(job: TrainingJob, data: TrainingData, seen: list[ImageSignature], run: Run) -> dict:
    """Trains, publishes the model, and gives the fields of its result."""
    course, evaluator = job.course, job.evaluator
    sources = f"{len(course.renders)} renders and {len(course.real)} labelled real images"
    run.progress.say(f"Training {evaluator.label} for {course.steps} steps on {sources}")
    # Resuming would forget the checkpoints that a validation split was to choose from.
    saved = None if job.validation else (run.state / "progress.pt").resolve()
    with ChildProcess() as child:
        resumable = replace(job, course=replace(course, saved_state=saved))
        result = child.call(resumable.run, progress=run.progress)
    assert result.state
    header = evaluator.name, data.task.name, data.classes, course.size, course.tile
    run.publish(FILE_NAME, checkpoint_bytes(result.state, *header, seen, data.categories))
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
    pseudo_labels: bool = False,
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
    """Write a model to `out/model.safetensors`. The same call again resumes, or finds it done."""
    start, loaded = (
        Pretrained.of(pretrained),
        None if recipe is None else Recipe.load(recipe, progress),
    )
    typed = {"steps": steps, "batch_size": batch_size, "learning_rate": learning_rate, "seed": seed}
    settings = TrainingSettings.resolve(
        [loaded] if loaded else [], start, size, tile, mixing=mixing_named(mixing), **typed
    )
    evaluator = evaluator or start.evaluator
    chosen = find_evaluator(evaluator, start.weights) if evaluator else None
    renders = loaded.renders(synthetic) if loaded else Dataset.open(synthetic, prefer_linear=True)
    data = TrainingData(
        [renders], real, test, validation, chosen.task if chosen else task, classes, progress
    )
    chosen = chosen or find_evaluator(data.task.default_evaluator, start.weights)
    if type(chosen).state is Evaluator.state:
        raise GapkitError(f"{chosen.label} cannot save a model, as it has no state()")
    check_outside(as_path(out) if out else RUNS, data.read_only)
    settings = settings.for_evaluator(chosen, final=True)

    data.check_real(settings.size, progress)
    tested, seen = data.signatures_of(data.tests), data.signatures_of(data.pool + data.validation)
    leaks.refuse_test_copies(tested, seen)
    data.check_renders(data.tests, settings.size, progress)
    start.check(data.classes, tested, progress)
    provenance = provenance_of([] if recipe is None else [recipe], progress if tested else SILENT)
    leaks.refuse_searched(tested, provenance)
    if recipe is None:
        progress.say("No recipe is given, so the renders are not augmented")
    for hint in [] if settings.tile else tiling_hints(data.pool, data.classes, settings.size):
        progress.say(hint)

    loaded, by_camera = _labels_by_camera(loaded, data) if loaded else (None, {})
    unlabelled = _unlabelled(data, settings.size) if pseudo_labels else {}
    seen += [*unlabelled.values(), *provenance.searched, *start.trained_on]
    tests = {domain.typed: domain.test for domain in data.domains if domain.test}
    course = Course(
        data.classes,
        data.renders[0],
        data.pool,
        loaded,
        device=device,
        loaders=worker_count() - 1,
        **settings.to_dict(),
    )
    job = TrainingJob(
        chosen, course, tests, data.validation, [*unlabelled], by_camera, keep_model=True
    )
    contents = [data.renders[0], data.pool, data.validation, *tests.values(), *by_camera.values()]
    identity = fingerprint(
        [chosen.identity(), settings, loaded and loaded.settings(), data.classes, data.categories],
        [*map(data.identity, contents), *tests, *by_camera, *(image.digest for image in seen)],
    )
    with open_run(
        as_path(out) if out else RUNS / f"train-{identity[:8]}", identity, progress
    ) as run:
        record = run.state / "result.json"
        if not (record.exists() and (run.state / FILE_NAME).exists()):
            counts = {
                "renders": len(course.renders),
                "real_images": len(course.real),
                "pseudo_labelled": len(unlabelled),
            }
            result = {"version": 1, "task": data.task.name, "classes": data.classes}
            result["settings"] = {"evaluator": chosen.label} | settings.to_dict() | counts
            run.publish("result.json", json.dumps(result | _fit(job, data, seen, run), indent=1))
        path = run.publish(FILE_NAME, (run.state / FILE_NAME).read_bytes())
        run.publish("result.json", stored := record.read_bytes())
    fields = {key: value for key, value in json.loads(stored).items() if key != "version"}
    return Trained(path, **fields, skipped=data.skipped)
