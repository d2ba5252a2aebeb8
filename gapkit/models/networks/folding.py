"""Fusing batch norms into their convolutions, for faster inference."""

from contextlib import suppress
from copy import deepcopy
from itertools import pairwise

import torch
from torch import nn

from gapkit.models.networks.network import Network

PROBE_PX = 128


@torch.no_grad()
def folded(network: Network) -> Network:
    """Return a fused copy, or the network itself if fusing changes its output.

    That can happen, as layers need not run in the order in which they are registered.
    """
    fused = deepcopy(network)
    with suppress(AssertionError, RuntimeError):
        for parent in list(fused.modules()):
            for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
                if type(conv) is nn.Conv2d and isinstance(norm, nn.BatchNorm2d):
                    setattr(parent, conv_name, nn.utils.fuse_conv_bn_eval(conv, norm))
                    # timm's norm layers include their activation.
                    setattr(parent, norm_name, getattr(norm, "act", nn.Identity()))
        probe = torch.rand(1, 3, PROBE_PX, PROBE_PX, generator=torch.Generator().manual_seed(0))
        outputs = (model(probe.to(network.device)) for model in (fused, network))
        torch.testing.assert_close(*outputs, rtol=1e-3, atol=1e-3)
        return fused.to_device(str(network.device))
    return network
