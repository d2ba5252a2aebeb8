"""Training with frozen norms folded into their convolutions."""

from copy import deepcopy

import pytest
import torch
from torch import nn

from gapkit.models.builtin import SMALL_BACKBONE
from gapkit.models.networks.detector import CentreNet
from gapkit.models.networks.folding import fold_frozen_norms
from gapkit.models.networks.network import Network


class NormFirst(Network):
    """Its norm is registered after its convolution, but runs before it."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 3, 3), nn.BatchNorm2d(3)

    def forward(self, images):
        return (self.conv(self.norm(images)),)


def gradients(network, images):
    sum(output.square().mean() for output in network(images)).backward()
    return {name: weight.grad for name, weight in network.named_parameters()}


@pytest.mark.parametrize(
    ("create", "folds"),
    [(lambda: CentreNet(SMALL_BACKBONE, 2, 1, 4, colour=True), True), (NormFirst, False)],
)
def test_the_gradients_stay_the_same(create, folds):
    torch.manual_seed(0)
    network, images = create(), torch.rand(2, 3, 64, 64)
    norms = [layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)]
    for norm in norms:
        norm.running_mean.normal_(0, 0.2), norm.running_var.uniform_(0.8, 1.5)
    network.freeze_all_norms = True
    network.start_training()
    plain = deepcopy(network)
    fold_frozen_norms(network)
    assert any("forward" in vars(norm) for norm in norms) == folds
    expected = gradients(plain, images)
    torch.testing.assert_close(gradients(network, images), expected, rtol=1e-3, atol=1e-4)
