"""`apply` beside the same stages chained from kornia, from files to files.

    python benchmarks/apply.py WORK

Every stage runs on every image. Imports are left out of both times. The kornia chain is timed with
its own JPEG stage and, as that one is slow, with the real codec in its place.
"""

import argparse
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import cv2
import kornia
import numpy as np
import torch
from harness import GRAPES

import gapkit

STAGES = {
    "auto_exposure": {},
    "auto_white_balance": {"strength": 0.5},
    "exposure": {"stops": [-0.5, 0.5]},
    "channel_gains": {"red": [0.9, 1.1], "blue": [0.9, 1.1]},
    "colour_matrix": {"red_from_green": [-0.1, 0.1]},
    "vignette": {"corner_stops": [0, 1]},
    "uneven_lighting": {"right_stops": [-1, 1], "patch_stops": 0.2},
    "blur": {"sigma_px": [0.3, 1]},
    "noise": {"shot": [0, 0.03], "read": [0, 0.005]},
    "tone_curve": {"shoulder": [0, 0.5]},
    "brightness": {"offset": [-0.05, 0.05]},
    "contrast": {"gain": [0.9, 1.1]},
    "gamma": {"exponent": [0.9, 1.1]},
    "saturation": {"gain": [0.8, 1.2]},
    "unsharp_mask": {"amount": [0, 1], "sigma_px": 1},
    "jpeg": {"quality": [60, 95]},
}


def kornia_chain(x: torch.Tensor, kornia_jpeg: bool) -> torch.Tensor:
    """kornia's function for each stage that it has, and plain torch for the rest."""

    def draw(low: float, high: float, *shape: int) -> torch.Tensor:
        return x.new_empty(len(x), *shape).uniform_(low, high)

    x = kornia.color.rgb_to_linear_rgb(x)
    grey = kornia.color.rgb_to_grayscale(x[..., ::6, ::6]).flatten(1)
    x = x * (0.18 / grey.mean(1) * 0.8 / grey.quantile(0.98, 1)).sqrt().view(-1, 1, 1, 1)
    illuminant = x.mean((2, 3), keepdim=True)
    x = x * (illuminant.mean(1, keepdim=True) / illuminant).sqrt()
    x = x * draw(-0.5, 0.5, 1, 1, 1).exp2()
    x = x * draw(0.9, 1.1, 3, 1, 1)
    x = ((torch.eye(3, device=x.device) + draw(-0.05, 0.05, 3, 3)) @ x.flatten(2)).view_as(x)
    right, down = kornia.geometry.create_meshgrid(*x.shape[2:], device=x.device)[0].unbind(-1)
    x = x * (-draw(0, 1, 1, 1, 1) * (right**2 + down**2) / 2).exp2()
    patches = kornia.geometry.resize(draw(-0.3, 0.3, 1, 3, 3), x.shape[2:])
    x = x * (draw(-0.5, 0.5, 1, 1, 1) * right + patches).exp2()
    x = kornia.filters.gaussian_blur2d(x, 9, draw(0.3, 1, 1).repeat(1, 2))
    variance = draw(0, 0.03, 1, 1, 1) ** 2 * x.clamp_min(0) + draw(0, 0.005, 1, 1, 1) ** 2
    x = x + variance.sqrt() * torch.randn_like(x)
    x = kornia.color.linear_rgb_to_rgb((x / (1 + draw(0, 0.5, 1, 1, 1) * x)).clamp(0, 1))
    x = kornia.enhance.adjust_brightness(x, draw(-0.05, 0.05))
    x = kornia.enhance.adjust_contrast_with_mean_subtraction(x, draw(0.9, 1.1))
    x = kornia.enhance.adjust_gamma(x, draw(0.9, 1.1))
    x = kornia.enhance.adjust_saturation_with_gray_subtraction(x, draw(0.8, 1.2))
    sharpened = kornia.filters.unsharp_mask(x, 9, (1.0, 1.0))
    x = torch.lerp(x, sharpened, draw(0, 1, 1, 1, 1)).clamp(0, 1)
    return kornia.enhance.jpeg_codec_differentiable(x, draw(60, 95)) if kornia_jpeg else x


@torch.inference_mode()
def with_kornia(renders: Path, out: Path, batch: int, kornia_jpeg: bool) -> None:
    def write(path: Path, picture: np.ndarray) -> None:
        picture = cv2.cvtColor(picture, cv2.COLOR_RGB2BGR)
        if not kornia_jpeg:
            coded = cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, 80])[1]
            picture = cv2.imdecode(coded, cv2.IMREAD_COLOR)
        cv2.imwrite(str(out / f"{path.stem}.png"), picture)
        shutil.copy(renders / f"labels/{path.stem}.txt", out)

    out.mkdir()
    paths = sorted((renders / "images").iterdir())
    with ThreadPoolExecutor() as pool:
        for start in range(0, len(paths), batch):
            chunk = paths[start : start + batch]
            read = pool.map(lambda path: cv2.imread(str(path), cv2.IMREAD_COLOR_RGB), chunk)
            x = torch.from_numpy(np.stack(list(read))).permute(0, 3, 1, 2).contiguous() / 255
            levels = (kornia_chain(x, kornia_jpeg).clamp(0, 1) * 255).round().byte()
            list(pool.map(write, chunk, levels.permute(0, 2, 3, 1).contiguous().numpy()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    out, renders = parser.parse_args().work / "apply", GRAPES / "synthetic"
    out.parent.mkdir(parents=True, exist_ok=True)
    recipe = gapkit.Recipe({"all": gapkit.Camera.from_dict({"stages": STAGES})})
    real_jpeg = partial(with_kornia, renders, out, kornia_jpeg=False)
    arms = {
        "kornia": partial(with_kornia, renders, out, 4, kornia_jpeg=True),
        "kornia with the real JPEG codec": partial(real_jpeg, 4),
        "gapkit": partial(gapkit.apply, recipe, renders, out, device="cpu"),
        # gapkit's allocator setting persists in the process, so later arms gain from it too.
        "kornia with the real codec and gapkit's allocator setting": partial(real_jpeg, 4),
    }
    rates = {}
    for name, arm in arms.items():
        shutil.rmtree(out, ignore_errors=True)
        start = time.perf_counter()
        arm()
        rates[name] = len(list(out.rglob("*.png"))) / (time.perf_counter() - start)
    print("| chain | images a second | gapkit is faster by |\n| --- | --- | --- |")
    for name, rate in rates.items():
        print(f"| {name} | {rate:.0f} | {rates['gapkit'] / rate:.1f}x |")


if __name__ == "__main__":
    main()
