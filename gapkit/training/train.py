"""Training the final model on the renders, the recipe and all real labels."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gapkit.augment.recipe import Recipe, working_size_of
from gapkit.datasets import leaks
from gapkit.datasets.examples import Example
from gapkit.datasets.provenance import Provenance
from gapkit.datasets.training_data import Folders, TrainingData
from gapkit.errors import GapkitError, check_between
from gapkit.formats.files import find_images
from gapkit.gap.diagnosis import tiling_hints
from gapkit.models.checkpoint import FILE_NAME, checkpoint_bytes
from gapkit.models.evaluator import DEFAULTS, Evaluator, find_evaluator
from gapkit.runs.files import PathLike, as_path, check_outside, fingerprint
from gapkit.runs.manifest import RUNS
from gapkit.runs.outputs import open_run
from gapkit.runs.parallel import worker_count
from gapkit.runs.processes import ChildProcess
from gapkit.runs.progress import SILENT, Progress
from gapkit.training.course import Course
from gapkit.training.job import TrainingJob, check_settings, mixing_named
from gapkit.training.pretrained import Pretrained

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
    check_settings(steps, batch_size, learning_rate)
    check_between("seed", seed, 0, 2**62)
    mixing, start = mixing_named(mixing), Pretrained.of(pretrained)
    evaluator, weights = evaluator or start.evaluator, start.weights
    loaded = None if recipe is None else Recipe.load(recipe, progress)
    size = (
        working_size_of([loaded], size)
        if loaded
        else working_size_of([], start.size if size is None else size)
    )
    tile = tile or (loaded.tile if loaded else start.tile)
    chosen = find_evaluator(evaluator, weights) if evaluator else None
    renders = loaded.renders(synthetic) if loaded else find_images(synthetic)
    data = TrainingData(
        [renders], real, test, validation, chosen.task if chosen else task, classes, progress
    )
    chosen = chosen or find_evaluator(DEFAULTS[data.task], weights)
    if type(chosen).state is Evaluator.state:
        raise GapkitError(f"{chosen.label} cannot save a model, as it has no state()")
    check_outside(as_path(out) if out else RUNS, data.read_only)

    data.check_real(size, progress)
    pool = [example for domain in data.domains for example in domain.pool]
    chosen_by = [example for domain in data.domains for example in domain.validation]
    tests = {domain.typed: domain.test for domain in data.domains if domain.test}
    every_test = [example for examples in tests.values() for example in examples]
    leaks.refuse_test_copies(data.signatures_of(every_test), data.signatures_of(pool + chosen_by))
    data.check_renders(every_test, size, progress)
    start.check(data.classes, data.signatures_of(every_test), progress)
    provenance = Provenance.of([] if recipe is None else [recipe], progress if tests else SILENT)
    leaks.refuse_searched(data.signatures_of(every_test), provenance)
    if recipe is None:
        progress.say("No recipe is given, so the renders are not augmented")
    for hint in [] if tile else tiling_hints(pool, data.classes, size):
        progress.say(hint)

    by_camera: dict[str, list[Example]] = {}
    if loaded := loaded and data.fitting(loaded):
        for domain in data.domains:
            own = loaded.for_domain(domain.name, domain.folder.root)
            by_camera |= dict.fromkeys(own.cameras if len(own.cameras) == 1 else [], domain.pool)
        loaded = own if len(data.domains) == 1 else loaded
    unlabelled = {}
    if pseudo_labels:
        known = {example.sample for example in pool}
        bare = [s for one in data.domains for s in one.folder.samples if s not in known]
        unlabelled = data.unlabelled(bare, every_test + chosen_by, size, MOST_UNLABELLED)
        if not unlabelled:
            raise GapkitError("--pseudo-labels needs real images without labels")

    schedule: dict[str, Any] = {
        "size": size,
        "steps": steps or chosen.final_steps,
        "batch_size": batch_size or chosen.final_batch_size,
        "learning_rate": learning_rate or chosen.learning_rate,
        "mixing": mixing,
        "seed": seed,
    }
    counts = {"renders": len(data.renders[0]), "real_images": len(pool)}
    counts |= {"pseudo_labelled": len(unlabelled)}
    contents = [data.identity(one) for one in (data.renders[0], pool, chosen_by, *tests.values())]
    identity = fingerprint(
        chosen.identity(),
        schedule,
        loaded and loaded.settings(),
        data.classes,
        contents,
        {name: data.identity(examples) for name, examples in by_camera.items()},
        [*tests, *(image.digest for image in unlabelled.values()), tile],
    )
    with open_run(
        as_path(out) if out else RUNS / f"train-{identity[:8]}", identity, progress
    ) as run:
        record = run.state / "result.json"
        if not (record.exists() and (run.state / FILE_NAME).exists()):
            sources = f"{counts['renders']} renders and {len(pool)} labelled real images"
            progress.say(f"Training {chosen.label} for {schedule['steps']} steps on {sources}")
            # Resuming would forget the checkpoints that a validation split was to choose from.
            saved = None if chosen_by else (run.state / "progress.pt").resolve()
            course = Course(
                data.classes,
                data.renders[0],
                pool,
                loaded,
                **schedule,
                device=device,
                tile=tile,
                loaders=worker_count() - 1,
                saved_state=saved,
            )
            job = TrainingJob(
                chosen, course, tests, chosen_by, [*unlabelled], by_camera, keep_model=True
            )
            with ChildProcess() as worker:
                outcome = worker.call(job.run, progress=progress)
            assert outcome.state
            seen = [*data.signatures_of(pool + chosen_by), *unlabelled.values()]
            seen += [*provenance.searched, *start.trained_on]
            content = checkpoint_bytes(
                outcome.state, chosen.name, data.task, data.classes, size, tile, seen
            )
            run.publish(FILE_NAME, content)
            result = {"version": 1, "task": data.task, "classes": data.classes}
            result |= {
                "settings": {"evaluator": chosen.label} | schedule | counts | {"tile": tile},
                "scores": {name: one.to_dict(data.classes) for name, one in outcome.scores.items()},
                "facts": outcome.facts,
            }
            run.publish("result.json", json.dumps(result, indent=1))
            for finished in run.state.glob("*.pt"):
                finished.unlink()
        path = run.publish(FILE_NAME, (run.state / FILE_NAME).read_bytes())
        run.publish("result.json", stored := record.read_bytes())
    fields = {key: value for key, value in json.loads(stored).items() if key != "version"}
    return Trained(path, **fields, skipped=data.skipped)
