"""How well the verdict tells bad classes from good, as it ships and with each set left out in turn."""

import json
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from casd.engine import checkpoints
from casd.evaluation.signals import Signals
from casd.reporting.verdicts import LIMITS, Limits, verdict_of

BAD, GOOD = 20, 60  # AP50 on val
GRID = np.linspace(0.05, 0.95, 19).tolist()


class Case(NamedTuple):
    signals: Signals
    is_bad: bool


def cases_of(run: Path) -> list[Case]:
    """The run's classes that are plainly bad or plainly good."""
    checkpoint, results = checkpoints.read(run), json.loads((run / "val" / "results.json").read_bytes())
    aps = {result["name"]: result["metrics"].get("AP50", BAD) for result in results["classes"]}
    pairs = zip(checkpoint["classes"], checkpoint.get("verdicts", []), strict=False)
    return [
        Case(verdict["signals"], aps[name] < BAD) for name, verdict in pairs if not BAD <= aps[name] <= GOOD
    ]


def verdict_summary(sets: Sequence[Sequence[Case]]) -> str:
    cases = [case for one in sets for case in one]
    lines = [f"The verdict flags {_counts(cases, _flags(cases, LIMITS))}."]
    if len(sets) > 1:
        flags = []
        for left_out in sets:
            others = [case for one in sets if one is not left_out for case in one]
            flags += _flags(left_out, best_limits(others))
        lines.append(f"With its limits fitted to the other sets, it flags {_counts(cases, flags)}.")
    return "\n".join(lines)


def best_limits(cases: Sequence[Case]) -> Limits:
    """Those that flag the most bad classes and fewest good ones, as shares. Of equals, the most central."""
    is_bad = np.array([case.is_bad for case in cases], bool)
    worth = np.where(is_bad, 1 / max(is_bad.sum(), 1), -1 / max((~is_bad).sum(), 1))
    trials = np.array(list(product(GRID, repeat=len(LIMITS))))
    gains = np.array([worth @ _flags(cases, Limits(*trial)) for trial in trials.tolist()])
    best = trials[np.isclose(gains, gains.max())]
    return Limits(*best[np.linalg.norm(best - best.mean(0), axis=1).argmin()].tolist())


def _flags(cases: Sequence[Case], limits: Limits) -> list[bool]:
    return [not verdict_of(case.signals, limits)["sound"] for case in cases]


def _counts(cases: Sequence[Case], flags: Sequence[bool]) -> str:
    bad, good = (
        [flag for case, flag in zip(cases, flags, strict=True) if case.is_bad == side]
        for side in (True, False)
    )
    return f"{sum(bad)} of {len(bad)} classes under {BAD} AP50, and {sum(good)} of {len(good)} over {GOOD}"
