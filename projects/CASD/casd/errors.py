"""The failures that users can act on, and how entry points report them."""

import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager


class Failure(Exception):
    """Entry points print the message, with no traceback, and exit with `status`."""

    status = 1


class InputError(Failure):
    status = 2


class Stopped(Failure):
    status = 130


@contextmanager
def handling_stop_signals(handler: Callable[..., object]) -> Iterator[None]:
    before = {number: signal.signal(number, handler) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


@contextmanager
def explaining_failures() -> Iterator[None]:
    """Turn what the machine can do to a run into a `Failure` that says what to do."""
    try:
        with handling_stop_signals(signal.default_int_handler):
            yield
    except KeyboardInterrupt:
        raise Stopped("Stopped.") from None
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not any(
            m in str(error) for m in ("out of memory", "allocate memory")
        ):
            raise
        raise Failure(
            "Out of memory. Lower SOLVER.IMS_PER_PASS, PROPOSALS.PER_STEP or INPUT.MIN_SIZE_TRAIN; "
            "--resume goes on from the last checkpoint."
        ) from None
    except OSError as error:
        if error.filename is None and error.strerror is None:
            raise
        raise Failure(f"{error.filename or 'Cannot go on'}: {error.strerror}.") from None


@contextmanager
def exiting_on_failure() -> Iterator[None]:
    try:
        with explaining_failures():
            yield
    except Failure as failure:
        print(f"casd: {failure}", file=sys.stderr)
        sys.exit(failure.status)


def listing(names: Sequence[object], limit: int = 10) -> str:
    """Names for a message, cut short when there are many."""
    shown = ", ".join(str(name) for name in names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit} more"
