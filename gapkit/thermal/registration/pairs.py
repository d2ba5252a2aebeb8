"""Matching a thermal frame to its candidate RGB frames, trying the cheapest searches first."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

from gapkit.annotations.geometry import Size
from gapkit.thermal.registration.coarse import (
    SCALE_STEP,
    Pose,
    ScoreMap,
    best_hypotheses,
    scales_for,
    score_map,
)
from gapkit.thermal.registration.refine import Refinement
from gapkit.thermal.registration.structure import Pair, Pyramid
from gapkit.thermal.registration.warp import Warp, scale_of

QUICK_PX, THOROUGH_PX = 64, 96  # resolutions of the coarse search
MIDDLE_PX, FINE_PX = 128, 256  # resolutions of the refinement
MIN_SIGNIFICANCE = 11  # standard deviations; a whole search of unrelated frames reaches about 6
CLEAR_SIGNIFICANCE = 16  # a weaker match may fit only the foreground, or part of a rotated frame
NEARBY, NEARBY_DEGREES = range(-2, 3), 2.5  # the steps of scale and rotation that check it
ROTATIONS = (0, -3.5, 3.5, -7, 7, -10, 10)  # degrees, tried last
HYPOTHESES, LAST_HYPOTHESES = 4, 12  # that a search refines, at most
# Ratios to the best score.
REFINE_RATIO = 0.6  # a hypothesis is worth refining
TIE_RATIO = 0.93  # another RGB frame fits as well
AMBIGUITY_RATIO = 0.8  # another position in the same frame fits as well
SAME_POSITION_PX = 10


@dataclass(frozen=True, eq=False)
class Match:
    candidate: int
    warp: Warp
    significance: float
    ambiguous: bool = False  # another position fits as well, as on crop rows

    @property
    def accepted(self) -> bool:
        return self.significance >= MIN_SIGNIFICANCE and not self.ambiguous


def pose_of(warp: Warp) -> Pose:
    (a, b), (c, d) = warp.matrix[:2, :2]
    return scale_of(warp.matrix), math.degrees(math.atan2(b - c, a + d))


def start_refinement(pairs: Sequence[Pair], start: Warp) -> Refinement:
    refinement = Refinement(pairs, start)
    refinement.step(MIDDLE_PX)
    return refinement


def finish_refinement(refinement: Refinement) -> Match:
    """Average the scores before and after the fine fit, as fitting inflates even a wrong match."""
    refinement.step(MIDDLE_PX)
    before = refinement.significance(FINE_PX)
    refinement.step(FINE_PX)
    if (significance := (before + refinement.significance(FINE_PX)) / 2) >= MIN_SIGNIFICANCE:
        refinement.step(FINE_PX)
    return Match(0, refinement.warp, significance)


def _better_of(match: Match, rival: Match, rgb_size: Size, thermal_size: Size) -> Match:
    """Compare two matches to one RGB frame. If they lie apart and fit alike, it is ambiguous."""
    if match.warp.distance(rival.warp, rgb_size, thermal_size) <= SAME_POSITION_PX:
        return match
    worse, better = sorted((match, rival), key=lambda result: result.significance)
    is_close = worse.significance >= AMBIGUITY_RATIO * better.significance
    return replace(better, candidate=match.candidate, ambiguous=better.ambiguous or is_close)


def _search(
    thermal: Pyramid,
    candidates: Sequence[tuple[Pyramid, list[Pose]]],
    side: int,
    count: int = HYPOTHESES,
) -> Match:
    """Search each RGB frame at its poses, refine the best hypotheses, and test for ambiguity."""
    hypotheses = []
    for index, (rgb, poses) in enumerate(candidates):
        maps = (score_map(rgb, thermal, pose, side) for pose in poses)
        peaks = best_hypotheses(maps, rgb.size, thermal.size, count)
        hypotheses += [(score, index, warp) for score, warp in peaks]
    hypotheses.sort(key=lambda hypothesis: -hypothesis[0])
    top_score = hypotheses[0][0]
    started = [
        (index, start_refinement([(candidates[index][0], thermal)], warp))
        for score, index, warp in hypotheses[: count + min(len(candidates), 5) - 1]
        if score >= min(REFINE_RATIO * top_score, top_score)  # Scores may be negative.
    ]
    rated = [(fit.significance(MIDDLE_PX), index, fit) for index, fit in started]
    top_rating = max(rating for rating, _, _ in rated)
    ties = [entry for entry in rated if entry[0] >= min(TIE_RATIO * top_rating, top_rating)]
    best_rating, best_index, best = min(ties, key=lambda entry: (entry[1], -entry[0]))
    match = replace(finish_refinement(best), candidate=best_index)
    for rating, index, fit in rated:
        competes = index == best_index and rating >= AMBIGUITY_RATIO * best_rating and fit != best
        if match.accepted and competes:
            match = _better_of(match, finish_refinement(fit), best.rgb_size, best.thermal_size)
    return match


def _searches(
    thermal: Pyramid, candidates: Sequence[Pyramid], scales: Sequence[float], rig_pose: Pose | None
) -> Iterator[Match]:
    """The results of ever wider searches, each run only when it is asked for."""

    def all_scales(rotations: Sequence[float], count: int) -> list[tuple[Pyramid, list[Pose]]]:
        return [
            (rgb, list(product(scales_for(rgb.size, thermal.size, scales), rotations)))
            for rgb in candidates[:count]
        ]

    if rig_pose:
        scale, rotation = rig_pose
        nearby = [(scale * SCALE_STEP**step, rotation) for step in (0, -1, 1)]
        for side in (QUICK_PX, THOROUGH_PX):
            yield _search(thermal, [(rgb, nearby) for rgb in candidates], side)
        yield _search(thermal, all_scales([rotation], 1), QUICK_PX)
    else:
        yield _search(thermal, all_scales([0], len(candidates)), QUICK_PX)
        yield _search(thermal, all_scales([0], 5), THOROUGH_PX)
        yield _search(thermal, all_scales(ROTATIONS, 1), QUICK_PX, LAST_HYPOTHESES)


def _checked_nearby(found: Match, thermal: Pyramid, rgb: Pyramid) -> Match:
    """Search again, more finely, at the poses around a match's own."""
    scale, rotation = pose_of(found.warp)
    poses = [(scale * SCALE_STEP**n, rotation + NEARBY_DEGREES * m) for n in NEARBY for m in NEARBY]
    rival = _search(thermal, [(rgb, poses)], THOROUGH_PX)
    return _better_of(found, rival, rgb.size, thermal.size)


def match(
    thermal: Pyramid,
    candidates: Sequence[Pyramid],
    scales: Sequence[float] = (),
    rig_pose: Pose | None = None,
    thorough: bool = True,
) -> Match:
    """Find the best of `candidates`, which come nearest in time first. The first wins a tie.

    Unless `thorough`, only the cheapest search is run.
    """
    failed = []
    for result in _searches(thermal, candidates, scales, rig_pose):
        is_weak = result.accepted and result.significance < CLEAR_SIGNIFICANCE
        if is_weak and thorough and not rig_pose:
            return _checked_nearby(result, thermal, candidates[result.candidate])
        if result.significance >= MIN_SIGNIFICANCE or not thorough:
            return result
        failed.append(result)
    return max(failed, key=lambda result: result.significance)


def match_pooled(pairs: Sequence[Pair], scales: Sequence[float], rig_pose: Pose | None) -> Match:
    """Fit one warp to the summed scores of pairs from one rig, which may all be too weak alone."""
    sizes = pairs[0][0].size, pairs[0][1].size

    def summed(pose: Pose) -> ScoreMap:
        first, *rest = (score_map(*pair, pose, QUICK_PX) for pair in pairs)
        return replace(first, values=sum(scores.values for scores in rest) + first.values)

    poses = [rig_pose] if rig_pose else [(scale, 0.0) for scale in scales_for(*sizes, scales)]
    [(_, start)] = best_hypotheses(map(summed, poses), *sizes, 1)
    return finish_refinement(start_refinement(pairs, start))
