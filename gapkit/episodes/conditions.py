"""The conditions that are compared: arms, numbers of shots, and the variants of each."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import product

from gapkit.errors import GapkitError, unknown

ALL = "all"
REAL, SYNTHETIC, RECIPE, HAND_SET = "real", "synthetic", "recipe", "hand-set"
PSEUDO_LABELS, REAL_PSEUDO_LABELS = WITH_PSEUDO_LABELS = "pseudo-labels", "real-pseudo-labels"
ALL_REAL, PRETRAINED = "all-real", "pretrained"
DEFAULT_ARMS, DEFAULT_SHOTS = (REAL, SYNTHETIC, RECIPE), (1, 5, 10)
WITH_RECIPE = (RECIPE, PSEUDO_LABELS)
WITH_RENDERS = (SYNTHETIC, HAND_SET, *WITH_RECIPE)
ARMS = (REAL, REAL_PSEUDO_LABELS, *WITH_RENDERS, ALL_REAL, PRETRAINED)
# Each arm with renders, with the arm that lacks only those. The answer prefers earlier ones.
COUNTERPARTS = {PSEUDO_LABELS: REAL_PSEUDO_LABELS, RECIPE: REAL, HAND_SET: REAL, SYNTHETIC: REAL}
VARIANTS = ("evaluator", "format", "renders", "mixing")

Shots = int | str


@dataclass(frozen=True)
class Condition:
    """One cell of the experiment. A variant that does not apply to the arm is None."""

    domain: str
    arm: str
    shots: Shots
    evaluator: str
    format: str | None = None
    renders: int | None = None
    mixing: str | None = None

    def differences(self, other: Condition) -> list[str]:
        """Return the names of the fields that are set in both, and differ."""
        ours, theirs = asdict(self), asdict(other)
        comparable = (name for name in ours if None not in (ours[name], theirs[name]))
        return [name for name in comparable if ours[name] != theirs[name]]


def varying(rows: Sequence[Mapping], names: Iterable[str]) -> list[str]:
    """Return the columns in `names` that take more than one value."""
    return [name for name in names if len({row.get(name) for row in rows} - {None}) > 1]


def listed(values: object) -> list:
    """Return the distinct items of a value or a sequence, splitting strings at commas."""
    items = values if isinstance(values, list | tuple | range) else [values]
    split = (item.split(",") if isinstance(item, str) else [item] for item in items)
    return list(dict.fromkeys(part for parts in split for part in parts if part not in ("", None)))


def read_counts(values: object, what: str) -> list[Shots]:
    """Parse whole numbers and `all`, and return them sorted, with `all` last."""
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
    """Yield the conditions, with repeats. A variant is (format, number of renders, mixing)."""
    fixed_shots: dict[str, Sequence[Shots]] = {ALL_REAL: [ALL], PRETRAINED: [0]}
    for evaluator, arm in product(evaluators, arms):
        for count in fixed_shots.get(arm, shots):
            base = Condition(domain, arm, count, evaluator)
            if arm in WITH_RENDERS:
                for kind, renders, mixing in variants:
                    yield replace(
                        base, format=kind, renders=renders, mixing=mixing if count else None
                    )
            elif count or arm == PRETRAINED:
                yield base
