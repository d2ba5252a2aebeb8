"""Every label format. A new one is a module, and a line here."""

from gapkit.formats.labels import (
    blenderproc,
    coco,
    cvat,
    helios,
    label_studio,
    labelme,
    masks,
    replicator,
    solo,
    voc,
    yolo,
)
from gapkit.formats.labels.base import AnnotationReader, AnnotationWriter

# Each claims its files before the next looks, so those with the most telling names come first.
READERS: list[type[AnnotationReader]] = [
    helios.HeliosBoxes,
    helios.HeliosMasks,
    replicator.ReplicatorBoxes,
    replicator.ReplicatorMasks,
    solo.SoloObjects,
    solo.SoloMasks,
    blenderproc.BlenderProcObjects,
    blenderproc.BlenderProcMasks,
    labelme.LabelMeReader,
    label_studio.LabelStudioReader,
    coco.CocoReader,
    voc.VocReader,
    cvat.CvatReader,
    masks.MaskReader,
    yolo.YoloReader,
]
WRITERS: dict[str, type[AnnotationWriter]] = {
    "yolo": yolo.YoloWriter,
    "coco": coco.CocoWriter,
    "voc": voc.VocWriter,
    "masks": masks.MaskWriter,
}
