"""Folding batch norms into their convolutions, for a network that will only predict."""

from contextlib import suppress
from copy import deepcopy
from itertools import pairwise

import torch
from torch import nn

from gapkit.models.networks.network import Network

PROBE_PX = 128


@torch.no_grad()
def folded(network: Network) -> Network:
    """A norm need not follow the layer that is listed before it, so the answers are compared."""
    twin = deepcopy(network)
    with suppress(AssertionError, RuntimeError):
        for parent in list(twin.modules()):
            for (first, conv), (second, norm) in pairwise(list(parent.named_children())):
                if type(conv) is nn.Conv2d and isinstance(norm, nn.BatchNorm2d):
                    setattr(parent, first, nn.utils.fuse_conv_bn_eval(conv, norm))
                    setattr(parent, second, getattr(norm, "act", nn.Identity()))  # timm's hold one
        probe = torch.rand(1, 3, PROBE_PX, PROBE_PX, generator=torch.Generator().manual_seed(0))
        answers = (one(probe.to(network.device)) for one in (twin, network))
        torch.testing.assert_close(*answers, rtol=1e-3, atol=1e-3)
        return twin.to_device(str(network.device))
    return network
