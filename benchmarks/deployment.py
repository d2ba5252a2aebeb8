"""ONNX against gapkit on `valid`, and `predict` on a long video.

    python benchmarks/deployment.py WORK [--pairs day peanut] [--frames 1000 10000]

The models are those of `benchmarks/train.py`. The video's model is that of the first pair.
"""

import argparse
import json
import os
import subprocess
import sys
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path
from unittest.mock import patch

import numpy as np
from harness import DOMAINS, GAPKIT, timed
from train import trained

import gapkit
from gapkit.datasets.dataset import Dataset
from gapkit.datasets.examples import read_examples
from gapkit.formats.images.reading import read_image
from gapkit.formats.images.resizing import resize
from gapkit.formats.images.video import write_video

WITHOUT_TORCH = """
import sys, time, numpy as np, onnxruntime
from PIL import Image, ImageOps
model, out, *paths = sys.argv[1:]
session, start = onnxruntime.InferenceSession(model), time.perf_counter()
images = (np.asarray(ImageOps.exif_transpose(Image.open(path)).convert("RGB")) for path in paths)
outputs = [output for image in images for output in session.run(None, {"image": image})]
print(len(paths) / (time.perf_counter() - start))
assert "torch" not in sys.modules
np.savez(out, *outputs)
"""
KILLED_AFTER_S = 40


def compare(pair: str, model: Path, work: Path) -> None:
    valid, graph, saved = DOMAINS[pair][1] / "valid", work / f"{pair}.onnx", work / f"{pair}.npz"
    graph.unlink(missing_ok=True)
    export = timed([*GAPKIT, "export", model, "--out", graph, "--json"], work)
    names, scored = json.loads(export["output"])["classes"], gapkit.score(model, valid)
    labelled = read_examples([[Dataset.open(valid, is_test=True)]], scored.task)
    [[examples]], task = labelled.examples, labelled.task
    paths = [example.sample.path for example in examples]
    rate = float(timed([sys.executable, "-c", WITHOUT_TORCH, graph, saved, *paths], work)["output"])
    arrays = list(np.load(saved).values())
    if not task.pixel_exact:
        arrays = list(map(gapkit.Boxes.of, arrays[::3], arrays[2::3], arrays[1::3]))
    numbers = [labelled.classes.index(name) if name in labelled.classes else None for name in names]
    truths = (task.at_size(example.truth, example.size) for example in examples)
    pairs = zip(truths, (task.renumbered(found, numbers) for found in arrays), strict=True)
    with patch.dict(os.environ, GAPKIT_PRECISION="float32"):
        in_float32 = gapkit.score(model, valid).scores[scored.metric]
    scores = (
        scored.scores[scored.metric],
        in_float32,
        task.score(pairs, len(labelled.classes)).headline,
    )
    cells = [f"{100 * value:.2f}" for value in scores]
    cells += [f"{export['seconds']:.0f}", f"{graph.stat().st_size / 1e6:.0f}", f"{rate:.1f}"]
    print(f"| {pair} | {' | '.join(cells)} |", flush=True)


def long_video(pair: str, model: Path, frames: int, work: Path) -> None:
    samples = Dataset.open(DOMAINS[pair][1] / "valid").samples
    pictures = [resize(read_image(sample.path), (640, 480)) for sample in samples]
    write_video(path := work / f"{frames}.mp4", islice(cycle(pictures), frames), 25)
    command = [*GAPKIT, "predict", model, path, "--size", 128, "--out", f"video-{frames}", "--json"]
    with suppress(subprocess.TimeoutExpired):  # which kills it
        subprocess.run(map(str, command), cwd=work, timeout=KILLED_AFTER_S * frames / 10000)
    kept = len(list(work.glob(f".video-{frames}.*/*/.finished/*.json")))
    run = timed(command, work)
    assert json.loads(run["output"])["images"] == frames
    print(f"| {frames} | {kept} | {run['seconds']:.0f} | {run['peak_mb']:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--pairs", nargs="+", default=["day", "lego", "peanut"])
    parser.add_argument("--frames", nargs="*", type=int, default=[1000, 10000])
    arguments = parser.parse_args()
    work, models = arguments.work.resolve(), {}
    print(
        "| pair | gapkit | in float32 | ONNX | export s | MB | images a second |\n"
        + "| --- " * 7
        + "|"
    )
    for pair in arguments.pairs:
        models[pair] = work / json.loads(trained(pair, "all", False, work)["output"])["model"]
        compare(pair, models[pair], work)
    print("\n| frames | done at the kill | seconds for the rest | peak MB |\n" + "| --- " * 4 + "|")
    for frames in arguments.frames:
        long_video(pair := arguments.pairs[0], models[pair], frames, work)


if __name__ == "__main__":
    main()
