"""A translator that is small enough to train on a laptop. Values run from -1 to 1.

What is warm depends on the whole scene, so a U-Net decides that on a small copy of the frame. The
frame's own detail is then laid over it, which also keeps every edge in its place.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

WIDTHS, DETAIL_WIDTH = (24, 32, 48, 64), 12
SHRINK, SIDE_MULTIPLE = 4, 64


def _block(inputs: int, outputs: int, side: int = 3, stride: int = 1) -> nn.Sequential:
    layer = nn.Conv2d(inputs, outputs, side, stride, (side - 1) // 2)
    nn.init.kaiming_normal_(layer.weight, 0.5)
    return nn.Sequential(layer, nn.LeakyReLU(0.2))


def _last(inputs: int, outputs: int) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, 3, padding=1)
    nn.init.normal_(layer.weight, std=0.003)
    return layer


def _with_height(pictures: Tensor) -> Tensor:
    """The sky is at the top, and a rig's own parts keep their places."""
    height = torch.linspace(-1, 1, pictures.shape[2], device=pictures.device)[:, None]
    return torch.cat([pictures, height.expand_as(pictures[:, :1])], 1)


def _around(pictures: Tensor, side: int) -> Tensor:
    return functional.avg_pool2d(pictures, side, 1, side // 2, count_include_pad=False)


def small(pictures: Tensor) -> Tensor:
    return functional.avg_pool2d(pictures, SHRINK)


def compared(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Around each pixel: how their details correlate, and how much stronger the second's are."""
    a, b = (one - _around(one, 3) for one in (first, second))
    both, *powers = _around(torch.cat([a * b, a * a, b * b], 1), 3).split(1, 1)
    own, other = ((power + 1e-4).sqrt() for power in powers)
    return both / (own * other), other / own


class Layout(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        steps = list(zip((inputs + 1, *WIDTHS), WIDTHS, strict=False))
        self.down = nn.ModuleList(_block(a, b, 4, 2) for a, b in steps)
        self.narrow = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in steps[:0:-1])
        self.up = nn.ModuleList(_block(a, a) for a, _ in steps[:0:-1])
        self.out = _last(WIDTHS[0], 4 * outputs)

    def forward(self, pictures: Tensor) -> Tensor:
        levels = [_with_height(pictures)]
        for layer in self.down:
            levels.append(layer(levels[-1]))
        features = levels.pop()
        for narrow, layer in zip(self.narrow, self.up, strict=True):
            wider = functional.interpolate(narrow(features), scale_factor=2, mode="bilinear")
            features = layer(wider + levels.pop())
        return functional.pixel_shuffle(self.out(features), 2).tanh()


class Generator(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layout = Layout(3, 1)
        self.texture = nn.Sequential(
            _block(4, DETAIL_WIDTH), _block(DETAIL_WIDTH, DETAIL_WIDTH), _last(DETAIL_WIDTH, 1)
        )

    @staticmethod
    def parts(pictures: Tensor, layout: Tensor) -> Tensor:
        """The layout, and the frame's detail: as the layout signs it, as it is, and its size."""
        low = small(grey := pictures.mean(1, keepdim=True))
        agreement, ratio = compared(low, layout)
        gain = (3 * agreement).tanh() * ratio.clamp(0.7, 3)
        planes = torch.cat([layout, low, gain], 1)
        layout, low, gain = functional.interpolate(planes, grey.shape[2:], mode="bilinear").split(
            1, 1
        )
        detail = grey - low
        return torch.cat([layout, gain * detail, (8 * detail).tanh(), 4 * detail.abs()], 1)

    def finish(self, parts: Tensor) -> Tensor:
        return parts[:, :1] + parts[:, 1:2] + self.texture(parts)

    def forward(self, pictures: Tensor) -> Tensor:
        return self.finish(self.parts(pictures, self.layout(small(pictures))))


class Critic(nn.Module):
    """Says of each patch whether it looks real. One for texture sees the finest detail too."""

    def __init__(self, inputs: int, of_texture: bool = False) -> None:
        super().__init__()
        steps = zip((inputs + 1, *WIDTHS), WIDTHS[:3], strict=False)
        layers = [_block(a, b, 4, 2) for a, b in steps]
        self.layers, self.of_texture = nn.Sequential(*layers, _last(WIDTHS[2], 1)), of_texture

    def forward(self, pictures: Tensor) -> Tensor:
        if not self.of_texture:
            return self.layers(_with_height(pictures))
        details = [
            (gain * (pictures - _around(pictures, n))).tanh() for n, gain in ((3, 8), (9, 3))
        ]
        return self.layers(torch.cat(details, 1))
