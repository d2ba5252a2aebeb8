import copy

import numpy as np
import pytest
import torch

import gapkit
from gapkit import Frame, GapkitError
from gapkit.models.networks.network import Network
from gapkit.runs.devices import split_on_out_of_memory


def with_memory_for(max_batch, function):
    def run(batch, *rest):
        if len(batch) > max_batch:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return function(batch, *rest)

    return run


def test_a_batch_that_does_not_fit_goes_in_parts():
    batch = np.arange(11)
    assert (
        split_on_out_of_memory(with_memory_for(2, torch.from_numpy), batch).tolist()
        == batch.tolist()
    )
    with pytest.raises(GapkitError, match="out of device memory"):
        split_on_out_of_memory(with_memory_for(0, torch.from_numpy), batch)


def test_a_training_that_does_not_fit_takes_the_same_steps_in_parts():
    class Course(gapkit.Course):
        def batches(self, *_):
            pictures = np.random.default_rng(0).integers(256, size=(3, 5, 4, 4, 3), dtype=np.uint8)
            return [[Frame(picture, None) for picture in batch] for batch in pictures]

    course = Course([], [], [], None, 4, steps=3, batch_size=5, learning_rate=0.1)

    def trained(max_batch):
        network = copy.deepcopy(start)
        network.loss = with_memory_for(
            max_batch, lambda images, _: network.layer(images).square().mean()
        )
        return next(course.fit(network, None)).layer.weight.detach()

    start = Network()
    start.settings = {}
    start.layer = torch.nn.Conv2d(3, 1, 1)
    assert trained(2).allclose(trained(5), atol=1e-4)
    assert not trained(2).allclose(start.layer.weight)
