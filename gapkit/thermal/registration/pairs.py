"""Matching a thermal frame against its candidates: cheaply first, and harder only if that fails."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gapkit.thermal.registration.coarse import (
    SCALE_STEP,
    Pose,
    Scores,
    guesses,
    scales_for,
    scores_at,
)
from gapkit.thermal.registration.refine import Refinement
from gapkit.thermal.registration.structure import Pair, Pyramid
from gapkit.thermal.registration.warp import Warp, scale_of

QUICK_PX, THOROUGH_PX, MIDDLE_PX, FINE_PX = 64, 96, 128, 256
SURE = 11  # standard deviations; the best of a whole search among unrelated frames is about 6
TURNS = (-5, 5, -10, 10)  # degrees, tried last
# Shares of the best score: a guess worth a look, another frame as good, and another place as good.
PROMISING, EQUAL, RIVAL = 0.6, 0.93, 0.8
ELSEWHERE_PX = 10


@dataclass(frozen=True, eq=False)
class Match:
    candidate: int
    warp: Warp
    significance: float
    ambiguous: bool = False  # another place fits as well, as on crop rows

    @property
    def sure(self) -> bool:
        return self.significance >= SURE and not self.ambiguous


def pose_of(warp: Warp) -> Pose:
    (a, b), (c, d) = warp.matrix[:2, :2]
    return scale_of(warp.matrix), math.degrees(math.atan2(b - c, a + d))


def finish(refinement: Refinement) -> Match:
    """Fine edges are scored before the fit to them too, as a fit flatters unrelated frames."""
    refinement.step(MIDDLE_PX)
    before = refinement.significance(FINE_PX)
    refinement.step(FINE_PX)
    if (significance := (before + refinement.significance(FINE_PX)) / 2) >= SURE:
        refinement.step(FINE_PX)
    return Match(0, refinement.warp, significance)


def begin(pairs: Sequence[Pair], start: Warp) -> Refinement:
    refinement = Refinement(pairs, start)
    refinement.step(MIDDLE_PX)
    return refinement


def _attempt(thermal: Pyramid, tries: Sequence[tuple[Pyramid, list[Pose]]], side: int) -> Match:
    most, found = side // 20, []
    for number, (rgb, poses) in enumerate(tries):
        scores = (scores_at(rgb, thermal, pose, side) for pose in poses)
        found += [(score, number, w) for score, w in guesses(scores, rgb.size, thermal.size, most)]
    found.sort(key=lambda pseudo_label: -pseudo_label[0])
    begun = [
        (number, begin([(tries[number][0], thermal)], warp))
        for score, number, warp in found[: most + min(len(tries), 5) - 1]
        if score >= min(PROMISING * found[0][0], found[0][0])
    ]
    rated = [(one.significance(MIDDLE_PX), number, one) for number, one in begun]
    top = max(rating for rating, _, _ in rated)
    equals = [entry for entry in rated if entry[0] >= min(EQUAL * top, top)]
    rating, number, best = min(equals, key=lambda entry: (entry[1], -entry[0]))
    match = replace(finish(best), candidate=number)
    for other_rating, other_number, other in rated:
        if (
            match.sure
            and other_number == number
            and other_rating >= RIVAL * rating
            and other != best
        ):
            rival = finish(other)
            if match.warp.distance(rival.warp, best.rgb, best.thermal) > ELSEWHERE_PX:
                low, high = sorted((match, rival), key=lambda one: one.significance)
                ambiguous = low.significance >= RIVAL * high.significance
                match = replace(high, candidate=number, ambiguous=ambiguous)
    return match


def _attempts(
    thermal: Pyramid, candidates: Sequence[Pyramid], scales: Sequence[float], rig: Pose | None
) -> Iterator[Match]:
    def every(turns: Sequence[float], count: int) -> list[tuple[Pyramid, list[Pose]]]:
        return [
            (rgb, [(s, turn) for s in scales_for(rgb.size, thermal.size, scales) for turn in turns])
            for rgb in candidates[:count]
        ]

    if rig:
        near = [(rig[0] * SCALE_STEP**step, rig[1]) for step in (0, -1, 1)]
        for side in (QUICK_PX, THOROUGH_PX):
            yield _attempt(thermal, [(rgb, near) for rgb in candidates], side)
        yield _attempt(thermal, every([rig[1]], 1), QUICK_PX)
    else:
        yield _attempt(thermal, every([0], len(candidates)), QUICK_PX)
        yield _attempt(thermal, every([0], 5), THOROUGH_PX)
        yield _attempt(thermal, every(TURNS, 1), QUICK_PX)


def match(
    thermal: Pyramid,
    candidates: Sequence[Pyramid],
    scales: Sequence[float] = (),
    rig: Pose | None = None,
    hard: bool = True,
) -> Match:
    """`candidates` come nearest in time first, and the first of equally good ones wins."""
    tried = []
    for found in _attempts(thermal, candidates, scales, rig):
        if found.significance >= SURE or not hard:
            return found
        tried.append(found)
    return max(tried, key=lambda one: one.significance)


def pooled(pairs: Sequence[Pair], scales: Sequence[float], rig: Pose | None) -> Match:
    """One warp for pairs from one rig, of which none need be telling alone."""
    sizes = pairs[0][0].size, pairs[0][1].size

    def summed(pose: Pose) -> Scores:
        each = [scores_at(*pair, pose, QUICK_PX) for pair in pairs]
        return replace(each[0], values=sum(one.values for one in each[1:]) + each[0].values)

    poses = [rig] if rig else [(scale, 0.0) for scale in scales_for(*sizes, scales)]
    [(_, start)] = guesses(map(summed, poses), *sizes, 1)
    return finish(begin(pairs, start))
