"""Telling the user which classes a run has learnt soundly, and what to do about the others."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TypedDict

from casd.errors import listing


class Verdict(TypedDict):
    """A checkpoint's `verdicts` holds one for each class."""

    sound: bool
    reason: str
    advice: str
    signals: dict[str, float]


def verdict_of(signals: dict[str, float]) -> Verdict:
    return Verdict(sound=signals["agreement"] > 0.5, reason="", advice="", signals=signals)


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
