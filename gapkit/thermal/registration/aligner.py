"""Aligning one thermal frame: by its own structure, by its neighbours', or as the paper does."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gapkit.errors import BadFile
from gapkit.formats.images.encoding import jpeg_bytes
from gapkit.formats.labels.base import check_frame
from gapkit.formats.labels.masks import mask_png
from gapkit.runs.files import atomic_write
from gapkit.thermal.io.masks import Masks
from gapkit.thermal.registration import overlays, pairs, rig, template
from gapkit.thermal.registration.clock_offset import Finding
from gapkit.thermal.registration.pairs import FINE_PX, SURE, Match
from gapkit.thermal.registration.refine import Refinement
from gapkit.thermal.registration.streams import Streams, read_photograph
from gapkit.thermal.registration.structure import Pyramid
from gapkit.thermal.registration.warp import Warp

Record = dict[str, Any]  # what is known of a thermal frame, in a form that JSON holds

MATCHED, BORROWED, REJECTED = "matched", "borrowed", "rejected"
# In standard deviations. A known place needs less than the best of a search.
CONFIRMED, LEAST_IN_POOL, SHORT_OF_POOL = 6.5, 2, 2.5
OVERLAY_QUALITY = 85


@dataclass(frozen=True)
class WarpPrior:
    """What a weak frame is offered by those around it."""

    photograph: int
    warp: Warp
    sizes: list[list[int]]  # of the frames that it holds for
    error_px: float
    details: Sequence[Sequence[float]]  # of frames that were good enough
    pooled: float | None = None  # the significance of a typical frame in the pool


def _confidence(significance: float, accepted: bool) -> float:
    """A half at the threshold, and never more for a rejected frame."""
    share = 1 - 1 / (1 + (max(significance, 0) / SURE) ** 2)
    return round(max(share, 0.5) if accepted else min(share, 0.49), 3)


@dataclass(frozen=True)
class Aligner:
    streams: Streams
    scales: Sequence[float]
    masks: Masks | None
    translated: Mapping[int, Path] | None  # for the paper's method
    stage: Path

    def _correlated(self, thermal: Pyramid, candidates: dict[int, Pyramid]) -> Match:
        """Correlation cannot tell when it is wrong, so the shared structure is its judge."""
        assert self.translated is not None
        fakes = [
            Pyramid(read_photograph(self.translated[place]), rgb.size)
            for place, rgb in candidates.items()
        ]
        number, warp = template.correlate(thermal, fakes, self.scales)
        rgb = list(candidates.values())[number]
        judged = pairs.finish(pairs.begin([(rgb, thermal)], warp))
        near = judged.warp.distance(warp, rgb.size, thermal.size) < rig.ALIKE_PX
        return Match(number, warp, judged.significance * near)

    def _carry(self, place: int, rgb: Pyramid, thermal: Pyramid, warp: Warp) -> np.ndarray:
        assert self.masks
        if not (mask := self.masks.files.get(sample := self.streams.rgb[place])):
            raise BadFile(sample.path, self.masks.missing.get(sample, "it has no mask"))
        check_frame(rgb.size, self.masks.sizes[sample], mask.raster.path)
        return overlays.carried(mask, warp, rgb.size, thermal.size)

    def _written(self, frame: int, record: Record, rgb: Pyramid, thermal: Pyramid) -> Record:
        name, warp, mask = self.streams.thermal[frame].name, Warp.from_dict(record), None
        classes, accepted = self.masks.classes if self.masks else {}, record["status"] != REJECTED
        if self.masks and accepted:
            try:
                mask = self._carry(record["photograph"], rgb, thermal, warp)
                record["mask"] = f"masks/{name}.png"
                atomic_write(self.stage / record["mask"], mask_png(mask, classes))
            except BadFile as error:
                record["note"] = str(error)
        record["overlay"] = f"{'overlays' if accepted else 'rejected'}/{name}.jpg"
        picture = overlays.overlay(rgb, thermal, warp, mask, classes)
        atomic_write(self.stage / record["overlay"], jpeg_bytes(picture, OVERLAY_QUALITY))
        return record

    def alone(self, frame: int, finding: Finding) -> Record:
        """A matched frame's files are written. The others wait for their neighbours."""
        places = self.streams.candidates(frame, finding.offset_at(frame))
        read = {place: self.streams.read_rgb(place) for place in places}
        bad = {place: str(one) for place, one in read.items() if isinstance(one, BadFile)}
        record: Record = {"unreadable": list(bad.values())}
        try:
            thermal = self.streams.frame(frame)
            places = [n for n in places if self.translated is None or n in self.translated]
            if not (candidates := self.streams.readable(places)):
                return record | {"unmatched": True}
            if self.translated is None:
                match = pairs.match(thermal, list(candidates.values()), self.scales, finding.pose)
            else:
                match = self._correlated(thermal, candidates)
        except BadFile as error:
            return {"unreadable": [*bad.values(), str(error)]}
        rgb = candidates[place := list(candidates)[match.candidate]]
        doubt = "two places fit equally well" if match.ambiguous else "no RGB frame fits it"
        record |= match.warp.to_dict() | {
            "photograph": place,
            "status": MATCHED if match.sure else REJECTED,
            "confidence": _confidence(match.significance, match.sure),
            "note": "" if match.sure else f"it could not be aligned: {doubt}",
            "sizes": [rgb.size, thermal.size],
            "detail": [*rgb.detail(), *thermal.detail()],
        }
        return self._written(frame, record, rgb, thermal) if match.sure else record

    def _takes(self, loan: WarpPrior, rgb: Pyramid, thermal: Pyramid) -> bool:
        """Two frames with plenty to see and nothing in common are of different scenes."""
        if [[*rgb.size], [*thermal.size]] != loan.sizes:
            return False
        if rig.featureless([*rgb.detail(), *thermal.detail()], loan.details):
            return True
        if loan.pooled:
            own = Refinement([(rgb, thermal)], loan.warp).significance(FINE_PX)
            return own >= max(LEAST_IN_POOL, loan.pooled - SHORT_OF_POOL)
        refinement = pairs.begin([(rgb, thermal)], loan.warp)
        near = refinement.warp.distance(loan.warp, rgb.size, thermal.size) < pairs.ELSEWHERE_PX
        return near and refinement.significance(FINE_PX) >= CONFIRMED

    def with_help(self, frame: int, record: Record, loan: WarpPrior | None) -> Record:
        """For a frame that was rejected alone."""
        thermal, record = self.streams.frame(frame), dict(record)
        lent = self.streams.read_rgb(loan.photograph) if loan else None
        if loan and isinstance(lent, Pyramid) and self._takes(loan, lent, thermal):
            record |= loan.warp.to_dict() | {
                "photograph": loan.photograph,
                "status": BORROWED,
                "confidence": _confidence(SURE * (1.3 - 0.1 * loan.error_px), True),
                "note": "",
                "sizes": loan.sizes,
            }
        [rgb] = self.streams.readable([record["photograph"]]).values()
        return self._written(frame, record, rgb, thermal)
