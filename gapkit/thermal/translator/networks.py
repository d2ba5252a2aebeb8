"""A cycle-consistent pair of generators, small enough to train on a laptop."""

import torch
from torch import Tensor, nn
from torch.nn import functional

WIDTHS, SIDE_MULTIPLE = (16, 32, 48, 64), 16


def _block(inputs: int, outputs: int, side: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, side, stride, (side - 1) // 2), nn.LeakyReLU(0.2)
    )


class Generator(nn.Module):
    """A U-Net for the broad layout, which also sets how much of the input's own detail is kept.

    Values run from -1 to 1.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        steps = list(zip((inputs, *WIDTHS), WIDTHS, strict=False))
        self.down = nn.ModuleList(_block(a, b, 4, 2) for a, b in steps)
        self.middle = nn.Sequential(_block(WIDTHS[-1], WIDTHS[-1]), _block(WIDTHS[-1], WIDTHS[-1]))
        self.narrow = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in steps[:0:-1])
        self.up = nn.ModuleList(_block(a, a) for a, _ in steps[:0:-1])
        self.out = nn.Conv2d(WIDTHS[0], 4 * (outputs + 1), 3, padding=1)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d) and layer is not self.out:
                nn.init.kaiming_normal_(layer.weight, 0.5)
        nn.init.normal_(self.out.weight, std=0.003)

    def forward(self, pictures: Tensor) -> Tensor:
        levels = [pictures]
        for layer in self.down:
            levels.append(layer(levels[-1]))
        features = levels.pop()
        features = features + self.middle(features)
        for narrow, layer in zip(self.narrow, self.up, strict=True):
            wider = functional.interpolate(narrow(features), scale_factor=2, mode="bilinear")
            features = layer(wider + levels.pop())
        planes = functional.pixel_shuffle(self.out(features), 2)
        grey = pictures.mean(1, keepdim=True)
        detail = grey - functional.avg_pool2d(grey, 7, 1, 3, count_include_pad=False)
        return torch.tanh(planes[:, 1:] + (1 + planes[:, :1]) * detail)


def critic(inputs: int) -> nn.Module:
    """Says of each patch whether it looks real."""
    layers = [_block(a, b, 4, 2) for a, b in zip((inputs, *WIDTHS), WIDTHS, strict=False)]
    return nn.Sequential(*layers, nn.Conv2d(WIDTHS[-1], 1, 3, padding=1))


class Translator(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.to_thermal, self.to_rgb = Generator(3, 1), Generator(1, 3)
