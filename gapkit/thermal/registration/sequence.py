"""What a sequence's matched frames say: about the clocks, and about the frames between them."""

from bisect import bisect
from collections.abc import Sequence

import numpy as np

from gapkit.datasets.sampling import spaced
from gapkit.thermal.registration import rig
from gapkit.thermal.registration.aligner import MATCHED, Record, WarpPrior
from gapkit.thermal.registration.clock_offset import Finding
from gapkit.thermal.registration.streams import Streams
from gapkit.thermal.registration.warp import Warp

EACH_SIDE, FARTHEST = 8, 200  # frames
DETAIL_FROM = 100  # matched frames on each side
LATEST = 0.6  # of the time between RGB frames: a partner further off was dropped


def _line(times: np.ndarray, lags: np.ndarray) -> tuple[float, float]:
    """The slope and the value at time 0, by medians, as some frames chose a late partner."""
    rise, run = (np.subtract.outer(one, one) for one in (lags, times))
    slope = float(np.median(rise[run > 0] / run[run > 0])) if (run > 0).sum() > 2 else 0.0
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

    def _around(self, frame: int, count: int, among: Sequence[int]) -> list[int]:
        """Frames of its own camera."""
        place, size = bisect(among, frame), self.records[frame]["sizes"][1]
        near = among[max(place - count, 0) : place + count]
        return [n for n in near if n != frame and self.records[n].get("sizes", [0, 0])[1] == size]

    def _clock(self, frames: Sequence[int], at: int) -> tuple[float, float] | None:
        times = self.streams.thermal_times[frames] - self.streams.thermal_times[at]
        if not self.streams.timed or not (known := np.isfinite(times)).any():
            return None
        return _line(times[known], np.array([self._lag(n) for n in frames])[known])

    def clock(self) -> dict[str, float] | None:
        if not (line := self._clock(list(spaced(self.matched, 400)), 0)):
            return None
        return {"offset_s": round(line[1], 3), "drift_s_an_hour": round(3600 * line[0], 3)}

    def _predicted(self, frame: int, place: int) -> tuple[Warp, float, list] | None:
        near = [
            n for n in self._around(frame, EACH_SIDE, self.matched) if abs(n - frame) <= FARTHEST
        ]
        if not near:
            return None
        sizes = self.records[min(near, key=lambda n: abs(n - frame))]["sizes"]
        lag, period = self.streams.lag(frame, place), self.streams.period
        neighbours = [
            rig.Neighbour(n - frame, (self._lag(n) - lag) / period, self._nodes[n])
            for n in near
            if self.records[n]["sizes"] == sizes
        ]
        return (found := rig.predict(neighbours, *sizes)) and (*found, sizes)

    def _partner(self, frame: int, offset: float) -> int | None:
        for place in self.streams.candidates(frame, offset)[:1]:
            late = abs(self.streams.lag(frame, place) - offset) / self.streams.period
            return place if late <= LATEST or not self.streams.timed else None
        return None

    def loan(self, frame: int, finding: Finding) -> WarpPrior | None:
        line = self._clock(self._around(frame, 2 * EACH_SIDE, self.matched), frame)
        place = self._partner(frame, line[1] if line else 0)
        if place is not None and (found := self._predicted(frame, place)):
            details = [
                self.records[n]["detail"] for n in self._around(frame, DETAIL_FROM, self.matched)
            ]
            return WarpPrior(place, found[0], found[2], found[1], details)
        if (pooled := finding.pooled) and (
            place := self._partner(frame, finding.offset)
        ) is not None:
            near = self._around(frame, DETAIL_FROM, range(len(self.records)))
            details = [self.records[n]["detail"] for n in (frame, *near)]
            sizes = [pooled["rgb_size"], pooled["thermal_size"]]
            return WarpPrior(
                place, Warp.from_dict(pooled), sizes, rig.STEADY_PX, details, pooled["significance"]
            )
        return None

    def steadied(self, frame: int) -> Record:
        """A matched frame's record, with a matrix that its neighbours have a say in."""
        record = self.records[frame]
        found = self._predicted(frame, record["photograph"])
        if not found or found[2] != record["sizes"]:
            return record
        return (
            record
            | rig.steadied(
                Warp.from_dict(record), record["confidence"], *found[:2], *found[2]
            ).to_dict()
        )
