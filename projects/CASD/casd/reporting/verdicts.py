"""Telling the user which classes a run has learnt soundly, and what to do about the others."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, TypedDict

from casd.errors import listing
from casd.evaluation.signals import Signals

FEWEST_PHOTOS = 10
ALWAYS_TOGETHER = 0.8
TINY = 1 / 30**2  # of a photo's area
DRAW = "box about five photos of it (`casd label --to-correct` picks them) and train again with --boxes"


class Limits(NamedTuple):
    """tools/accuracy.py says how well these tell good classes from bad."""

    most_fill: float = 0.5
    most_tangle: float = 0.6
    least_agreement: float = 0.6


LIMITS = Limits()


class Verdict(TypedDict):
    """A checkpoint's `verdicts` holds one for each class."""

    sound: bool
    reason: str
    advice: str
    signals: Signals


def verdict_of(signals: Signals, limits: Limits = LIMITS) -> Verdict:
    reason, advice = _doubt(signals, limits) or ("", "")
    return Verdict(sound=not reason, reason=reason, advice=advice, signals=signals)


def _doubt(signals: Signals, limits: Limits) -> tuple[str, str] | None:
    if signals["photos"] < FEWEST_PHOTOS:
        return f"Fewer than {FEWEST_PHOTOS} photos have its tag, too few to judge by.", "Add photos of it."
    # Once the user has drawn some, boxes that fill the photo or overlap are no sign of failure.
    is_filling = signals["fill"] > limits.most_fill and not signals["drawn"]
    is_tangled = signals["tangle"] > limits.most_tangle and not signals["drawn"]
    if not (is_filling or is_tangled or signals["agreement"] < limits.least_agreement):
        return None

    if signals["company"] > ALWAYS_TOGETHER and not signals["drawn"]:
        reason = (
            "It is nearly always tagged along with another class, so tags cannot say which object is which."
        )
        return reason, f"Add photos that have it alone, or {DRAW}."
    if is_filling:
        reason = (
            "Its boxes fill most of the photo, so the detector may have learnt the scene and not the object."
        )
        return reason, f"If it is smaller than that, add photos of the same scenes without it, or {DRAW}."
    if is_tangled:
        reason = (
            "Its boxes lie inside one another, or on another class's: a part, a group or the wrong thing."
        )
        return reason, f"To show what you mean, {DRAW}."
    reason = "The detector does not find the boxes that it was trained on, so they may have little in common."
    if 0 < signals["size"] < TINY:
        return reason, "It is tiny: cut the photos into tiles, train on those, and predict with --tiles."
    is_guessed = signals["drawn"] < signals["photos"]
    return reason, f"Check its tags, then {DRAW}." if is_guessed else "Check its boxes, and add photos of it."


def verdict_headline(verdicts: Sequence[Verdict]) -> str:
    sound = sum(verdict["sound"] for verdict in verdicts)
    return f"{sound} of {len(verdicts)} {'class looks' if len(verdicts) == 1 else 'classes look'} sound."


def doubts(classes: Sequence[str], verdicts: Sequence[Verdict]) -> dict[tuple[str, str], list[str]]:
    """The doubtful classes, grouped by their reason and advice."""
    groups = defaultdict(list)
    for name, verdict in zip(classes, verdicts, strict=True):
        if not verdict["sound"]:
            groups[verdict["reason"], verdict["advice"]].append(name)
    return groups


def verdict_text(classes: Sequence[str], verdicts: Sequence[Verdict]) -> str:
    lines = [
        f"  Doubtful: {listing(names, limit=30)}\n    {reason}\n    {advice}"
        for (reason, advice), names in doubts(classes, verdicts).items()
    ]
    return "\n".join([verdict_headline(verdicts), *lines])
