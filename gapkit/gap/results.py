"""What `measure` finds."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gapkit.features.feature_set import MIN_FOR_VERDICT, STATISTICS, TERMS, Features
from gapkit.gap import verdict
from gapkit.gap.distances import Comparison, combine, compare, interval

Interval = tuple[float, float]


def _named(values: np.ndarray) -> dict[str, float]:
    return dict(zip(TERMS, values.tolist(), strict=True))


@dataclass(frozen=True)
class DomainGap:
    """The gap between the renders and one real domain.

    The seven terms are `brightness`, `contrast`, `saturation`, `sharpness`, `noise`,
    `embedding_w1` and `centroid`.

    Attributes:
        gap: The mean of `terms`.
        interval: Its 95% bootstrap interval.
        floor: The gap between two samples of the real set, at these sample sizes.
        terms: Each term's distance, in units of the real set's spread.
        raw: Each term's distance before that division. The first five are in 8-bit levels.
        term_intervals: Each term's 95% interval.
        term_floors: Each term's floor.
        renders: The number of distinct renders that were measured.
        real_images: The number of distinct real images that were measured.
        conclusive: False if either number is under 8, which is too few for a verdict.
        verdict: A sentence that compares the gap with its floor.
        findings: The terms that are significantly above their floors, in words, largest first.
        diagnosis: `camera` and `content` are the parts of the gap from the five statistics and
            from the two embedding terms. One statistic can dominate those sums, so
            `camera_over_floor` and `content_over_floor` give each part's median term over its
            floor. If both sets have labels, `classes` holds each class's
            ratios of rendered to real objects, and `advice` says what to change in the renderer.

    Example:
        >>> measured = gapkit.measure("renders", "photographs", size=64, limit=8)
        >>> domain = measured.domains["photographs"]
        >>> domain.real_images, domain.conclusive
        (8, True)
        >>> domain.terms["brightness"] > domain.term_floors["brightness"]
        True
    """

    gap: float
    interval: Interval
    floor: float
    terms: dict[str, float]
    raw: dict[str, float]
    term_intervals: dict[str, Interval]
    term_floors: dict[str, float]
    renders: int
    real_images: int
    conclusive: bool
    verdict: str
    findings: list[str]
    diagnosis: dict[str, Any]
    # For the report: the features of the renders and of the real images.
    features: tuple[Features, Features] = field(repr=False, compare=False)
    # The real images that a report may show and advise on. None of them is a test image.
    examples: Features = field(repr=False, compare=False)

    @classmethod
    def of(
        cls, synthetic: Features, real: Features, comparison: Comparison, examples: Features
    ) -> DomainGap:
        gap, terms = float(comparison.terms.mean()), _named(comparison.terms)
        columns = dict(zip(TERMS, comparison.resampled.T, strict=True))
        findings = verdict.findings(synthetic, real, comparison)
        return cls(
            gap=gap,
            interval=interval(gap, comparison.resampled.mean(1)),
            floor=float(comparison.floor.mean()),
            terms=terms,
            raw=_named(comparison.raw),
            term_intervals={name: interval(terms[name], columns[name]) for name in TERMS},
            term_floors=_named(comparison.floor.mean(0)),
            renders=synthetic.images,
            real_images=real.images,
            conclusive=min(synthetic.images, real.images) >= MIN_FOR_VERDICT,
            verdict=verdict.verdict(synthetic, real, comparison, findings),
            findings=findings,
            features=(synthetic, real),
            examples=examples,
            diagnosis={
                "camera": float(comparison.terms[: len(STATISTICS)].sum() / len(TERMS)),
                "content": float(comparison.terms[len(STATISTICS) :].sum() / len(TERMS)),
                **verdict.over_floors(comparison),
                "classes": {},
                "advice": [],
            },
        )

    def to_dict(self) -> dict:
        """Return the fields as `--json` prints them, with the seven terms at the top level."""
        for_report = ("features", "examples")
        entries = deepcopy({k: v for k, v in vars(self).items() if k not in for_report})
        return entries.pop("terms") | entries


@dataclass(frozen=True)
class Measurement:
    """What `measure` found.

    Attributes:
        gap: The combined gap: halfway between the mean over the domains and the worst domain.
        interval: Its 95% bootstrap interval.
        floor: The domains' floors, combined in the same way. No recipe can be expected to beat it.
        domains: Each domain's gap, keyed by its folder as it was given.
        size: The working size in pixels.
        tone_mapping: `auto-srgb` if linear images were measured without a recipe, else None.
        skipped: A line for each image that could not be read, with the cause.

    Example:
        >>> measured = gapkit.measure("renders", "photographs", size=64, limit=8)
        >>> list(measured.domains), measured.size, measured.skipped
        (['photographs'], 64, [])
    """

    gap: float
    interval: Interval
    floor: float
    domains: dict[str, DomainGap]
    size: int
    tone_mapping: str | None = None
    skipped: list[str] = field(default_factory=list)

    @classmethod
    def of(
        cls,
        pairs: Mapping[str, tuple[Features, Features]],
        size: int,
        examples: Mapping[str, Features],
    ) -> Measurement:
        """Compare each domain's pair of features: the renders', and the real images'."""
        compared = {name: compare(*pair) for name, pair in pairs.items()}
        domains = {
            name: DomainGap.of(*pairs[name], compared[name], examples[name]) for name in pairs
        }
        gap = float(combine([domain.gap for domain in domains.values()]))
        resampled = combine([comparison.resampled.mean(1) for comparison in compared.values()])
        floor = float(combine([domain.floor for domain in domains.values()]))
        return cls(gap, interval(gap, resampled), floor, domains, size)

    def to_dict(self) -> dict:
        """Return the fields as `--json` prints them."""
        return vars(self) | {"domains": {k: domain.to_dict() for k, domain in self.domains.items()}}
