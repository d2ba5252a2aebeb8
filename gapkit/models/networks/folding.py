"""Fusing batch norms into their convolutions, for faster inference and training."""

from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn

from gapkit.models.networks.network import Network

PROBE_PX = 128


def _pairs(network: nn.Module) -> Iterator[tuple[nn.Module, str, str]]:
    """Yield each module that has a convolution just before a batch norm, and their names."""
    for parent in list(network.modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if type(conv) is nn.Conv2d and isinstance(norm, nn.BatchNorm2d):
                yield parent, conv_name, norm_name


def _activation(norm: nn.Module) -> nn.Module:
    """timm's norm layers include their activation."""
    return getattr(norm, "act", nn.Identity())


@torch.no_grad()
def _fused(network: Network) -> Network | None:
    """Return a fused copy in eval mode, or None if fusing changes its output.

    That can happen, as layers need not run in the order in which they are registered.
    """
    fused = deepcopy(network).eval()
    probe = torch.rand(1, 3, PROBE_PX, PROBE_PX, generator=torch.Generator().manual_seed(0))
    with suppress(AssertionError, RuntimeError):
        expected = fused(probe := probe.to(network.device))
        for parent, conv_name, norm_name in _pairs(fused):
            conv, norm = getattr(parent, conv_name), getattr(parent, norm_name)
            setattr(parent, conv_name, nn.utils.fuse_conv_bn_eval(conv, norm))
            setattr(parent, norm_name, _activation(norm))
        torch.testing.assert_close(fused(probe), expected, rtol=1e-3, atol=1e-3)
        return fused.to_device(str(network.device))
    return None


def folded(network: Network) -> Network:
    """Return a fused copy for inference, or the network itself if it cannot be fused."""
    return _fused(network) or network


def _normalised_convolution(conv: nn.Conv2d, norm: nn.BatchNorm2d, inputs: Tensor) -> Tensor:
    assert norm.running_mean is not None and norm.running_var is not None
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    shift = -norm.running_mean if conv.bias is None else conv.bias - norm.running_mean
    return conv._conv_forward(
        inputs, conv.weight * scale.view(-1, 1, 1, 1), norm.bias + scale * shift
    )


def fold_frozen_norms(network: Network) -> None:
    """On a CPU, train with each norm of fixed statistics applied to the weights before it.

    The gradients are the same (arXiv 2305.11624), for fewer passes over the activations.
    """
    pairs = [(getattr(parent, c), getattr(parent, n)) for parent, c, n in _pairs(network)]
    frozen = [(conv, norm) for conv, norm in pairs if norm.affine and not norm.training]
    if frozen and network.device.type == "cpu" and _fused(network) is not None:
        for conv, norm in frozen:
            conv.forward = partial(_normalised_convolution, conv, norm)
            norm.forward = _activation(norm).forward
