"""The commands that train models and compare them."""

from dataclasses import replace
from functools import partial
from typing import Annotated, Any

from typer import Argument, Option

import gapkit

from .options import (
    Backbone,
    Classes,
    Device,
    Folders,
    Json,
    KeepTogether,
    Metadata,
    Ray,
    Run,
    Seed,
    Size,
    Tile,
    Weights,
    only_given,
)

EVALUATORS = "detector, segmenter, unet++, fpn, segformer or yolo, with :BACKBONE or :MODEL"


def _many(metavar: str, text: str) -> Any:
    return Option(metavar=f"{metavar}...", help=text, show_default=False)


Many = list[str] | None
Tests = Annotated[Many, _many("DIR", "A folder of test images for each domain.")]
Validation = Annotated[Many, _many("DIR", "Pick the best checkpoint on these. Default: the last.")]
Task = Annotated[str | None, Option(help="boxes or masks. Default: as the labels are.")]
Pretrained = Annotated[str | None, Option(metavar="FILE", help="Local weights to start from.")]
Steps = Annotated[int | None, Option(help="Training steps. Default: the evaluator's.")]
BatchSize = Annotated[int | None, Option("--batch-size", "--batch", help="Crops in each step.")]
Rate = Annotated[float | None, Option("--learning-rate", "--lr", help="The peak learning rate.")]


def evaluate(
    folders: Folders = None,
    shots: Annotated[
        Many, _many("K", "Real images to train on: numbers, 0 or all. Default: 1 5 10.")
    ] = None,
    episodes: Annotated[
        int | None, Option(help="Draws of the shots. Default: 10, or 5 if the answer is clear.")
    ] = None,
    draw: Annotated[str, Option(help="random, or the shots that `select` picks.")] = "random",
    recipe: Annotated[Many, _many("FILE", "Default: the last search's, or a new search.")] = None,
    test: Tests = None,
    validation: Validation = None,
    folds: Annotated[int | None, Option(help="Cross-validate in this many folds.")] = None,
    arms: Annotated[
        Many,
        _many(
            "ARM",
            "real, synthetic, recipe, pseudo-labels, real-pseudo-labels, hand-set, all-real or "
            "pretrained. Default: the first three.",
        ),
    ] = None,
    hand_set: Annotated[
        str | None, Option(metavar="FILE", help="A hand-written recipe, as an extra arm.")
    ] = None,
    evaluator: Annotated[Many, _many("NAME", f"{EVALUATORS}.")] = None,
    formats: Annotated[Many, _many("FORMAT", "jpg, exr or both.")] = None,
    renders: Annotated[Many, _many("N", "Numbers of renders to train on. Default: all.")] = None,
    mixing: Annotated[
        Many, _many("HOW", "balanced, direct or fine-tune. Default: balanced.")
    ] = None,
    metadata: Metadata = None,
    unseen: Annotated[
        Many, _many("COLUMN[=VALUE,..]", "Metadata values to test separately, and never train on.")
    ] = None,
    keep_together: KeepTogether = None,
    task: Task = None,
    classes: Classes = None,
    pretrained: Pretrained = None,
    steps: Steps = None,
    batch_size: BatchSize = None,
    learning_rate: Rate = None,
    size: Size = None,
    tile: Tile = False,
    seed: Seed = 0,
    out: Run = None,
    backbone: Backbone = None,
    weights: Weights = None,
    device: Device = "auto",
    ray: Ray = None,
    as_json: Json = False,
) -> None:
    """Say how many real labels the renders and the recipe save."""
    from gapkit.datasets.leaks import SearchedOn

    from . import console, inputs, scores

    with console.working(ray) as progress:
        given = inputs.resolve(
            folders,
            progress,
            training=True,
            size=size,
            backbone=backbone,
            weights=weights,
            test=test,
            metadata=metadata,
            keep_together=keep_together,
        )
        last_recipe = None if recipe else inputs.last_recipe(given, tile, progress)
        run = partial(
            gapkit.evaluate,
            given.synthetic,
            *given.real,
            episodes=episodes,
            draw=draw,
            tile=tile,
            test=given.test,
            metadata=given.metadata,
            keep_together=given.keep_together,
            size=size if recipe or last_recipe or hand_set or folders else given.size,
            seed=seed,
            backbone=given.backbone,
            weights=given.weights,
            device=device,
            progress=progress,
            **only_given(shots=shots, validation=validation, folds=folds, arms=arms, out=out),
            **only_given(hand_set=hand_set, evaluator=evaluator, formats=formats, renders=renders),
            **only_given(mixing=mixing, unseen=unseen, task=task, classes=classes, steps=steps),
            **only_given(pretrained=pretrained, batch_size=batch_size, learning_rate=learning_rate),
        )
        try:
            result = run(recipe=recipe or last_recipe)
        except SearchedOn:
            if not last_recipe or given.test:
                raise
            searched = gapkit.Recipe.load(last_recipe)
            progress.say("That search saw some of these test images, so its recipe is not used")
            result = run(recipe=None, size=searched.size, tile=searched.tile)
        if not last_recipe:
            kept = given.metadata if given.keep_together else None
            inputs.remember(replace(given, metadata=kept, recipe=None), progress)
    (console.show_json if as_json else scores.show_evaluation)(result)
    console.leave_report(result)
    if result.failed:
        first = result.failed[0]["error"]
        raise gapkit.GapkitError(
            f"{len(result.failed)} trainings failed ({first}); a rerun retries them"
        )


def train(
    folders: Folders = None,
    recipe: Annotated[
        str | None, Option(metavar="FILE", help="Default: the last search's.")
    ] = None,
    test: Tests = None,
    validation: Validation = None,
    evaluator: Annotated[str | None, Option(metavar="NAME", help=f"{EVALUATORS}.")] = None,
    mixing: Annotated[str, Option(help="balanced, direct or fine-tune.")] = "balanced",
    pseudo_labels: Annotated[
        bool | None,
        Option(help="Learn from the unlabelled real images too. Default: on, if there are any."),
    ] = None,
    real_only: Annotated[
        bool, Option("--real-only", help="A baseline without renders: every folder is real.")
    ] = False,
    task: Task = None,
    classes: Classes = None,
    pretrained: Pretrained = None,
    steps: Steps = None,
    batch_size: BatchSize = None,
    learning_rate: Rate = None,
    size: Size = None,
    tile: Tile = False,
    seed: Seed = 0,
    out: Run = None,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Train the final model on the renders, the recipe and all real labels."""
    from . import console, inputs, scores

    with console.working() as progress:
        given = inputs.resolve(folders, progress, training=True, size=size, test=test)
        if not real_only:
            recipe = recipe or inputs.last_recipe(given, tile, progress)
        skips_renders = real_only and not folders  # those of the last search
        first, *others = given.real if skips_renders else [given.synthetic, *given.real]
        result = gapkit.train(
            first,
            *others,
            real_only=real_only,
            recipe=recipe,
            test=given.test,
            mixing=mixing,
            tile=tile,
            pseudo_labels=pseudo_labels,
            size=size if recipe or folders else given.size,
            seed=seed,
            device=device,
            progress=progress,
            **only_given(validation=validation, evaluator=evaluator, task=task, classes=classes),
            **only_given(pretrained=pretrained, steps=steps, batch_size=batch_size, out=out),
            **only_given(learning_rate=learning_rate),
        )
    (console.show_json if as_json else scores.show_trained)(result)
    if result.analyses:
        console.leave_report(result)


def compare(
    table: Annotated[str, Argument(metavar="CSV", help="augmentation, format, mean and std.")],
    episodes: Annotated[int, Option(help="Episodes behind each mean, if no column has it.")] = 10,
    as_json: Json = False,
) -> None:
    """Run ANOVA and Welch's tests on published means and standard deviations."""
    from . import console, scores

    result = gapkit.compare(table, episodes=episodes)
    (console.show_json if as_json else scores.show_comparison)(result)
