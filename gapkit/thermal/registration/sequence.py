"""Using a sequence's matched frames to fit the clock, and to predict or smooth each warp."""

from bisect import bisect
from collections.abc import Sequence

import numpy as np

from gapkit.datasets.sampling import spaced
from gapkit.thermal.registration import rig
from gapkit.thermal.registration.aligner import Record, WarpPrior
from gapkit.thermal.registration.clock_offset import SegmentEstimate
from gapkit.thermal.registration.streams import Streams
from gapkit.thermal.registration.warp import Warp
from gapkit.thermal.results import MATCHED

NEIGHBOURS, MAX_FRAMES_AWAY = 8, 200  # matched frames on each side that predict a warp
DETAIL_NEIGHBOURS = 100  # frames on each side whose detail a frame is compared with
MAX_TIME_ERROR = 0.6  # in RGB frame periods; further off, the true partner was dropped


def _theil_sen(times: np.ndarray, lags: np.ndarray) -> tuple[float, float]:
    """The slope and intercept by medians, as a few frames chose the wrong partner."""
    later, earlier = np.nonzero(times[:, None] > times)
    slopes: np.ndarray = (lags[later] - lags[earlier]) / (times[later] - times[earlier])
    slope = float(np.median(slopes)) if len(slopes) > 2 else 0.0
    return slope, float(np.median(lags - slope * times))


class SequenceSmoother:
    def __init__(self, streams: Streams, records: Sequence[Record]) -> None:
        self.streams, self.records = streams, records
        self.matched = [n for n, record in enumerate(records) if record.get("status") == MATCHED]
        self._nodes = {
            n: Warp.from_dict(records[n]).nodes(records[n]["sizes"][1]) for n in self.matched
        }

    def _lag(self, frame: int) -> float:
        return self.streams.lag(frame, self.records[frame]["photograph"])

    def _neighbours(self, frame: int, count: int, among: Sequence[int]) -> list[int]:
        """Up to `count` frames on each side. One of another size is from another camera."""
        middle, size = bisect(among, frame), self.records[frame]["sizes"][1]
        nearby = among[max(middle - count, 0) : middle + count]
        return [n for n in nearby if n != frame and self.records[n].get("sizes", [0, 0])[1] == size]

    def _fit_clock(self, frames: Sequence[int], origin: int) -> tuple[float, float] | None:
        """The drift in seconds per second, and the offset at the frame `origin`."""
        times = self.streams.thermal_times[frames] - self.streams.thermal_times[origin]
        if not self.streams.timed or not (known := np.isfinite(times)).any():
            return None
        return _theil_sen(times[known], np.array([self._lag(n) for n in frames])[known])

    def clock(self) -> dict[str, float] | None:
        if not (fit := self._fit_clock(list(spaced(self.matched, 400)), 0)):
            return None
        drift, offset = fit
        return {"offset_s": round(offset, 3), "drift_s_an_hour": round(3600 * drift, 3)}

    def _predict(self, frame: int, rgb_index: int) -> tuple[Warp, float, list] | None:
        """The warp that the neighbours predict, its error in pixels, and their frame sizes."""
        nearby = self._neighbours(frame, NEIGHBOURS, self.matched)
        nearby = [n for n in nearby if abs(n - frame) <= MAX_FRAMES_AWAY]
        if not nearby:
            return None
        sizes = self.records[min(nearby, key=lambda n: abs(n - frame))]["sizes"]
        lag, period = self.streams.lag(frame, rgb_index), self.streams.period
        neighbours = [
            rig.Neighbour(n - frame, (self._lag(n) - lag) / period, self._nodes[n])
            for n in nearby
            if self.records[n]["sizes"] == sizes
        ]
        prediction = rig.predict_warp(neighbours, *sizes)
        return (*prediction, sizes) if prediction else None

    def _partner(self, frame: int, offset: float) -> int | None:
        """The RGB frame that was taken with this one, unless it is missing."""
        if not (candidates := self.streams.candidates(frame, offset)):
            return None
        time_error = abs(self.streams.lag(frame, candidates[0]) - offset) / self.streams.period
        return candidates[0] if time_error <= MAX_TIME_ERROR or not self.streams.timed else None

    def warp_prior(self, frame: int, estimate: SegmentEstimate) -> WarpPrior | None:
        """A prior for a rejected frame: from its matched neighbours, or else the pooled warp."""
        fit = self._fit_clock(self._neighbours(frame, 2 * NEIGHBOURS, self.matched), frame)
        rgb_index = self._partner(frame, fit[1] if fit else 0)
        if rgb_index is not None and (prediction := self._predict(frame, rgb_index)):
            warp, error_px, sizes = prediction
            nearby = self._neighbours(frame, DETAIL_NEIGHBOURS, self.matched)
            details = [self.records[n]["detail"] for n in nearby]
            return WarpPrior(rgb_index, warp, sizes, error_px, details)
        pooled = estimate.pooled
        if pooled and (rgb_index := self._partner(frame, estimate.offset)) is not None:
            warp, sizes = Warp.from_dict(pooled), [pooled["rgb_size"], pooled["thermal_size"]]
            nearby = self._neighbours(frame, DETAIL_NEIGHBOURS, range(len(self.records)))
            details = [self.records[n]["detail"] for n in (frame, *nearby)]
            significance = pooled["significance"]
            return WarpPrior(rgb_index, warp, sizes, rig.MAX_ERROR_PX, details, significance)
        return None

    def smoothed(self, frame: int) -> Record:
        """A matched frame's record, with its matrix smoothed towards its neighbours'."""
        record = self.records[frame]
        if not (prediction := self._predict(frame, record["photograph"])):
            return record
        predicted, error_px, sizes = prediction
        if sizes != record["sizes"]:
            return record
        measured = Warp.from_dict(record)
        warp = rig.smooth_warp(measured, record["confidence"], predicted, error_px, *sizes)
        return record | warp.to_dict()
