"""A look along a sequence before it is aligned: the clock offset, and the rig's scale and turn."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import mode

import numpy as np

from gapkit.datasets.sampling import spaced
from gapkit.errors import BadFile
from gapkit.runs.parallel import catch_bad_file
from gapkit.thermal.registration import pairs
from gapkit.thermal.registration.coarse import Pose
from gapkit.thermal.registration.refine import Refinement
from gapkit.thermal.registration.streams import CANDIDATES, MOST_CANDIDATES, Streams
from gapkit.thermal.registration.structure import Pair

ANCHORS, POOLED, SHORTEST = 6, 16, 8  # frames
ONE_RIG = 0.03  # between the scales of its frames


@dataclass(frozen=True)
class Finding:
    """Of one stretch of frames. It holds only what JSON can."""

    offset: float
    rig: Sequence[float] = ()  # its pose
    lags: Sequence[Sequence[float]] = field(default_factory=list)  # anchors, each with its own
    pooled: dict | None = None  # one warp for the stretch, where too few frames gave one alone

    @property
    def pose(self) -> Pose | None:
        return (self.rig[0], self.rig[1]) if self.rig else None

    def offset_at(self, frame: int) -> float:
        return float(np.interp(frame, *np.transpose(self.lags))) if self.lags else self.offset


@dataclass(frozen=True)
class ClockEstimator:
    streams: Streams
    scales: Sequence[float]

    def _anchor(
        self, frame: int, offset: float, count: int, rig: Pose | None
    ) -> tuple[float, Pose] | None:
        thermal = catch_bad_file(self.streams.frame)(frame)
        candidates = self.streams.readable(self.streams.candidates(frame, offset, count))
        if isinstance(thermal, BadFile) or not candidates:
            return None
        match = pairs.match(thermal, list(candidates.values()), self.scales, rig, hard=False)
        lag = self.streams.lag(frame, list(candidates)[match.candidate])
        return (lag, pairs.pose_of(match.warp)) if match.sure else None

    def _track(
        self, frames: range, offset: float, count: int, rig: Pose | None, again: bool = True
    ) -> Finding:
        """Each anchor starts from the last one's offset, and so follows a drifting clock."""
        lags, poses = list[tuple[int, float]](), list[Pose]()
        anchors = np.unique(np.linspace(frames[0], frames[-1], ANCHORS).round()).astype(int)
        # At either end, the other camera may not have been running.
        for frame in anchors.tolist() if count == CANDIDATES else anchors[1:-1].tolist():
            if found := self._anchor(frame, offset, count, rig):
                if (
                    again
                    and self.streams.timed
                    and (count > CANDIDATES or (not lags and frame != anchors[0]))
                ):
                    # The anchors before it may have failed only for want of the offset.
                    return self._track(frames, found[0], CANDIDATES, rig, again=False)
                lags.append((frame, offset := found[0]))
                poses.append(found[1])
        if len(poses) >= 3 and len(frames) >= SHORTEST:
            typical = np.median(poses, 0)
            alike = np.abs(np.array(poses)[:, 0] / typical[0] - 1).max() < ONE_RIG
            rig = tuple(typical.tolist()) if alike else None
        return Finding(offset, rig or (), lags)

    def _searches(self, known: Finding, widen: bool) -> Iterator[tuple[float, int, Pose | None]]:
        yield known.offset, CANDIDATES, known.pose
        if widen and known.pose:
            yield known.offset, CANDIDATES, None
        if widen and self.streams.timed and self.streams.window is None:
            # The clocks may be hours apart, but the cameras were started together.
            started = self.streams.lag(0, 0)
            far = abs(started - known.offset) > MOST_CANDIDATES / 2 * self.streams.period
            yield started, CANDIDATES, known.pose
            for offset in [known.offset, started][: 1 + far]:
                yield offset, MOST_CANDIDATES, known.pose

    def _pairs(self, frames: range, offset: float) -> list[Pair]:
        found = []
        for frame in spaced(frames, POOLED):
            nearest = self.streams.readable(self.streams.candidates(frame, offset)[:1])
            if nearest and not isinstance(
                thermal := catch_bad_file(self.streams.frame)(frame), BadFile
            ):
                found.append((*nearest.values(), thermal))
        usual = mode([(rgb.size, thermal.size) for rgb, thermal in found] or [None])
        return [(rgb, thermal) for rgb, thermal in found if (rgb.size, thermal.size) == usual]

    def _pool(self, frames: range, known: Finding) -> Finding:
        best, found = float(pairs.SURE), known
        for step in (0, -1, 1, -2, 2) if self.streams.timed else (0,):
            offset = known.offset + step * self.streams.period
            if len(some := self._pairs(frames, offset)) < SHORTEST:
                continue
            match = pairs.pooled(some, self.scales, known.pose)
            # What stands still in both cameras would match at any offset, or for any scene.
            others = [(rgb, some[n - 1][1]) for n, (rgb, _) in enumerate(some)]
            still = Refinement(others, match.warp).significance(pairs.FINE_PX)
            if (significance := match.significance - max(still, 0)) > best:
                sizes = {"rgb_size": some[0][0].size, "thermal_size": some[0][1].size}
                each = {"significance": match.significance / len(some) ** 0.5}
                pooled = match.warp.to_dict() | sizes | each
                best, found = significance, Finding(offset, pairs.pose_of(match.warp), [], pooled)
        return found

    def look(self, frames: range, known: Finding, widen: bool) -> Finding:
        """`widen` allows searches that cost too much to repeat for every stretch of a bad day."""
        found = Finding(known.offset, known.rig)
        if len(frames) < SHORTEST and not self.streams.timed:
            return found
        for search in self._searches(known, widen):
            if (tracked := self._track(frames, *search)).lags:
                found = tracked
                break
        if len(found.lags) < 2 and len(frames) >= SHORTEST and (widen or found.rig):
            return self._pool(frames, found)
        return found
