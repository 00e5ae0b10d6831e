"""The heap of CPU training steps."""

import platform
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")

# Each step needs about 100 MB. A block that outlives it pins a hole too small for the next step.
STEPS = """
from casd.allocator import StepHeap, _own_pages

heap, pins = StepHeap(), []
for step in range(12):
    heap.before_step()
    block = b"x" * ((100 + step) << 20)
    pins.append(bytes((100 + step) << 20))
    del block
    print(_own_pages())
heap.release()
print(_own_pages())
"""


def test_freed_memory_is_kept_between_steps_but_holes_do_not_pile_up():
    output = subprocess.run([sys.executable, "-c", STEPS], capture_output=True, check=True).stdout
    first, *steps, released = map(int, output.split())
    assert first > 3 * released
    assert max(steps) < 3 * first
