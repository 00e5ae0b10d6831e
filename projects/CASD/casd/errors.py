"""The error that users can fix themselves."""

from collections.abc import Sequence


class InputError(Exception):
    """Bad input. Entry points print the message, with no traceback, and exit with status 2."""


def listing(names: Sequence[object], limit: int = 10) -> str:
    """Names for a message, cut short when there are many."""
    shown = ", ".join(str(name) for name in names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit} more"
