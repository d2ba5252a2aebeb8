"""The evaluators that come with gapkit. Each imports its network only when it trains."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from gapkit.augment import jitter
from gapkit.errors import BadFile, check_between
from gapkit.features.feature_set import DEFAULT_BACKBONE
from gapkit.models import scaling
from gapkit.models.checkpoint import StoredModel, restoring
from gapkit.models.evaluator import Evaluator, Model, State
from gapkit.tasks.segmentation import MASKS

if TYPE_CHECKING:
    from gapkit.training.course import Course

SMALL_BACKBONE = "mobilenetv4_conv_small.e2400_r224_in1k"
EFFICIENTNETS = {0: "efficientnet_b0.ra_in1k", 8: "tf_efficientnet_b8.ra_in1k"}
FEW_SHOT_FACTOR = 0.4  # on the steps of `train`: longer, a model overfits the renders
MIN_TWO_STAGE_CLASSES, MIN_TWO_STAGE_SIDE_PX = 5, 24
# On so few images alone, a segmenter's encoder would lose its pretrained features.
MAX_FEW_SHOTS, FEW_SHOT_ENCODER_RATE = 8, 1 / 6


def _round_up(side: float, multiple: int = 32) -> int:
    return multiple * int(np.ceil(side / multiple))


def freeze_first_stages(mobilenet: Any, stages: int) -> None:
    """Freeze its stem and first stages, whose large feature maps are slow to train."""
    for layer in (mobilenet.conv_stem, mobilenet.bn1, *mobilenet.blocks[:stages]):
        layer.requires_grad_(False)


def _stored_detail(settings: dict[str, Any]) -> float:
    check_between("the model's detail", detail := settings.get("detail", 1), 1, scaling.MAX_ZOOM)
    return detail


class _TorchEvaluator(Evaluator):
    built_in, version = True, 8

    def _rebuild(self, state: State, classes: list[str], device: str) -> Any:
        """Return the network that `state` was saved from."""
        raise NotImplementedError

    def _from_gapkit_model(self, course: Course, backbone: str = "") -> Any:
        """Load `weights` with the course's classes, or return None if it is not a gapkit model."""
        if not (stored := self.weights and StoredModel.read(self.weights)):
            return None
        stored_backbone = stored.settings.get("backbone") or stored.settings.get("encoder") or ""
        if stored.evaluator != self.name or (self.variant and backbone != stored_backbone):
            named = f"{stored.evaluator}:{stored_backbone}".rstrip(":")
            raise BadFile(stored.path, f"it is a {named} model, not {self.label}")
        with restoring(stored.path):
            network = self._rebuild(stored.state(), stored.classes, "cpu")
        network.keep_classes(stored.sources_of(course.classes))
        getattr(network, "detector", network).freeze_all_norms = True
        if course.tile:
            network.drop_detail()
        return network

    def for_inference(self, model: Any) -> Model:
        from gapkit.models.networks.folding import folded

        return folded(model)

    def restore(self, state: State, classes: list[str], device: str) -> Model:
        return self.for_inference(self._rebuild(state, classes, device))

    def state(self, model: Any) -> State:
        return model.settings, model.arrays()


class Detector(_TorchEvaluator):
    """A CenterNet-style detector. The variant is a timm backbone."""

    steps, final_steps, batch_size, learning_rate = 1000, 4000, 6, 2e-3
    min_final_factor = FEW_SHOT_FACTOR
    # The median object's side, as the backbone sees it. Less will do with a second stage.
    target_px, two_stage_target_px = 64, 48
    crop_cells = 12

    def scale_for(self, course: Course, two_stage: bool) -> scaling.DetectorScale:
        target_px = self.two_stage_target_px if two_stage else self.target_px
        return scaling.DetectorScale.of(course, target_px, self.crop_cells)

    def _from_backbone(self, course: Course) -> Any:
        from gapkit.features.pretrained import check_known, load_pretrained
        from gapkit.models.networks.detector import CentreNet
        from gapkit.models.networks.network import check_any_size
        from gapkit.models.networks.two_stage import CropClassifier, TwoStageDetector

        check_known(backbone := self.variant or SMALL_BACKBONE)
        classes, is_default = len(course.classes), not (self.variant or self.weights)
        two_stage = is_default and classes >= MIN_TWO_STAGE_CLASSES
        scale = self.scale_for(course, two_stage)
        two_stage = two_stage and scale.typical_px >= MIN_TWO_STAGE_SIDE_PX
        zoom = scaling.STRIDE / scale.stride
        create = partial(
            CentreNet, backbone, classes, zoom, scale.typical_px, classes > 1, two_stage
        )
        if self.variant:
            check_any_size(backbone, partial(CentreNet, backbone, classes, 1, 32, False))
        pretrained = partial(create, pretrained=True)
        network = load_pretrained(backbone, self.weights, pretrained, CentreNet.pretrained_part)
        network.settings["detail"] = scale.detail
        if not is_default:
            return network
        # Training the stem takes a tenth of the time, and adds no accuracy.
        freeze_first_stages(network.backbone, stages=0)
        if not two_stage:
            return network
        classifier = partial(CropClassifier, DEFAULT_BACKBONE, classes, pretrained=True)
        return TwoStageDetector(network, load_pretrained(DEFAULT_BACKBONE, None, classifier))

    def fit(self, course: Course) -> Iterator[Model]:
        import torch

        from gapkit.models.networks.two_stage import TwoStageDetector

        torch.manual_seed(course.seed)
        network = self._from_gapkit_model(course, self.variant) or self._from_backbone(course)
        detector, classifier = network, None
        if isinstance(network, TwoStageDetector):
            detector, classifier = network.detector, network.classifier
            replace(course, detail=network.detail).fit_classifier(classifier)
        if course.renders and len(scaling.labelled_sides(course)) < scaling.ENOUGH_OBJECTS:
            detector.keep_real_features()
        side = self.crop_cells * detector.stride

        def complete(trained: Any) -> Any:
            return TwoStageDetector(trained, classifier).eval() if classifier else trained

        yield from course.fit(detector, (side, side), complete=complete)

    def _rebuild(self, state: State, classes: list[str], device: str) -> Any:
        from gapkit.features.pretrained import check_known
        from gapkit.models.networks.detector import CentreNet
        from gapkit.models.networks.two_stage import CropClassifier, TwoStageDetector

        settings, arrays = state
        check_known(settings["backbone"])
        sizes = float(settings["zoom"]), float(settings["typical_px"])
        heads = bool(settings.get("colour")), bool(settings.get("objectness"))
        network: Any = CentreNet(settings["backbone"], len(classes), *sizes, *heads)
        network.settings["detail"] = _stored_detail(settings)
        if backbone := settings.get("classifier"):
            check_known(backbone)
            network = TwoStageDetector(network, CropClassifier(backbone, len(classes)))
        return network.restored(arrays, device)


class _SmpEvaluator(_TorchEvaluator):
    """A segmentation-models-pytorch network, with the loss and augmentation of arXiv 2509.19208.

    The variant is `efficientnet-b0` to `efficientnet-b8`, or any timm encoder.
    """

    task = MASKS
    architecture: ClassVar[str]
    decoder: ClassVar[dict[str, Any]] = {}
    default_encoder, quick = "efficientnet-b0", False
    steps, final_steps, batch_size, learning_rate = 300, 3000, 4, 2e-3

    def encoder(self) -> str:
        name = (self.variant or self.default_encoder).removeprefix("tu-")
        if family := re.fullmatch(r"(?i)(?:efficientnet[-_]?)?b([0-8])", name):
            return EFFICIENTNETS.get(int(family[1]), f"tf_efficientnet_b{family[1]}.aa_in1k")
        return name

    def _network(self, encoder: str, classes: int, **options: Any) -> Any:
        import segmentation_models_pytorch as smp

        from gapkit.features.pretrained import check_known
        from gapkit.models.networks.segmenter import Segmenter

        check_known(encoder)
        build = getattr(smp, self.architecture)
        model = build(f"tu-{encoder}", classes=classes, **self.decoder, **options)
        return Segmenter(model, {"encoder": encoder}, self.quick)

    def _from_backbone(self, course: Course) -> Any:
        from gapkit.features.pretrained import load_pretrained
        from gapkit.models.networks.network import check_any_size
        from gapkit.models.networks.segmenter import QUICK_ZOOM, Segmenter

        create = partial(self._network, self.encoder(), len(course.classes))
        if self.variant:
            check_any_size(self.encoder(), partial(create, encoder_weights=None))
        pretrained = partial(create, encoder_weights=True)
        part = Segmenter.pretrained_part
        network = load_pretrained(self.encoder(), self.weights, pretrained, part)
        network.settings["detail"] = scaling.detail_for(course, QUICK_ZOOM if self.quick else 1)
        return network

    def _train(self, network: Any, course: Course) -> Iterator[Model]:
        side = min(_round_up(course.size), 320)
        return course.fit(network, (side, side), jitter.table_s1)

    def fit(self, course: Course) -> Iterator[Model]:
        import torch

        torch.manual_seed(course.seed)
        network = self._from_gapkit_model(course, self.encoder()) or self._from_backbone(course)
        yield from self._train(network, course)

    def _rebuild(self, state: State, classes: list[str], device: str) -> Any:
        network = self._network(state[0]["encoder"], len(classes), encoder_weights=None)
        network.settings["detail"] = _stored_detail(state[0])
        return network.restored(state[1], device)


class UnetPlusPlus(_SmpEvaluator):
    architecture = "UnetPlusPlus"


class Fpn(_SmpEvaluator):
    architecture = "FPN"


class Segformer(_SmpEvaluator):
    architecture = "Segformer"


class Segmenter(_SmpEvaluator):
    """A slim FPN trained on small crops, fast enough for a laptop."""

    architecture, default_encoder, quick = "FPN", "mobilenetv3_large_100.ra_in1k", True
    decoder: ClassVar = {
        "decoder_pyramid_channels": 64,
        "decoder_segmentation_channels": 32,
        "decoder_dropout": 0,
        "upsampling": 1,
    }
    steps, final_steps, learning_rate = 450, 1200, 5e-3
    min_final_factor = FEW_SHOT_FACTOR

    def _train(self, network: Any, course: Course) -> Iterator[Model]:
        is_default = not (self.variant or self.weights)
        probe = replace(course, detail=network.detail).fit_patch_probe() if is_default else None
        if probe and probe.renders_mislead and course.mixing == "balanced":
            course.progress.say("The renders are left out: their classes look unlike the real ones")
            course.pseudo_label_facts["renders_left_out"] = True
            course = replace(course, renders=())
        if not course.renders and len(course.real) <= MAX_FEW_SHOTS:
            network.burn_in_rate = FEW_SHOT_ENCODER_RATE
        side = _round_up(min(course.size, 96) * network.detail)
        return course.fit(network, (side, side), probe=probe)


class Yolo(_TorchEvaluator):
    """An ultralytics detector. The variant is a model's name, its YAML file or a weights file."""

    steps, final_steps, batch_size, learning_rate = 300, 3000, 8, 2e-3
    needs_own_process = True

    def fit(self, course: Course) -> Iterator[Model]:
        import torch

        from gapkit.models.networks import yolo

        torch.manual_seed(course.seed)
        source = str(self.weights or self.variant or "yolo11n.pt")
        network = self._from_gapkit_model(course) or yolo.Yolo.start_from(
            source, course.classes, as_published=not course.steps
        )
        side = _round_up(course.size, network.side_multiple)
        yield from course.fit(network, (side, side))

    def _rebuild(self, state: State, classes: list[str], device: str) -> Any:
        from gapkit.models.networks.yolo import Yolo

        return Yolo.of(state[0]["yaml"], classes).restored(state[1], device)

    def for_inference(self, model: Any) -> Model:
        return model
