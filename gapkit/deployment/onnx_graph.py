"""A built-in model as one ONNX graph: its traced network, between resizing and box merging.

ONNX Script translates the functions here to ONNX operators; Python never runs them. Each
restates a step of `models/`, and `export` checks that the two agree.
"""

# mypy: ignore-errors
# ruff: noqa: F821, RET504, UP037 (dimensions are named by strings, and outputs by their variables)

import json
from collections.abc import Sequence

import onnx
import onnx.inliner
import onnxscript.optimizer
import torch
from onnxscript import FLOAT, INT64, UINT8, OnnxFunction, script
from onnxscript import opset18 as op
from onnxscript.values import Opset

from gapkit import __version__
from gapkit.annotations.geometry import OVERLAP
from gapkit.deployment.predictor import Predictor
from gapkit.models.networks import detector, two_stage
from gapkit.models.networks.network import Network
from gapkit.tasks.detection import EDGE_PX, SAME_OBJECT
from gapkit.tasks.metrics import CONFIDENCE_THRESHOLD

OPSET, IR_VERSION = 18, 9  # 18 is the first whose `Resize` antialiases
TILE_STEP, EDGE = 1 - OVERLAP, float(EDGE_PX)
TRACED = Opset("gapkit.traced", 1)
TO_FLOAT, TO_INT, TO_BYTE = (int(kind.dtype) for kind in (FLOAT, INT64, UINT8))


class _Outputs(torch.nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self.network.outputs(images)


def traced(network: Network) -> onnx.ModelProto:
    """`network.outputs`, for a padded image of any size or for any number of crops."""
    if isinstance(network, two_stage.CropClassifier):
        shape, axes = (2, 3, two_stage.CROP_PX, two_stage.CROP_PX), [0]
    else:
        shape, axes = (1, 3, 7 * network.side_multiple, 11 * network.side_multiple), [2, 3]
    dynamic = [dict.fromkeys(axes, torch.export.Dim.DYNAMIC)]
    module = _Outputs(network).to(memory_format=torch.contiguous_format).eval()
    options = {"dynamo": True, "opset_version": OPSET, "verbose": False}
    return torch.onnx.export(
        module, (torch.rand(shape),), dynamic_shapes=dynamic, **options
    ).model_proto


def _as_function(name: str, model: onnx.ModelProto) -> onnx.FunctionProto:
    graph, helper = model.graph, onnx.helper
    weights = [helper.make_node("Constant", [], [t.name], value=t) for t in graph.initializer]
    for node in graph.node:
        del node.metadata_props[:]  # It holds stack traces, with the user's paths.
    ends = ([value.name for value in values] for values in (graph.input, graph.output))
    return helper.make_function(
        TRACED.domain, name, *ends, [*weights, *graph.node], model.opset_import
    )


@script(default_opset=op)
def _resized(image, long_side):
    """From (H, W, 3) uint8 to (1, 3, h, w) from 0 to 1, by Pillow's bicubic filter."""
    sides = op.Cast(op.Shape(image, end=2), to=TO_FLOAT)
    wanted = op.Cast(op.Max(op.Round(sides * (long_side / op.ReduceMax(sides))), 1.0), to=TO_INT)
    planes = op.Unsqueeze(op.Transpose(op.Cast(image, to=TO_FLOAT), perm=[2, 0, 1]), [0])
    resized = op.Resize(
        planes,
        None,
        None,
        op.Concat(op.Shape(planes, end=2), wanted, axis=0),
        mode="cubic",
        antialias=1,
        cubic_coeff_a=-0.5,
        exclude_outside=1,
    )
    return op.Round(op.Clip(resized, 0.0, 255.0)) / 255.0


@script(default_opset=op)
def _padded(images, multiple):
    spare = op.Mod(-op.Shape(images, start=2), multiple)
    return op.Pad(images, op.Concat(spare * 0, spare, axis=0), None, [2, 3])


@script(default_opset=op)
def _sides(corners):
    return corners[:, 2:] - corners[:, :2]


@script(default_opset=op)
def _areas(corners):
    return op.ReduceProd(_sides(corners), [1], keepdims=0)


@script(default_opset=op)
def _intersections(first, second):
    """(len(first), len(second)). The axes are taken in turn, as a last axis of 2 is slow."""
    left, top, right, bottom = op.Split(first, axis=1, num_outputs=4)
    lefts, tops, rights, bottoms = op.Split(op.Transpose(second), axis=0, num_outputs=4)
    widths = op.Relu(op.Min(right, rights) - op.Max(left, lefts))
    return widths * op.Relu(op.Min(bottom, bottoms) - op.Max(top, tops))


@script(default_opset=op)
def _count(flags):
    return op.ReduceSum(op.Cast(flags, to=TO_INT))


@script(default_opset=op)
def _where(corners, scores, classes, kept):
    indices = op.Reshape(op.NonZero(kept), [-1])
    return op.Gather(corners, indices), op.Gather(scores, indices), op.Gather(classes, indices)


def _suppression(
    min_score: float, max_candidates: int, max_boxes: int, nms_iou: float, voting_iou: float
) -> OnnxFunction:
    @script(default_opset=op)
    def suppressed(cell_scores, cell_corners):
        """`detector.detections`. The best box stays whatever its score, so that none is empty."""
        flat = op.Reshape(cell_scores, [-1])
        limit = op.Max(_count(flat >= CONFIDENCE_THRESHOLD), max_candidates)
        scores, indices = op.TopK(flat, op.Max(op.Min(_count(flat >= min_score), limit), 1))
        classes = indices / op.Shape(cell_corners, end=1)
        cells = op.Mod(indices, op.Shape(cell_corners, end=1))
        corners = op.Gather(cell_corners, cells)
        # Each class is moved clear of the others, so that boxes meet only those of their own.
        span = op.ReduceMax(corners) - op.ReduceMin(corners) + 1.0
        apart = corners + op.Unsqueeze(op.Cast(classes, to=TO_FLOAT), [1]) * span
        selected = op.NonMaxSuppression(
            op.Unsqueeze(apart, [0]), op.Unsqueeze(scores, [0, 1]), op.Shape(scores), nms_iou
        )
        ranked = selected[:, 2]
        confident = _count(op.Gather(scores, ranked) >= CONFIDENCE_THRESHOLD)
        kept = op.Slice(ranked, [0], op.Max(confident, max_boxes))
        shared = _intersections(op.Gather(apart, kept), apart)
        areas = _areas(apart)
        iou = shared / (op.Unsqueeze(op.Gather(areas, kept), [1]) + areas - shared)
        votes = op.Cast(iou > voting_iou, to=TO_FLOAT) * (scores * scores)
        total = op.ReduceSum(votes, [1])
        boxes = op.Where(total > 0.0, op.MatMul(votes, corners) / total, op.Gather(corners, kept))
        return boxes, op.Gather(scores, kept), op.Gather(classes, kept), op.Gather(cells, kept)

    return suppressed


def _one_stage(multiple: int, min_score: float, suppressed: OnnxFunction) -> OnnxFunction:
    @script(default_opset=op)
    def detected(images):
        cell_scores, cell_corners = TRACED.Network(_padded(images, multiple))
        corners, scores, classes, _ = suppressed(cell_scores, cell_corners)
        corners, scores, classes = _where(corners, scores, classes, scores >= min_score)
        return corners, scores, classes

    return detected


@script(default_opset=op)
def _rows_around(planes, centre, side):
    """One axis of `cv2.getRectSubPix`. The result is transposed, ready for the other axis."""
    first = centre - (side - 1.0) / 2.0
    rows = op.Cast(op.Floor(first) + op.Range(0.0, side + 1.0, 1.0), to=TO_INT)
    last = op.Shape(planes, start=1, end=2) - 1
    taken = op.Gather(planes, op.Min(op.Max(rows, 0), last), axis=1)
    upper = op.Slice(taken, [0], [-1], [1])
    lower = op.Slice(taken, [1], op.Shape(rows), [1])
    return op.Transpose(upper + (lower - upper) * (first - op.Floor(first)), perm=[0, 2, 1])


@script(default_opset=op)
def _resampling(side, wanted):
    """(wanted, side) weights: OpenCV's `INTER_AREA` to shrink, and `INTER_LINEAR` to enlarge."""
    step = side / wanted
    starts = op.Unsqueeze(op.Range(0.0, wanted, 1.0), [1]) * step
    sources = op.Range(0.0, side, 1.0)
    area = op.Relu(op.Min(starts + step, sources + 1.0) - op.Max(starts, sources)) / step
    centres = op.Clip(starts + step / 2.0 - 0.5, 0.0, side - 1.0)
    return op.Where(step > 1.0, area, op.Relu(1.0 - op.Abs(centres - sources)))


def _two_stage(multiple: int, min_score: float, suppressed: OnnxFunction) -> OnnxFunction:
    crop_px, margin, most = two_stage.CROP_PX, two_stage.MARGIN, two_stage.MAX_CLASSIFIED
    relative, weight = two_stage.MIN_RELATIVE_SCORE, 1 - two_stage.DETECTOR_WEIGHT
    per_box = two_stage.CLASSES_PER_BOX

    @script(default_opset=op)
    def crops(images, corners):
        """`two_stage.object_crop`, step by step, as the classifier notices another filter."""
        sides = op.Max(op.Round(op.ReduceMax(_sides(corners), [1], keepdims=0) * margin), 1.0)
        centres = (corners[:, :2] + corners[:, 2:]) / 2.0
        planes = op.Squeeze(images, [0]) * 255.0
        batch = op.ConstantOfShape(op.Concat([0, 3], op.Expand(crop_px, [2]), axis=0))
        for number in range(op.Size(sides)):
            side = op.Gather(sides, number)
            centre = op.Gather(centres, number)
            square = op.Round(_rows_around(_rows_around(planes, centre[1], side), centre[0], side))
            weights = _resampling(side, op.Cast(crop_px, to=TO_FLOAT))
            crop = op.Round(op.MatMul(op.MatMul(weights, square), op.Transpose(weights)))
            batch = op.Concat(batch, op.Unsqueeze(crop, [0]), axis=0)
        return batch / 255.0

    @script(default_opset=op)
    def detected(images):
        """`TwoStageDetector.predict`."""
        cell_scores, cell_corners = TRACED.Network(_padded(images, multiple))
        corners, objectness, _, cells = suppressed(op.ReduceSum(cell_scores, [0]), cell_corners)
        logits = op.Log(op.Max(op.Transpose(op.Gather(cell_scores, cells, axis=1)), 1e-12))
        threshold = op.Min(op.ReduceMax(objectness) * relative, CONFIDENCE_THRESHOLD)
        likely = op.Min(_count(objectness >= threshold), most)
        first = op.Slice(logits, [0], likely)
        second = TRACED.Classifier(crops(images, op.Slice(corners, [0], likely)))
        rest = op.Slice(logits, likely, op.Shape(logits, end=1))
        logits = op.Concat(first + (second - first) * weight, rest, axis=0)
        count = op.Min(op.Shape(logits, start=1), per_box)
        shares, classes = op.TopK(op.Softmax(logits), count)
        rows = op.Range(0, op.Size(shares), 1) / count
        objectness = op.Gather(objectness, rows)
        corners, scores, classes = _where(
            op.Gather(corners, rows),
            op.Reshape(shares, [-1]) * op.Min(objectness, 1.0),
            op.Reshape(classes, [-1]),
            objectness >= min_score,
        )
        return corners, scores, classes

    return detected


@script(default_opset=op)
def _far_corner(sides):
    """From a height and a width to (right, bottom, right, bottom)."""
    return op.Cast(op.Gather(sides, [1, 0, 1, 0]), to=TO_FLOAT)


def _boxes(long_side: float, detected: OnnxFunction) -> OnnxFunction:
    @script(default_opset=op)
    def boxes(image):
        images = _resized(image, long_side)
        corners, scores, classes = detected(images)
        frame = _far_corner(op.Shape(image, end=2))
        corners = op.Min(op.Relu(corners * frame / _far_corner(op.Shape(images, start=2))), frame)
        corners, scores, classes = _where(corners, scores, classes, _areas(corners) > 0.0)
        return corners, scores, classes

    return boxes


def _mask(long_side: float, multiple: int) -> OnnxFunction:
    @script(default_opset=op)
    def mask(image):
        images = _resized(image, long_side)
        padded = TRACED.Network(_padded(images, multiple))
        scores = op.Slice(padded, [0, 0], op.Shape(images, start=2), [2, 3])
        shape = op.Concat(op.Shape(scores, end=2), op.Shape(image, end=2), axis=0)
        enlarged = op.Squeeze(op.Resize(scores, None, None, shape, mode="linear"), [0])
        return op.ArgMax(enlarged, axis=0, keepdims=0)

    return mask


@script(default_opset=op)
def _tile_starts(whole, side):
    """`geometry.windows` along one axis."""
    slack = op.Cast(op.Max(whole - side, 0), to=TO_FLOAT)
    steps = op.Ceil(slack / (op.Cast(side, to=TO_FLOAT) * TILE_STEP))
    numbers = op.Range(0.0, steps + 1.0, 1.0)
    return op.Cast(op.Round(numbers * slack / op.Max(steps, 1.0)), to=TO_INT)


@script(default_opset=op)
def _tile(image, tops, lefts, number, side):
    top = op.Gather(tops, number / op.Shape(lefts))
    start = op.Concat(top, op.Gather(lefts, op.Mod(number, op.Shape(lefts))), axis=0)
    return op.Slice(image, start, start + side, [0, 1]), start


@script(default_opset=op)
def _merged(corners, scores, classes, tiles, ranks):
    """`detection._merged`: in order of rank, a box removes its duplicates from other tiles."""
    _, order = op.TopK(ranks, op.Shape(ranks))
    corners = op.Gather(corners, order)
    classes = op.Gather(classes, order)
    tiles = op.Gather(tiles, order)
    areas = _areas(corners)
    places = op.Range(0, op.Size(order), 1)
    kept = places >= 0
    for place in range(op.Size(order)):
        shared = op.Squeeze(
            _intersections(op.Gather(corners, op.Unsqueeze(place, [0])), corners), [0]
        )
        is_same = shared > op.Min(areas, op.Gather(areas, place)) * SAME_OBJECT
        is_rival = op.And(classes == op.Gather(classes, place), tiles != op.Gather(tiles, place))
        loses = op.And(op.And(is_same, is_rival), op.And(places > place, op.Gather(kept, place)))
        kept = op.And(kept, op.Not(loses))
    corners, scores, classes = _where(corners, op.Gather(scores, order), classes, kept)
    return corners, scores, classes


def _tiled_boxes(side: int, boxes: OnnxFunction) -> OnnxFunction:
    @script(default_opset=op)
    def tiled(image):
        sides = op.Shape(image, end=2)
        tops = _tile_starts(sides[0], side)
        lefts = _tile_starts(sides[1], side)
        frame = _far_corner(sides) * [0.0, 0.0, 1.0, 1.0]
        rows = op.ConstantOfShape([0, 8])
        for number in range(op.Size(tops) * op.Size(lefts)):
            tile, start = _tile(image, tops, lefts, number, side)
            corners, scores, classes = boxes(tile)
            corners = corners + _far_corner(start)
            window = _far_corner(start) + _far_corner(op.Shape(tile, end=2)) * [0.0, 0.0, 1.0, 1.0]
            at_edge = op.And((corners - window) * [1.0, 1.0, -1.0, -1.0] < EDGE, window != frame)
            is_cut = op.ReduceMax(op.Cast(at_edge, to=TO_FLOAT), [1])
            scores = op.Unsqueeze(scores, [1])
            own = op.Concat(
                corners,
                scores,
                op.Cast(op.Unsqueeze(classes, [1]), to=TO_FLOAT),
                op.Expand(op.Cast(number, to=TO_FLOAT), op.Shape(scores)),
                scores * (1.0 - is_cut / 2.0),
                axis=1,
            )
            rows = op.Concat(rows, own, axis=0)
        corners, scores, classes = _merged(
            rows[:, :4], rows[:, 4], rows[:, 5], rows[:, 6], rows[:, 7]
        )
        return corners, scores, op.Cast(classes, to=TO_INT)

    return tiled


@script(default_opset=op)
def _owned(starts, whole, side):
    """For each pixel along an axis, its place in the joined tiles: in the one it is deepest in."""
    pixels = op.Range(0, whole, 1)
    inside = pixels - op.Unsqueeze(starts, [1])
    extent = op.Min(whole, side)
    owners = op.ArgMax(op.Cast(op.Min(inside, extent - 1 - inside), to=TO_FLOAT), keepdims=0)
    return owners * extent + pixels - op.Gather(starts, owners)


def _tiled_mask(side: int, mask: OnnxFunction) -> OnnxFunction:
    @script(default_opset=op)
    def tiled(image):
        sides = op.Shape(image, end=2)
        tops = _tile_starts(sides[0], side)
        lefts = _tile_starts(sides[1], side)
        extent = op.Min(sides, side)
        flat = op.Cast(op.ConstantOfShape([0]), to=TO_BYTE)
        for number in range(op.Size(tops) * op.Size(lefts)):
            tile, _ = _tile(image, tops, lefts, number, side)
            flat = op.Concat(flat, op.Cast(op.Reshape(mask(tile), [-1]), to=TO_BYTE), axis=0)
        grid = op.Concat(op.Shape(tops), op.Shape(lefts), axis=0)
        tiles = op.Reshape(flat, op.Concat(grid, extent, axis=0))
        joined = op.Reshape(op.Transpose(tiles, perm=[0, 2, 1, 3]), grid * extent)
        rows = op.Gather(joined, _owned(tops, sides[0], side))
        return op.Cast(op.Gather(rows, _owned(lefts, sides[1], side), axis=1), to=TO_INT)

    return tiled


def _detection_graph(boxes_of: OnnxFunction, numbers: Sequence[int]) -> OnnxFunction:
    @script(default_opset=op)
    def detect(image: UINT8["height", "width", 3]) -> tuple[FLOAT["n", 4], FLOAT["n"], INT64["n"]]:
        corners, confidences, indices = boxes_of(image)
        scores, order = op.TopK(confidences, op.Shape(confidences))
        boxes = op.Gather(corners, order)
        classes = op.Gather(op.Constant(value_ints=numbers), op.Gather(indices, order))
        return boxes, scores, classes

    return detect


def _segmentation_graph(mask_of: OnnxFunction, numbers: Sequence[int]) -> OnnxFunction:
    @script(default_opset=op)
    def segment(image: UINT8["height", "width", 3]) -> UINT8["height", "width"]:
        mask = op.Gather(op.Cast(op.Constant(value_ints=numbers), to=TO_BYTE), mask_of(image))
        return mask

    return segment


def _detector(network: Network) -> OnnxFunction:
    if isinstance(network, detector.CentreNet | two_stage.TwoStageDetector):
        limits = detector.MAX_CANDIDATES, detector.MAX_BOXES, detector.NMS_IOU, detector.VOTING_IOU
        stages = _one_stage if isinstance(network, detector.CentreNet) else _two_stage
        multiple, min_score = (
            getattr(network, "detector", network).side_multiple,
            detector.MIN_SCORE,
        )
        return stages(multiple, min_score, _suppression(min_score, *limits))
    from gapkit.models.networks import yolo

    # No IoU exceeds 2, which turns voting off, and the NMS of a model that needs none.
    limits = (
        yolo.MAX_CANDIDATES,
        yolo.MAX_BOXES,
        1.0 if network.model.end2end else yolo.NMS_IOU,
        2.0,
    )
    return _one_stage(network.side_multiple, yolo.MIN_SCORE, _suppression(yolo.MIN_SCORE, *limits))


def parts_of(network: Network) -> dict[str, Network]:
    """The networks to trace, by the name under which the graph calls each."""
    if isinstance(network, two_stage.TwoStageDetector):
        return {"Network": network.detector, "Classifier": network.classifier}
    return {"Network": network}


def whole_graph(model: Predictor, parts: dict[str, onnx.ModelProto]) -> onnx.ModelProto:
    inference, numbers = model.inference, [c.index or 0 for c in model.loaded.numbering[0]]
    network, size = model.loaded.model, inference.size
    long_side = float(inference.long_side((size, size)) or size)
    if model.task == "masks":
        mask = _mask(long_side, network.side_multiple)
        main = _segmentation_graph(_tiled_mask(size, mask) if inference.tile else mask, numbers)
    else:
        boxes = _boxes(long_side, _detector(network))
        main = _detection_graph(_tiled_boxes(size, boxes) if inference.tile else boxes, numbers)
    graph = main.to_model_proto(
        ir_version=IR_VERSION, producer_name="gapkit", producer_version=__version__
    )
    graph.functions.extend(_as_function(name, part) for name, part in parts.items())
    graph = onnx.inliner.inline_local_functions(graph)
    del graph.opset_import[:]
    graph.opset_import.append(onnx.helper.make_opsetid("", OPSET))
    # ONNX Runtime warns of constants that it cannot fold inside a loop.
    onnxscript.optimizer.fold_constants(graph, onnx_shape_inference=True)
    onnxscript.optimizer.remove_unused_nodes(graph)
    onnx.helper.set_model_props(graph, {"task": model.task, "classes": json.dumps(model.classes)})
    return graph
