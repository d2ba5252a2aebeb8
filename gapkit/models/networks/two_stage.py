"""A detector whose boxes are classified again, by a linear probe on a frozen vision transformer.

With many classes there are few labels of each, too few for a small network to tell them apart.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import batched
from typing import Any

import cv2
import numpy as np
import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from gapkit.annotations.boxes import Boxes
from gapkit.models.networks.detector import CentreNet, detections
from gapkit.models.networks.network import Network, with_outputs
from gapkit.tasks.metrics import CONFIDENCE_THRESHOLD

CROP_PX, MARGIN = 112, 1.2  # the side of a crop, and the region it shows over the box's long side
CROPS_PER_BATCH = 16
WEIGHT_DECAY, ITERATIONS = 0.01, 100
DETECTOR_WEIGHT = 0.3  # in the geometric mean of the two stages' class probabilities
# Boxes past this number, or under this fraction of the best one's score, are not classified again.
MAX_CLASSIFIED, MIN_RELATIVE_SCORE = 128, 0.3
MAX_CLASSIFIED_BY_TEACHER = 16  # as it labels hundreds of images, which may be crowded
CLASSES_PER_BOX = 8


def object_crop(picture: np.ndarray, centre: np.ndarray, long_side: float) -> np.ndarray:
    """Return the square around an object, at the classifier's size."""
    side = max(round(long_side * MARGIN), 1)
    square = cv2.getRectSubPix(picture, (side, side), tuple(centre.tolist()))
    method = cv2.INTER_AREA if side > CROP_PX else cv2.INTER_LINEAR
    return cv2.resize(square, (CROP_PX, CROP_PX), interpolation=method)


class CropClassifier(Network):
    def __init__(self, backbone: str, classes: int, **options: Any) -> None:
        super().__init__()
        self.settings = {"classifier": backbone}
        model: Any = timm.create_model(backbone, img_size=CROP_PX, num_classes=0, **options)
        self.backbone = model
        self.normalise_as(model.pretrained_cfg)
        self.probe = nn.Conv2d(2 * model.num_features, classes, 1)
        for weights in self.probe.parameters():
            nn.init.zeros_(weights)

    def keep_classes(self, sources: Sequence[int | None]) -> None:
        self.probe = with_outputs(self.probe, sources)

    def embed(self, images: Tensor) -> Tensor:
        """Return each crop's class token, joined to the mean of its patch tokens."""
        tokens = self.backbone.forward_features(self.normalised(images))
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1).float()

    @torch.no_grad()
    def features(self, crops: Sequence[np.ndarray]) -> Tensor:
        with self.autocast():
            return torch.cat([self.embed(self.images(b)) for b in batched(crops, CROPS_PER_BATCH)])

    def outputs(self, images: Tensor) -> tuple[Tensor]:
        return (self(self.embed(images)),)

    def forward(self, features: Tensor) -> Tensor:
        return self.probe(features[..., None, None]).flatten(1)

    def fit(self, crops: Sequence[np.ndarray], classes: np.ndarray, weights: np.ndarray) -> None:
        """Fit a logistic regression, regularised towards the probe as it is."""
        features = self.features(crops)
        start, features = self(features).detach().cpu(), features.cpu()
        mean, scale = features.mean(0), features.std(0, correction=0).mean().clamp_min(1e-3)
        inputs = functional.pad((features - mean) / scale, (0, 1), value=1)
        targets, shares = torch.tensor(classes), torch.tensor(weights / weights.sum()).float()
        change = torch.zeros(start.shape[1], inputs.shape[1], requires_grad=True)
        optimiser = torch.optim.LBFGS([change], max_iter=ITERATIONS, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimiser.zero_grad()
            errors = functional.cross_entropy(start + inputs @ change.T, targets, reduction="none")
            (total := errors @ shares + WEIGHT_DECAY * change.square().sum()).backward()
            return total

        optimiser.step(loss)
        with torch.no_grad():
            assert self.probe.bias is not None
            slopes = change[:, :-1] / scale
            self.probe.weight += slopes[..., None, None].to(self.device)
            self.probe.bias += (change[:, -1] - slopes @ mean).to(self.device)


class TwoStageDetector(Network):
    def __init__(self, detector: CentreNet, classifier: CropClassifier) -> None:
        super().__init__()
        self.detector, self.classifier = detector, classifier

    @property
    def settings(self) -> dict[str, Any]:  # type: ignore[override]
        return self.detector.settings | self.classifier.settings

    def drop_detail(self) -> None:
        self.detector.drop_detail()

    def keep_classes(self, sources: Sequence[int | None]) -> None:
        self.detector.keep_classes(sources)
        self.classifier.keep_classes(sources)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self.detector(images)

    def _objects(
        self, picture: np.ndarray, scales: Sequence[float], max_classified: int
    ) -> tuple[Boxes, Tensor]:
        """Detect objects of any class, and return them with their class logits."""
        scores, corners = self.detector.cell_predictions(picture, scales)
        objects, cells = detections(scores.sum(0, keepdim=True), corners)
        logits = scores[:, cells].T.clamp_min(1e-12).log()
        if not len(objects):
            return objects, logits
        # Boxes come in descending order of score.
        threshold = min(MIN_RELATIVE_SCORE * objects.scores[0], CONFIDENCE_THRESHOLD)
        likely = objects[objects.scores >= threshold][:max_classified]
        pairs = zip(likely.centres, likely.sides.max(1), strict=True)
        features = self.classifier.features([object_crop(picture, *pair) for pair in pairs])
        logits[: len(likely)].lerp_(self.classifier(features).cpu(), 1 - DETECTOR_WEIGHT)
        return objects, logits

    @torch.inference_mode()
    def predict(self, picture: np.ndarray) -> Boxes:
        """Share each object's score among its likeliest classes."""
        objects, logits = self._objects(picture, (1,), MAX_CLASSIFIED)
        shares, classes = logits.softmax(1).topk(min(CLASSES_PER_BOX, logits.shape[1]))
        return Boxes.of(
            objects.corners.repeat(classes.shape[1], 0),
            classes.numpy(),
            (shares.numpy() * objects.scores.clip(max=1)[:, None]).ravel(),
        )

    @torch.inference_mode()
    def predict_as_teacher(self, picture: np.ndarray, scales: Sequence[float]) -> Boxes:
        """Give the likeliest class the whole score, so that a doubtful class loses no object."""
        objects, logits = self._objects(picture, scales, MAX_CLASSIFIED_BY_TEACHER)
        return replace(objects, classes=logits.argmax(1).numpy())
