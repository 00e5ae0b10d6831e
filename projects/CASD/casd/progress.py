"""Progress bars, in one style."""

import sys
from collections.abc import Iterable

from tqdm import tqdm

_hidden = False


def hide_progress() -> None:
    """For a process that shares its terminal with the one that shows the bars."""
    global _hidden
    _hidden = True


def announce(text: str) -> None:
    """A line among the bars."""
    if not _hidden:
        tqdm.write(text, sys.stderr)


def progress[T](items: Iterable[T], label: str, total: int | None = None, unit: str = "image") -> Iterable[T]:
    """Show a bar with the time remaining, once the work has lasted a second."""
    return tqdm(
        items, desc=label, total=total, unit=unit, delay=1, mininterval=1, dynamic_ncols=True, disable=_hidden
    )
