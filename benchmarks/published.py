"""The published ways to adapt renders, each written out once as a labelled folder."""

import json
import runpy
import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
from harness import DOMAINS, SHARED, once, timed, yardstick

from gapkit.annotations.geometry import size_of
from gapkit.annotations.placement import Placement
from gapkit.datasets.dataset import Dataset
from gapkit.datasets.export import LabelExport, Written
from gapkit.formats.images.encoding import png_bytes
from gapkit.formats.images.reading import read_image
from gapkit.formats.images.resizing import resize
from gapkit.runs.files import atomic_write
from gapkit.runs.parallel import parallel_map
from gapkit.runs.progress import SILENT

SIZE = 416
FOURIER_BAND = 0.01  # of the frequencies along each side


def histogram(render, photograph, rng):
    """Histogram matching, channel by channel."""
    bands = []
    for channel in range(3):
        source, target = render[..., channel], photograph[..., channel]
        source_cdf, target_cdf = (
            np.bincount(band.ravel(), minlength=256).cumsum() / band.size
            for band in (source, target)
        )
        bands.append(np.interp(source_cdf, target_cdf, np.arange(256))[source])
    return np.dstack(bands)


def fourier(render, photograph, rng):
    """Fourier domain adaptation: take the photograph's low-frequency amplitudes."""
    source, target = (
        np.fft.fft2(image, axes=(0, 1)) for image in (render, resize(photograph, size_of(render)))
    )
    rows, columns = (np.abs(np.fft.fftfreq(side)) <= FOURIER_BAND for side in render.shape[:2])
    amplitude = np.where((rows[:, None] & columns)[..., None], np.abs(target), np.abs(source))
    return np.fft.ifft2(amplitude * np.exp(1j * np.angle(source)), axes=(0, 1)).real


def staged_random_search(domain: str, work: Path):
    """The ranges that the baseline's own search finds, through its own transforms."""
    renders, real = DOMAINS[domain]
    images = renders / "images" if (renders / "images").exists() else renders
    place = work / f"baseline-{domain.removesuffix('-jpg')}"
    command = [*yardstick("staged_random.py"), images, real / "train/images", "--out", "applied"]
    run = once(place / "result.json", partial(timed, command, place))
    sys.path.append(str(SHARED / "yardstick"))
    sys.dont_write_bytecode = True
    augment = runpy.run_path(str(SHARED / "yardstick/staged_random.py"))["augment"]
    return lambda render, _, rng: augment(render, json.loads(run["output"])["ranges"], rng)


def adapted(domain: str, method: str, work: Path) -> Path:
    """Adapt each render to one photograph of `train`, drawn at random."""
    out = work / "adapted" / f"{domain}-{method}"
    if out.exists():
        return out
    change = {"histogram": histogram, "fourier": fourier}.get(method) or staged_random_search(
        domain, work
    )
    renders, real = (
        Dataset.open(DOMAINS[domain][0], prefer_linear=True),
        Dataset.open(DOMAINS[domain][1] / "train", prefer_linear=True),
    )
    draft = out.with_suffix(".draft")

    labels = LabelExport(renders.read_labels(), None, None, SILENT)

    def write(number: int) -> Written:
        sample, rng = renders.samples[number], np.random.default_rng(number)
        photograph = read_image(real.samples[rng.integers(len(real.samples))].path, SIZE)
        pixels = change(read_image(sample.path, SIZE), photograph, rng).clip(0, 255).round()
        atomic_write(draft / f"images/{sample.name}.png", png_bytes(pixels.astype(np.uint8)))
        whole = [(sample.name, Placement.whole(size_of(pixels)))]
        return labels.write(draft, whole, f"{sample.name}.png", sample.split)

    labels.finish(draft, parallel_map(write, range(len(renders.samples))))
    return shutil.move(draft, out)
