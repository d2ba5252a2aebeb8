"""Aligning one thermal frame: by its edges, with help from its rig, or by template matching."""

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
from gapkit.thermal.registration.clock_offset import SegmentEstimate
from gapkit.thermal.registration.lens import Lens, with_lens
from gapkit.thermal.registration.pairs import FINE_PX, MIN_SIGNIFICANCE, Match
from gapkit.thermal.registration.refine import Refinement
from gapkit.thermal.registration.streams import Streams, read_photograph
from gapkit.thermal.registration.structure import Pair, Pyramid
from gapkit.thermal.registration.warp import Warp
from gapkit.thermal.results import BORROWED, MATCHED, REJECTED

# The result for one thermal frame, as JSON. Its "photograph" is an index into `Streams.rgb`.
Record = dict[str, Any]

# In standard deviations. Confirming a predicted position takes less than winning a whole search.
MIN_TO_CONFIRM = 6.5
MIN_IN_POOL, MAX_BELOW_POOL = 2, 2.5
OVERLAY_QUALITY = 85


@dataclass(frozen=True)
class WarpPrior:
    """The warp that the surrounding frames predict for a frame that did not match alone."""

    rgb_index: int
    warp: Warp
    sizes: list[list[int]]  # the RGB and thermal sizes that it is valid for
    error_px: float
    details: Sequence[Sequence[float]]  # `Pyramid.detail` of the pairs to compare it with
    pooled_significance: float | None = None  # of a typical frame, if the warp is a pooled one


def _confidence(significance: float, accepted: bool) -> float:
    """Map significance to 0..1: 0.5 at the threshold, and always less for a rejected frame."""
    confidence = 1 - 1 / (1 + (max(significance, 0) / MIN_SIGNIFICANCE) ** 2)
    return round(max(confidence, 0.5) if accepted else min(confidence, 0.49), 3)


def _fits_prior(prior: WarpPrior, rgb: Pyramid, thermal: Pyramid) -> bool:
    """Accept a prior unless both frames are detailed and disagree, as different scenes do."""
    if [[*rgb.size], [*thermal.size]] != prior.sizes:
        return False
    if rig.is_featureless([*rgb.detail(), *thermal.detail()], prior.details):
        return True
    if prior.pooled_significance:
        significance = Refinement([(rgb, thermal)], prior.warp).significance(FINE_PX)
        return significance >= max(MIN_IN_POOL, prior.pooled_significance - MAX_BELOW_POOL)
    refinement = pairs.start_refinement([(rgb, thermal)], prior.warp)
    agrees = refinement.warp.distance(prior.warp, rgb.size, thermal.size) < pairs.SAME_POSITION_PX
    return agrees and refinement.significance(FINE_PX) >= MIN_TO_CONFIRM


@dataclass(frozen=True)
class Aligner:
    streams: Streams
    scales: Sequence[float]
    masks: Masks | None
    translated: Mapping[int, Path] | None  # by RGB index, for the template method
    stage: Path

    def _match_template(self, thermal: Pyramid, candidates: dict[int, Pyramid]) -> Match:
        """Correlation cannot tell when it is wrong, so the edge match verifies its result."""
        assert self.translated is not None
        translations = [
            Pyramid(read_photograph(self.translated[rgb_index]), rgb.size)
            for rgb_index, rgb in candidates.items()
        ]
        best, warp = template.correlate(thermal, translations, self.scales)
        rgb = list(candidates.values())[best]
        refined = pairs.finish_refinement(pairs.start_refinement([(rgb, thermal)], warp))
        agrees = refined.warp.distance(warp, rgb.size, thermal.size) < rig.MAX_DISAGREEMENT_PX
        return Match(best, warp, refined.significance * agrees)

    def _warp_mask(self, rgb_index: int, rgb: Pyramid, thermal: Pyramid, warp: Warp) -> np.ndarray:
        assert self.masks
        mask = self.masks.raster(sample := self.streams.rgb[rgb_index])
        check_frame(rgb.size, self.masks.sizes[sample], mask.raster.path)
        return overlays.warp_mask(mask, warp, rgb.size, thermal.size)

    def _write_files(self, frame: int, record: Record, rgb: Pyramid, thermal: Pyramid) -> Record:
        """Write the frame's mask and overlay, and add their paths to its record."""
        name, warp, mask = self.streams.thermal[frame].name, Warp.from_dict(record), None
        classes = self.masks.classes if self.masks else {}
        accepted = record["status"] != REJECTED
        if self.masks and accepted:
            try:
                mask = self._warp_mask(record["photograph"], rgb, thermal, warp)
                record["mask"] = f"masks/{name}.png"
                atomic_write(self.stage / record["mask"], mask_png(mask, classes))
            except BadFile as error:
                record["note"] = str(error)
        record["overlay"] = f"{'overlays' if accepted else 'rejected'}/{name}.jpg"
        overlay = overlays.draw_overlay(rgb, thermal, warp, mask, classes)
        atomic_write(self.stage / record["overlay"], jpeg_bytes(overlay, OVERLAY_QUALITY))
        return record

    def align_alone(self, frame: int, estimate: SegmentEstimate) -> Record:
        """The first pass. Only a matched frame's files are written; the rest wait for a prior."""
        indices = self.streams.candidates(frame, estimate.offset_at(frame))
        loaded = map(self.streams.read_rgb, indices)
        unreadable = [str(result) for result in loaded if isinstance(result, BadFile)]
        record: Record = {"unreadable": unreadable}
        try:
            thermal = self.streams.read_thermal(frame)
            indices = [n for n in indices if self.translated is None or n in self.translated]
            if not (candidates := self.streams.readable_rgb(indices)):
                return record | {"unmatched": True}
            if self.translated is None:
                match = pairs.match(thermal, list(candidates.values()), self.scales, estimate.pose)
            else:
                match = self._match_template(thermal, candidates)
        except BadFile as error:
            return {"unreadable": [*unreadable, str(error)]}
        rgb_index, rgb = list(candidates.items())[match.candidate]
        reason = "two places fit equally well" if match.ambiguous else "no RGB frame fits it"
        record |= match.warp.to_dict() | {
            "photograph": rgb_index,
            "status": MATCHED if match.accepted else REJECTED,
            "confidence": _confidence(match.significance, match.accepted),
            "note": "" if match.accepted else f"it could not be aligned: {reason}",
            "ambiguous": match.ambiguous,
            "sizes": [rgb.size, thermal.size],
            "detail": [*rgb.detail(), *thermal.detail()],
        }
        return self._write_files(frame, record, rgb, thermal) if match.accepted else record

    def _as_matched(self, frame: int, record: Record, match: Match, pair: Pair) -> Record:
        found = {"status": MATCHED, "confidence": _confidence(match.significance, True), "note": ""}
        return self._write_files(frame, record | match.warp.to_dict() | found, *pair)

    def refined_from(self, lens: Lens, frame: int, record: Record) -> tuple[Match, Pair]:
        start = with_lens(Warp.from_dict(record), lens, *record["sizes"])
        pair = self.streams.read_pair(frame, record["photograph"])
        return pairs.finish_refinement(pairs.start_refinement([pair], start)), pair

    def align_with_lens(self, frame: int, record: Record, lens: Lens) -> Record:
        """Refine a frame again from its rig's lens. A weak match may then be accepted."""
        if record["status"] == REJECTED and record["ambiguous"]:
            return record
        match, pair = self.refined_from(lens, frame, record)
        return self._as_matched(frame, record, match, pair) if match.accepted else record

    def align_with_translation(self, frame: int, record: Record, translated: Path) -> Record:
        """Retry a rejected frame, with its RGB frame's translation in that one's place."""
        rgb, thermal = pair = self.streams.read_pair(frame, record["photograph"])
        translation = Pyramid(read_photograph(translated), rgb.size)
        match = pairs.match(thermal, [translation], self.scales)
        return self._as_matched(frame, record, match, pair) if match.accepted else record

    def align_with_prior(self, frame: int, record: Record, prior: WarpPrior | None) -> Record:
        """The second pass, for a rejected frame: take the prior if it fits, and write the files."""
        thermal, record = self.streams.read_thermal(frame), dict(record)
        partner = self.streams.read_rgb(prior.rgb_index) if prior else None
        if prior and isinstance(partner, Pyramid) and _fits_prior(prior, partner, thermal):
            record |= prior.warp.to_dict() | {
                "photograph": prior.rgb_index,
                "status": BORROWED,
                "confidence": _confidence(MIN_SIGNIFICANCE * (1.3 - 0.1 * prior.error_px), True),
                "note": "",
                "sizes": prior.sizes,
            }
        [rgb] = self.streams.readable_rgb([record["photograph"]]).values()
        return self._write_files(frame, record, rgb, thermal)
