"""Running a network's backbone in ONNX Runtime, which is faster on a CPU without bfloat16.

torch's exporter takes 20 s, so the graph is built here, from the few layers that MobileNets have.
"""

from collections.abc import Callable
from copy import deepcopy
from functools import cache
from importlib.util import find_spec
from operator import add, mul
from typing import Any

import torch
from torch import Tensor, fx, nn

from gapkit.models.networks.network import Network
from gapkit.runs.devices import fastest_precision

OPERATORS: dict[Any, str] = {add: "Add", mul: "Mul", nn.Identity: "Identity", nn.ReLU: "Relu"}
OPERATORS |= {nn.Hardswish: "HardSwish"}
OPSET, IR_VERSION = 18, 9


def _operator(node: fx.Node, layer: nn.Module | None) -> tuple[str, dict[str, Any]]:
    """A node's ONNX operator and its attributes. It raises `KeyError` for an unknown one."""
    if type(layer) is nn.Conv2d and layer.padding_mode == "zeros":
        sizes = {"strides": layer.stride, "pads": 2 * layer.padding, "dilations": layer.dilation}
        return "Conv", sizes | {"group": layer.groups}
    if type(layer) is nn.Hardsigmoid:
        return "HardSigmoid", {"alpha": 1 / 6}
    if node.target == "mean" and node.args[1:] == ((2, 3),) and node.kwargs == {"keepdim": True}:
        return "GlobalAveragePool", {}
    has_constants = node.kwargs or not all(isinstance(value, fx.Node) for value in node.args)
    return OPERATORS[None if has_constants else type(layer) if layer else node.target], {}


def _graph(backbone: nn.Module) -> bytes:
    from onnx import TensorProto, helper, numpy_helper

    def declared(node: fx.Node) -> Any:
        return helper.make_tensor_value_info(node.name, TensorProto.FLOAT, [None] * 4)

    first, *middle, last = fx.symbolic_trace(backbone).graph.nodes
    nodes, weights = [], []
    for node in middle:
        layer = backbone.get_submodule(node.target) if node.op == "call_module" else None
        own = [
            numpy_helper.from_array(values.detach().numpy(), f"{node.name}.{name}")
            for name, values in (layer.named_parameters() if layer else ())
        ]
        inputs = [value.name for value in [*node.args, *own] if hasattr(value, "name")]
        operator, attributes = _operator(node, layer)
        nodes.append(helper.make_node(operator, inputs, [node.name], **attributes))
        weights += own
    graph = helper.make_graph(nodes, "", [declared(first)], [*map(declared, last.args[0])], weights)
    versions: Any = {"opset_imports": [helper.make_opsetid("", OPSET)], "ir_version": IR_VERSION}
    return helper.make_model(graph, **versions).SerializeToString()


def _forward_of(graph: bytes) -> Callable[[Tensor], list[Tensor]]:
    import onnxruntime

    @cache
    def session(threads: int) -> Any:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        # Its idle threads would otherwise keep the cores from torch's.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])

    def forward(images: Tensor) -> list[Tensor]:
        runner = session(torch.get_num_threads())
        levels = runner.run(None, {runner.get_inputs()[0].name: images.contiguous().numpy()})
        return [torch.from_numpy(level) for level in levels]

    return forward


def with_onnx_runtime(network: Network) -> Network:
    """Return a faster copy of a folded network, or the network itself where none would be."""
    is_float32 = network.device.type == "cpu" and fastest_precision(network.device) == "float32"
    if not (is_float32 and find_spec("onnx") and find_spec("onnxruntime")):
        return network
    faster = deepcopy(network)
    for backbone in faster.modules():
        if type(backbone).__name__ == "MobileNetV3Features":
            try:
                backbone.forward = _forward_of(_graph(backbone))
            except KeyError:
                return network
            getattr(faster, "detector", faster).channels_last = False
            return faster
    return network
