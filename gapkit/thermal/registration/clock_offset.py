"""Estimating the clock offset and the rig's pose from a few frames, before all are aligned."""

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
from gapkit.thermal.registration.streams import CANDIDATES, MAX_CANDIDATES, Streams
from gapkit.thermal.registration.structure import Pair

ANCHORS = 6  # frames of a segment that are matched to find its offset
POOLED_FRAMES = 16  # frames whose scores are summed when the anchors fail
MIN_FRAMES = 8  # for a segment to count as a sequence from one rig
MAX_SCALE_SPREAD = 0.03  # relative, between the frames of one rig


@dataclass(frozen=True)
class SegmentEstimate:
    """The clock offset and rig of a segment of consecutive frames. It is stored as JSON."""

    offset: float  # seconds by which the thermal clock is ahead
    rig: Sequence[float] = ()  # the pose, if known
    lags: Sequence[Sequence[float]] = field(default_factory=list)  # (frame, lag) of each anchor
    pooled: dict | None = None  # one warp for the segment, if too few frames matched alone

    @property
    def pose(self) -> Pose | None:
        return (self.rig[0], self.rig[1]) if self.rig else None

    def offset_at(self, frame: int) -> float:
        return float(np.interp(frame, *np.transpose(self.lags))) if self.lags else self.offset


@dataclass(frozen=True)
class ClockEstimator:
    streams: Streams
    scales: Sequence[float]

    def _match_anchor(
        self, frame: int, offset: float, count: int, rig_pose: Pose | None
    ) -> tuple[float, Pose] | None:
        """The frame's lag and pose, if one of `count` candidates matches it."""
        thermal = catch_bad_file(self.streams.read_thermal)(frame)
        candidates = self.streams.readable_rgb(self.streams.candidates(frame, offset, count))
        if isinstance(thermal, BadFile) or not candidates:
            return None
        match = pairs.match(thermal, [*candidates.values()], self.scales, rig_pose, thorough=False)
        lag = self.streams.lag(frame, list(candidates)[match.candidate])
        return (lag, pairs.pose_of(match.warp)) if match.accepted else None

    def _track(
        self, frames: range, offset: float, count: int, rig_pose: Pose | None, retry: bool = True
    ) -> SegmentEstimate:
        """Match the anchors in order, each from the previous offset, to follow a drifting clock."""
        lags, poses = list[tuple[int, float]](), list[Pose]()
        anchors = np.unique(np.linspace(frames[0], frames[-1], ANCHORS).round()).astype(int)
        # A wide search skips both ends, where the other camera may not have been running.
        for frame in anchors.tolist() if count == CANDIDATES else anchors[1:-1].tolist():
            if not (matched := self._match_anchor(frame, offset, count, rig_pose)):
                continue
            offset, pose = matched
            missed_earlier = count > CANDIDATES or (not lags and frame != anchors[0])
            if retry and self.streams.timed and missed_earlier:
                # The earlier anchors may have failed only because the offset was unknown.
                return self._track(frames, offset, CANDIDATES, rig_pose, retry=False)
            lags.append((frame, offset))
            poses.append(pose)
        if len(poses) >= 3 and len(frames) >= MIN_FRAMES:
            median = np.median(poses, 0)
            consistent = np.abs(np.array(poses)[:, 0] / median[0] - 1).max() < MAX_SCALE_SPREAD
            rig_pose = (float(median[0]), float(median[1])) if consistent else None
        return SegmentEstimate(offset, rig_pose or (), lags)

    def _searches(
        self, prior: SegmentEstimate, widen: bool
    ) -> Iterator[tuple[float, int, Pose | None]]:
        """The offset, number of candidates and pose of each search, cheapest first."""
        yield prior.offset, CANDIDATES, prior.pose
        if widen and prior.pose:
            yield prior.offset, CANDIDATES, None
        if widen and self.streams.timed and self.streams.window is None:
            # The clocks may be hours apart even though the cameras were started together.
            start_offset = self.streams.lag(0, 0)
            yield start_offset, CANDIDATES, prior.pose
            yield prior.offset, MAX_CANDIDATES, prior.pose
            if abs(start_offset - prior.offset) > MAX_CANDIDATES / 2 * self.streams.period:
                yield start_offset, MAX_CANDIDATES, prior.pose

    def _sample_pairs(self, frames: range, offset: float) -> list[Pair]:
        """Evenly spaced frames with their nearest RGB frames, all of the most common sizes."""
        loaded = []
        for frame in spaced(frames, POOLED_FRAMES):
            nearest = self.streams.readable_rgb(self.streams.candidates(frame, offset)[:1])
            for rgb in nearest.values():
                thermal = catch_bad_file(self.streams.read_thermal)(frame)
                if not isinstance(thermal, BadFile):
                    loaded.append((rgb, thermal))
        sizes = mode([(rgb.size, thermal.size) for rgb, thermal in loaded] or [None])
        return [(rgb, thermal) for rgb, thermal in loaded if (rgb.size, thermal.size) == sizes]

    def _pool(self, frames: range, prior: SegmentEstimate) -> SegmentEstimate:
        """Fit one warp to the summed scores of many frames, at offsets near the prior's."""
        best, best_significance = prior, float(pairs.MIN_SIGNIFICANCE)
        for step in (0, -1, 1, -2, 2) if self.streams.timed else (0,):
            offset = prior.offset + step * self.streams.period
            if len(batch := self._sample_pairs(frames, offset)) < MIN_FRAMES:
                continue
            match = pairs.match_pooled(batch, self.scales, prior.pose)
            # Whatever is static in both cameras also matches in mismatched pairs, so subtract it.
            mismatched = [(rgb, batch[n - 1][1]) for n, (rgb, _) in enumerate(batch)]
            static = Refinement(mismatched, match.warp).significance(pairs.FINE_PX)
            if (significance := match.significance - max(static, 0)) > best_significance:
                pooled = match.warp.to_dict() | {
                    "rgb_size": batch[0][0].size,
                    "thermal_size": batch[0][1].size,
                    "significance": match.significance / len(batch) ** 0.5,  # of one frame
                }
                best = SegmentEstimate(offset, pairs.pose_of(match.warp), [], pooled)
                best_significance = significance
        return best

    def estimate(self, frames: range, prior: SegmentEstimate, widen: bool) -> SegmentEstimate:
        """Estimate a segment, starting from the previous segment's estimate.

        `widen` allows searches that cost too much to repeat for every segment that fails.
        """
        estimate = SegmentEstimate(prior.offset, prior.rig)
        if len(frames) < MIN_FRAMES and not self.streams.timed:
            return estimate
        for search in self._searches(prior, widen):
            if (tracked := self._track(frames, *search)).lags:
                estimate = tracked
                break
        if len(estimate.lags) < 2 and len(frames) >= MIN_FRAMES and (widen or estimate.rig):
            return self._pool(frames, estimate)
        return estimate
