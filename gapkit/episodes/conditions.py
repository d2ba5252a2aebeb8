"""What is compared: arms, numbers of shots, and the variants of each."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import product

from gapkit.errors import GapkitError, unknown

ALL = "all"
REAL, SYNTHETIC, RECIPE, HAND_SET = "real", "synthetic", "recipe", "hand-set"
PSEUDO_LABELS, ALL_REAL, PRETRAINED = "pseudo-labels", "all-real", "pretrained"
DEFAULT_ARMS, DEFAULT_SHOTS = (REAL, SYNTHETIC, RECIPE), (1, 5, 10)
WITH_RECIPE = (RECIPE, PSEUDO_LABELS)
WITH_RENDERS = (SYNTHETIC, HAND_SET, *WITH_RECIPE)
ARMS = (REAL, *WITH_RENDERS, ALL_REAL, PRETRAINED)
VARIANTS = ("evaluator", "format", "renders", "mixing")

Shots = int | str


@dataclass(frozen=True)
class Condition:
    """None stands for a variant that makes no difference to the arm."""

    domain: str
    arm: str
    shots: Shots
    evaluator: str
    format: str | None = None
    renders: int | None = None
    mixing: str | None = None

    def differences(self, other: "Condition") -> list[str]:
        pairs = zip(asdict(self).items(), asdict(other).values(), strict=True)
        return [
            name for (name, own), theirs in pairs if None not in (own, theirs) and own != theirs
        ]


def varying(rows: Sequence[Mapping], names: Iterable[str]) -> list[str]:
    """Those of `names` that tell the rows apart."""
    return [name for name in names if len({row.get(name) for row in rows} - {None}) > 1]


def listed(values: object) -> list:
    """One value or several, typed with spaces or with commas, each once."""
    several = values if isinstance(values, list | tuple | range) else [values]
    split = (one.split(",") if isinstance(one, str) else [one] for one in several)
    return list(dict.fromkeys(part for parts in split for part in parts if part not in ("", None)))


def read_counts(values: object, what: str) -> list[Shots]:
    """Whole numbers in order, and then `all`."""
    texts = {str(value).strip().lower() for value in listed(values)}
    if bad := [text for text in texts if text != ALL and not text.isdecimal()]:
        raise GapkitError(f"{what} must be whole numbers from 0, or `all`; got '{bad[0]}'")
    return [*sorted({int(text) for text in texts - {ALL}}), *texts & {ALL}]


def read_arms(values: object) -> list[str]:
    arms = [name.lower().replace("_", "-") for name in listed(values)]
    if bad := [name for name in arms if name not in ARMS]:
        raise unknown("arm", bad[0], ARMS)
    return [arm for arm in ARMS if arm in arms]


def conditions(
    domain: str,
    arms: Sequence[str],
    shots: Sequence[Shots],
    evaluators: Sequence[str],
    variants: Sequence[tuple[str, int, str]],
) -> Iterator[Condition]:
    """`variants` holds each format, number of renders and mixing. Some conditions come twice."""
    for evaluator, arm in product(evaluators, arms):
        own: Sequence[Shots] = {ALL_REAL: [ALL], PRETRAINED: [0]}.get(arm, shots)  # type: ignore[assignment]
        for count in own:
            plain = Condition(domain, arm, count, evaluator)
            if arm in WITH_RENDERS:
                for kind, renders, mixing in variants:
                    yield replace(
                        plain, format=kind, renders=renders, mixing=mixing if count else None
                    )
            elif count or arm == PRETRAINED:
                yield plain
