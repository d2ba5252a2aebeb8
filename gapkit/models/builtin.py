"""The evaluators that come with gapkit. Each imports its network only when it trains."""

import re
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from gapkit.augment import jitter
from gapkit.datasets.frames import load_frame
from gapkit.datasets.sampling import spaced
from gapkit.errors import BadFile
from gapkit.models.checkpoint import StoredModel, restoring
from gapkit.models.evaluator import Evaluator, Model, State
from gapkit.tasks.segmentation import MASKS

if TYPE_CHECKING:
    from gapkit.training.course import Course

SMALL_BACKBONE = "mobilenetv4_conv_small.e2400_r224_in1k"
EFFICIENTNETS = {0: "efficientnet_b0.ra_in1k", 8: "tf_efficientnet_b8.ra_in1k"}
OBJECT_SIZE_IMAGES = 32  # from which the detector estimates object sizes


def _round_up(side: float, multiple: int = 32) -> int:
    return multiple * int(np.ceil(side / multiple))


class _TorchEvaluator(Evaluator):
    def _rebuild(self, state: State, classes: list[str], device: str) -> Any:
        """Return the network that `state` was saved from."""
        raise NotImplementedError

    def _from_gapkit_model(self, course: "Course", backbone: str = "") -> Any:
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
        network.freeze_all_norms = True
        return network

    def restore(self, state: State, classes: list[str], device: str) -> Model:
        from gapkit.models.networks.folding import folded

        return folded(self._rebuild(state, classes, device))

    def state(self, model: Any) -> State:
        return model.settings, model.arrays()


class Detector(_TorchEvaluator):
    """A CenterNet-style detector. The variant is a timm backbone."""

    steps, final_steps, batch_size, learning_rate = 300, 2400, 4, 2e-3
    crop_px = 192  # after zooming

    def _from_backbone(self, course: "Course") -> Any:
        from gapkit.features.pretrained import check_known, load_pretrained
        from gapkit.models.networks.detector import CentreNet
        from gapkit.models.networks.network import check_any_size

        check_known(backbone := self.variant or SMALL_BACKBONE)
        typical, large = self._object_sides(course)
        zoom = 2.0
        while large * zoom > self.crop_px:
            zoom /= 2
        create = partial(CentreNet, backbone, len(course.classes), zoom, typical)
        if self.variant:
            check_any_size(backbone, create)
        pretrained = partial(create, pretrained=True)
        return load_pretrained(backbone, self.weights, pretrained, CentreNet.pretrained_part)

    def fit(self, course: "Course") -> Iterator[Model]:
        import torch

        torch.manual_seed(course.seed)
        network = self._from_gapkit_model(course, self.variant) or self._from_backbone(course)
        if not course.real and not course.pseudo_labelled:
            # Renders alone would make the backbone forget its features of real images.
            network.freeze_backbone_norms, network.pretrained_rate = True, 0.1
        side = round(self.crop_px / network.zoom)
        yield from course.fit(network, (side, side))

    @staticmethod
    def _object_sides(course: "Course") -> tuple[float, float]:
        """Return the median and 90th percentile object side in pixels, preferring real labels."""
        examples = spaced(course.real_examples(), OBJECT_SIZE_IMAGES)
        frames = [load_frame(example, course.size) for example in examples]
        if not any(len(frame.boxes) for frame in frames):
            numbers = spaced(range(len(course.compositor().renders)), OBJECT_SIZE_IMAGES // 2)
            frames = [course.render(number, f"size/{number}") for number in numbers]
        sides = np.concatenate([[], *(np.sqrt(frame.boxes.sides.prod(1)) for frame in frames)])
        typical, large = np.percentile(sides if len(sides) else 32, [50, 90]).tolist()
        return typical, large

    def _rebuild(self, state: State, classes: list[str], device: str) -> Any:
        from gapkit.features.pretrained import check_known
        from gapkit.models.networks.detector import CentreNet

        settings, arrays = state
        check_known(settings["backbone"])
        sizes = float(settings["zoom"]), float(settings["typical_px"])
        network = CentreNet(settings["backbone"], len(classes), *sizes)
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

    def _crop(self, course: "Course") -> tuple[int, jitter.Jitter]:
        return min(_round_up(course.size), 320), jitter.table_s1

    def _network(self, encoder: str, classes: int, **options: Any) -> Any:
        import segmentation_models_pytorch as smp

        from gapkit.features.pretrained import check_known
        from gapkit.models.networks.segmenter import Segmenter

        check_known(encoder)
        build = getattr(smp, self.architecture)
        model = build(f"tu-{encoder}", classes=classes, **self.decoder, **options)
        return Segmenter(model, {"encoder": encoder}, self.quick)

    def _from_backbone(self, course: "Course") -> Any:
        from gapkit.features.pretrained import load_pretrained
        from gapkit.models.networks.network import check_any_size
        from gapkit.models.networks.segmenter import Segmenter

        create = partial(self._network, self.encoder(), len(course.classes))
        if self.variant:
            check_any_size(self.encoder(), partial(create, encoder_weights=None))
        pretrained = partial(create, encoder_weights=True)
        return load_pretrained(self.encoder(), self.weights, pretrained, Segmenter.pretrained_part)

    def fit(self, course: "Course") -> Iterator[Model]:
        import torch

        torch.manual_seed(course.seed)
        network = self._from_gapkit_model(course, self.encoder()) or self._from_backbone(course)
        side, augment = self._crop(course)
        yield from course.fit(network, (side, side), augment)

    def _rebuild(self, state: State, classes: list[str], device: str) -> Any:
        network = self._network(state[0]["encoder"], len(classes), encoder_weights=None)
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
    steps, final_steps, learning_rate = 200, 900, 5e-3

    def _crop(self, course: "Course") -> tuple[int, jitter.Jitter]:
        return min(_round_up(course.size), 96), jitter.standard


class Yolo(_TorchEvaluator):
    """An ultralytics detector. The variant is a model's name, its YAML file or a weights file."""

    steps, final_steps, batch_size, learning_rate = 300, 3000, 8, 2e-3
    needs_own_process = True

    def fit(self, course: "Course") -> Iterator[Model]:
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

    def restore(self, state: State, classes: list[str], device: str) -> Model:
        return self._rebuild(state, classes, device)
