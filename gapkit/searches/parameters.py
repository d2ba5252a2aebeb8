"""A camera's ranges as one tensor that an optimiser can move."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gapkit.augment.camera.camera import Camera
from gapkit.augment.camera.registry import STAGES
from gapkit.augment.stages import Stage
from gapkit.searches.space import Limits

START_WIDTH = 0.03


class CameraParameters:
    """The ranges to fit, as rows of (centre, half-width), normalised to 0..1 by their limits."""

    def __init__(
        self, start: Camera, limits: Limits, jpeg: Stage | None, device: torch.device
    ) -> None:
        self.start, self.limits, self.jpeg = start, limits, jpeg
        self.names = [
            (stage, name)
            for stage, parameters in limits.items()
            for name, (low, high) in parameters.items()
            if name != "probability" and STAGES[stage][name].differentiable and low < high
        ]
        bounds = torch.tensor([limits[stage][name] for stage, name in self.names]).view(-1, 2)
        self.low, self.span = bounds[:, :1].to(device), bounds.diff().to(device)
        # `strength` defaults to 1 in a recipe, but the neutral value for a fit is 0.
        defaults = torch.tensor(
            [0 if name == "strength" else STAGES[stage][name].default for stage, name in self.names]
        )
        self.neutral = ((defaults.view(-1, 1).to(device) - self.low) / self.span).clamp(0, 1)[:, 0]

    def initial(self) -> Tensor:
        centres = self.neutral.clamp(2 * START_WIDTH, 1 - 2 * START_WIDTH)
        return torch.stack([centres, torch.full_like(centres, START_WIDTH)], dim=1)

    @staticmethod
    def clamped(values: Tensor) -> Tensor:
        """Clamp each range to its limits."""
        centres, widths = values[:, 0], values[:, 1].clamp_min(0)
        # Blur and noise have no gradient at zero, so a range that got there could never leave.
        low, high = (centres - widths).clamp(0, 1), (centres + widths).clamp(0.02, 1)
        return torch.stack([low + high, high - low], dim=1) / 2

    def camera(self, values: Tensor) -> Camera:
        """The camera with these ranges. They stay tensors if `values` requires a gradient."""
        centres, widths = values.split(1, dim=1)
        bounds = self.low + self.span * torch.cat([centres - widths, centres + widths], dim=1)
        flat: Any = bounds.flatten().unbind() if values.requires_grad else bounds.flatten().tolist()
        fitted = dict(zip(self.names, zip(flat[::2], flat[1::2], strict=True), strict=True))
        stages = {}
        for stage, parameters in self.limits.items():
            ranges = {
                name: fitted.get((stage, name), limits) for name, limits in parameters.items()
            }
            min_probability, max_probability = ranges.pop("probability", (1, 1))
            if stage != "jpeg":
                stages[stage] = Stage(ranges, max_probability)
            elif self.jpeg:
                low, high = np.clip(self.jpeg.ranges["quality"], *ranges.get("quality", (1, 100)))
                probability = min(max(self.jpeg.probability, min_probability), max_probability)
                stages[stage] = Stage({"quality": (float(low), float(high))}, probability)
            else:
                stages[stage] = Stage(ranges, min_probability)
        return self.start.with_stages(stages)
