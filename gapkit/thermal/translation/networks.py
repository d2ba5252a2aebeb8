"""The translator's networks, small enough to train on a laptop. Pixel values run from -1 to 1.

Temperature depends on the whole scene, so a U-Net predicts a coarse thermal image, the layout, from
a downsampled frame. The frame's high-frequency detail is added to it, which keeps edges in place.

The attribute names in `Generator` and `UNet` are the keys of `translator.safetensors`.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

WIDTHS, DETAIL_WIDTH = (24, 32, 48, 64), 12
DOWNSAMPLING, SIDE_MULTIPLE = 4, 64


def _block(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    layer = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2)
    nn.init.kaiming_normal_(layer.weight, 0.5)
    return nn.Sequential(layer, nn.LeakyReLU(0.2))


def _output_conv(inputs: int, outputs: int) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, 3, padding=1)
    nn.init.normal_(layer.weight, std=0.003)
    return layer


def _with_y_channel(images: Tensor) -> Tensor:
    """Append y as a channel (CoordConv), as the sky and a rig's own parts stay at fixed heights."""
    height = torch.linspace(-1, 1, images.shape[2], device=images.device)[:, None]
    return torch.cat([images, height.expand_as(images[:, :1])], 1)


def box_filter(images: Tensor, side: int) -> Tensor:
    rows = functional.avg_pool2d(images, (1, side), 1, (0, side // 2), count_include_pad=False)
    return functional.avg_pool2d(rows, (side, 1), 1, (side // 2, 0), count_include_pad=False)


def downsample(images: Tensor) -> Tensor:
    return functional.avg_pool2d(images, DOWNSAMPLING)


def local_correlation(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """The 3x3 correlation of the two images' detail, and the second's contrast over the first's."""
    a, b = (images - box_filter(images, 3) for images in (first, second))
    covariance, *variances = box_filter(torch.cat([a * b, a * a, b * b], 1), 3).split(1, 1)
    std_a, std_b = ((variance + 1e-4).sqrt() for variance in variances)
    return covariance / (std_a * std_b), std_b / std_a


class UNet(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        channels = list(zip((inputs + 1, *WIDTHS), WIDTHS, strict=False))
        self.down = nn.ModuleList(_block(a, b, 4, 2) for a, b in channels)
        self.narrow = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in channels[:0:-1])
        self.up = nn.ModuleList(_block(a, a) for a, _ in channels[:0:-1])
        self.out = _output_conv(WIDTHS[0], 4 * outputs)

    def forward(self, images: Tensor) -> Tensor:
        levels = [_with_y_channel(images)]
        for layer in self.down:
            levels.append(layer(levels[-1]))
        features = levels.pop()
        for narrow, layer in zip(self.narrow, self.up, strict=True):
            upsampled = functional.interpolate(narrow(features), scale_factor=2, mode="bilinear")
            features = layer(upsampled + levels.pop())
        return functional.pixel_shuffle(self.out(features), 2).tanh()


class Generator(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layout = UNet(3, 1)
        self.texture = nn.Sequential(
            _block(4, DETAIL_WIDTH),
            _block(DETAIL_WIDTH, DETAIL_WIDTH),
            _output_conv(DETAIL_WIDTH, 1),
        )

    @staticmethod
    def texture_inputs(images: Tensor, layout: Tensor) -> Tensor:
        """The four input channels of `texture`, at full resolution.

        They are the layout, and the frame's detail three ways: with the layout's polarity and
        contrast, with its own polarity, and as a magnitude.
        """
        low = downsample(grey := images.mean(1, keepdim=True))
        correlation, ratio = local_correlation(low, layout)
        gain = (3 * correlation).tanh() * ratio.clamp(0.7, 3)
        planes = torch.cat([layout, low, gain], 1)
        upsampled = functional.interpolate(planes, grey.shape[2:], mode="bilinear")
        layout, low, gain = upsampled.split(1, 1)
        detail = grey - low
        return torch.cat([layout, gain * detail, (8 * detail).tanh(), 4 * detail.abs()], 1)

    def add_texture(self, inputs: Tensor) -> Tensor:
        """The layout plus the detail, plus a learned residual."""
        return inputs[:, :1] + inputs[:, 1:2] + self.texture(inputs)

    def forward(self, images: Tensor) -> Tensor:
        return self.add_texture(self.texture_inputs(images, self.layout(downsample(images))))


class Discriminator(nn.Module):
    """A PatchGAN discriminator. With `high_pass` it judges texture, from two high-pass bands."""

    def __init__(self, inputs: int, high_pass: bool = False) -> None:
        super().__init__()
        channels = zip((inputs + 1, *WIDTHS), WIDTHS[:3], strict=False)
        layers = [_block(a, b, 4, 2) for a, b in channels]
        self.layers, self.high_pass = nn.Sequential(*layers, _output_conv(WIDTHS[2], 1)), high_pass

    def forward(self, images: Tensor) -> Tensor:
        if not self.high_pass:
            return self.layers(_with_y_channel(images))
        details = [(gain * (images - box_filter(images, n))).tanh() for n, gain in ((3, 8), (9, 3))]
        return self.layers(torch.cat(details, 1))
