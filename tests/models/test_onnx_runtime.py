import numpy as np
import pytest
import torch
from helpers import texture

from gapkit.models.builtin import SMALL_BACKBONE, Segmenter
from gapkit.models.networks.detector import CentreNet
from gapkit.models.networks.folding import folded
from gapkit.models.networks.onnx_runtime import with_onnx_runtime

pytest.importorskip("onnxruntime")
NETWORKS = {
    "detector": lambda: CentreNet(SMALL_BACKBONE, 2, 2, 20, colour=True, pretrained=True),
    "objectness": lambda: CentreNet(SMALL_BACKBONE, 5, 1, 20, True, True, pretrained=True),
    "segmenter": lambda: Segmenter()._network(Segmenter().encoder(), 2, encoder_weights=True),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_the_default_networks_give_what_torch_gives(name, monkeypatch):
    monkeypatch.setenv("GAPKIT_PRECISION", "float32")
    network = folded(NETWORKS[name]().to_device("cpu"))
    faster = with_onnx_runtime(network)
    assert faster is not network
    for picture in (texture(64, 96), texture(150, 70)):
        with torch.inference_mode():
            outputs = [each.outputs(each.images([picture], 32)) for each in (faster, network)]
        for ours, theirs in zip(*outputs, strict=True):
            assert np.allclose(ours, theirs, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("backbone", ["resnet10t", "lcnet_035"])
def test_a_network_that_it_cannot_convert_stays_as_it_is(backbone, monkeypatch):
    monkeypatch.setenv("GAPKIT_PRECISION", "float32")
    with_batch_norms = CentreNet(backbone, 1, 1, 20, colour=False).eval()
    assert with_onnx_runtime(with_batch_norms) is with_batch_norms
