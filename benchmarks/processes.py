"""Running a command as a user would, and what it took."""

import os
import subprocess
import sys
import time
from typing import NamedTuple

from casd.errors import Failure


class Usage(NamedTuple):
    seconds: float
    core_seconds: float
    peak_gb: float

    def __str__(self) -> str:
        return f"{self.core_seconds:.0f} core-s; peak {self.peak_gb:.2f} GB"


def casd(*arguments: object) -> Usage:
    return python("-m", "casd.cli", *arguments)


def python(*arguments: object) -> Usage:
    """Its messages go to stderr, which keeps stdout for the figures."""
    start, words = time.perf_counter(), list(map(str, arguments))
    process = subprocess.Popen([sys.executable, *words], stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise Failure(f"`python {' '.join(words[:3])}` failed.")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Usage(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak / 1e9)
