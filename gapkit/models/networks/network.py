"""What the built-in networks share."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from gapkit.annotations.boxes import Boxes
from gapkit.annotations.frame import Frame
from gapkit.annotations.geometry import size_of, working_size
from gapkit.errors import GapkitError, first_line
from gapkit.formats.images.resizing import resize
from gapkit.runs.devices import fastest_precision, memory_format


class Network(nn.Module):
    """A model that the loop can train. It takes (B, 3, H, W) from 0 to 1."""

    settings: dict[str, Any]  # enough to rebuild it
    mean: Tensor
    std: Tensor
    freeze_backbone_norms = False  # keep the pretrained part's batch norm statistics
    freeze_all_norms = False  # keep all of them, when fine-tuning a gapkit model
    pretrained_rate = 1.0  # the learning rate's multiplier for the pretrained part
    burn_in_rate = 1.0  # a further one for that part, until there are pseudo-labels
    channels_last = True  # the memory format of its input
    side_multiple: int  # to which an image's sides are padded

    @property
    def detail(self) -> float:
        """The resolution at which it takes images, over that of the working size."""
        return float(self.settings.get("detail", 1))

    def normalise_as(self, pretrained_config: Mapping[str, Any]) -> None:
        for key in ("mean", "std"):
            self.register_buffer(key, torch.tensor(pretrained_config[key]).view(3, 1, 1))

    def normalised(self, images: Tensor) -> Tensor:
        # Whole rows, as broadcasting over three interleaved channels is not vectorised.
        row = torch.zeros_like(images[:1, :, :1])
        return (images - (row + self.mean)).div_(row + self.std)

    def drop_detail(self) -> None:
        """Take images at the working size from now on, as tiles are, and enlarge them itself."""
        self.settings = self.settings | {"detail": 1}

    def loss(self, images: Tensor, frames: list[Frame]) -> Tensor:
        raise NotImplementedError

    def pretrained_part(self) -> nn.Module:
        return nn.Identity()

    def start_training(self) -> None:
        self.train().pretrained_part().train(not self.freeze_backbone_norms)
        for layer in self.modules():
            if isinstance(layer, nn.BatchNorm2d):
                is_frozen = layer.affine and not layer.weight.requires_grad
                layer.train(layer.training and not (is_frozen or self.freeze_all_norms))

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def to_device(self, device: str) -> Self:
        self.channels_last = (layout := memory_format(torch.device(device))) == torch.channels_last
        return self.to(device, memory_format=layout).eval()  # type: ignore[call-overload]

    def autocast(self) -> AbstractContextManager:
        if fastest_precision(self.device) == "float32":
            return nullcontext()
        return torch.autocast(self.device.type, torch.bfloat16)

    def tensor(self, arrays: Sequence[np.ndarray]) -> Tensor:
        return torch.from_numpy(np.stack(arrays)).to(self.device)

    def images(self, pictures: Sequence[np.ndarray], multiple: int = 1) -> Tensor:
        """Stack pictures into a batch, with each side zero-padded to a multiple of `multiple`."""
        rows, columns = (-side % multiple for side in pictures[0].shape[:2])
        if rows or columns:
            pictures = [np.pad(picture, ((0, rows), (0, columns), (0, 0))) for picture in pictures]
        planes = self.tensor(pictures).permute(0, 3, 1, 2)
        return (planes if self.channels_last else planes.contiguous()) / 255

    def arrays(self) -> dict[str, np.ndarray]:
        state = self.state_dict()
        return {name: value.cpu().contiguous().numpy() for name, value in state.items()}

    def restored(self, arrays: dict[str, np.ndarray], device: str) -> Self:
        self.load_state_dict({name: torch.tensor(value) for name, value in arrays.items()})
        return self.to_device(device)

    def outputs(self, images: Tensor) -> tuple[Tensor, ...]:
        """Return one padded image's scores, and any box corners. `export` traces this."""
        raise NotImplementedError

    def predict(self, picture: np.ndarray) -> Boxes | np.ndarray:
        raise NotImplementedError

    def predict_as_teacher(
        self, picture: np.ndarray, scales: Sequence[float]
    ) -> Boxes | np.ndarray:
        """Predict for pseudo-labels, with multi-scale test-time augmentation if it has that."""
        return self.predict(picture)


def without_unused_stages(backbone: Any) -> Any:
    """timm's EfficientNet and MobileNet families run the stages past their last output too."""
    if isinstance(getattr(backbone, "blocks", None), nn.Sequential):
        del backbone.blocks[backbone.feature_info.get("stage")[-1] :]
    return backbone


def rescaled(picture: np.ndarray, scale: float) -> np.ndarray:
    return resize(picture, working_size(size_of(picture), round(scale * max(size_of(picture)))))


@torch.no_grad()
def with_outputs(layer: nn.Conv2d, sources: Sequence[int | None]) -> nn.Conv2d:
    """Return an output layer with the channels `sources` of `layer`. None adds an untrained one."""
    shape: Any = layer.kernel_size, layer.stride, layer.padding
    new = nn.Conv2d(layer.in_channels, len(sources), *shape)
    assert new.bias is not None and layer.bias is not None
    nn.init.normal_(new.weight, std=0.01)
    nn.init.constant_(new.bias, -3)
    for channel, source in enumerate(sources):
        if source is not None:
            new.weight[channel], new.bias[channel] = layer.weight[source], layer.bias[source]
    return new


def check_any_size(name: str, create: Callable[[], Network]) -> None:
    """Refuse a backbone with a fixed input size, as crops and whole images differ in size."""
    try:
        with torch.no_grad(), torch.random.fork_rng([]):
            network = create().eval()
            for sides in ((96, 96), (64, 160)):
                network(torch.zeros(1, 3, *sides))
    except (AssertionError, RuntimeError, TypeError, ValueError, AttributeError) as error:
        cause = f"{name} cannot take images of any size ({first_line(error)})"
        raise GapkitError(f"{cause}; choose another backbone") from error
