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
    """The renders against one real domain. Terms are in units of the real set's spread."""

    gap: float  # the mean of the terms
    interval: Interval
    floor: float  # the gap between two samples of the real set, at these sample sizes
    terms: dict[str, float]
    raw: dict[str, float]
    term_intervals: dict[str, Interval]
    term_floors: dict[str, float]
    renders: int
    real_images: int
    conclusive: bool  # false with too few images for a verdict
    verdict: str
    findings: list[str]
    # `camera` and `content`, which add up to the gap, and what the labels show of each class.
    diagnosis: dict[str, Any]
    features: tuple[Features, Features] = field(repr=False, compare=False)  # renders, and real
    # The real images that a report may show and advise on. None of them is a test image.
    examples: Features = field(repr=False, compare=False)

    @classmethod
    def of(
        cls, synthetic: Features, real: Features, comparison: Comparison, examples: Features
    ) -> "DomainGap":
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
                "classes": {},
                "advice": [],
            },
        )

    def to_dict(self) -> dict:
        entries = deepcopy(
            {
                name: value
                for name, value in vars(self).items()
                if name not in ("features", "examples")
            }
        )
        return entries.pop("terms") | entries


@dataclass(frozen=True)
class Measurement:
    gap: float  # halfway between the mean domain and the worst one
    interval: Interval
    floor: float
    domains: dict[str, DomainGap]  # under each folder as it was typed
    size: int
    tone_mapping: str | None = None  # how linear images were shown, where no recipe said
    skipped: list[str] = field(default_factory=list)

    @classmethod
    def of(
        cls,
        pairs: Mapping[str, tuple[Features, Features]],
        size: int,
        examples: Mapping[str, Features],
    ) -> "Measurement":
        """From the features of the renders and of the real images, for each domain."""
        compared = {name: compare(*pair) for name, pair in pairs.items()}
        domains = {
            name: DomainGap.of(*pairs[name], compared[name], examples[name]) for name in pairs
        }
        gap = float(combine([domain.gap for domain in domains.values()]))
        resampled = combine([comparison.resampled.mean(1) for comparison in compared.values()])
        floor = float(combine([domain.floor for domain in domains.values()]))
        return cls(gap, interval(gap, resampled), floor, domains, size)

    def to_dict(self) -> dict:
        return vars(self) | {"domains": {k: domain.to_dict() for k, domain in self.domains.items()}}
