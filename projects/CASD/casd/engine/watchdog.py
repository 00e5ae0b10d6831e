"""Noticing a training step that has stalled, and naming the process that holds it up.

Processes wait for each other without limit, since preparation and scoring can take hours. Within training
steps each counts its progress in shared memory, and the launcher, which no GPU can block, watches the counts.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import Structure, c_bool, c_int64
from multiprocessing.sharedctypes import RawArray

PATIENCE_SECONDS = 300
BEAT_SECONDS = 0.25


class Pulse(Structure):
    """One process's signs of life."""

    _fields_ = (
        ("beats", c_int64),  # counted by a thread, so they stop only if the whole process does
        ("marks", c_int64),  # counted at the same points of a step in every process
        ("in_step", c_bool),
        ("exchanging", c_bool),  # it has done its part, and needs the others'
    )


_pulse = Pulse()  # this process's; nobody reads it unless there is a launcher


@contextmanager
def watching(in_step: bool = True) -> Iterator[None]:
    """Around the training steps; and with False, around long work between them."""
    before, _pulse.in_step = _pulse.in_step, in_step
    try:
        yield
    finally:
        _pulse.in_step = before


@contextmanager
def exchanging() -> Iterator[None]:
    """Around the parts of a step that may wait for the other processes."""
    _pulse.marks += 1
    _pulse.exchanging = True
    try:
        yield
    finally:
        _pulse.exchanging = False
        _pulse.marks += 1


class Watchdog:
    """Made by a machine's launcher, and handed to each process that it starts."""

    def __init__(self, processes: int) -> None:
        self.pulses = RawArray(Pulse, processes)
        self.marks: list[int] = []
        self.still_seconds = 0.0

    def attach(self, local_rank: int) -> None:
        """Report this process's pulse from now on."""
        global _pulse
        _pulse = self.pulses[local_rank]
        threading.Thread(target=_beat, daemon=True).start()

    def still_for(self, seconds: float) -> float:
        """How long no step has advanced. Polls are added up, so that time spent suspended does not count."""
        marks = [pulse.marks for pulse in self.pulses]
        if marks == self.marks and all(pulse.in_step for pulse in self.pulses):
            self.still_seconds += seconds
        else:
            self.marks, self.still_seconds = marks, 0
        return self.still_seconds

    def missing(self) -> list[int]:
        """The local ranks that are frozen, or else those that are furthest behind and wait for nobody."""
        beats = [pulse.beats for pulse in self.pulses]
        time.sleep(4 * BEAT_SECONDS)
        pulses = list(enumerate(self.pulses))
        frozen = [rank for rank, pulse in pulses if pulse.beats == beats[rank]]
        behind = [rank for rank, pulse in pulses if pulse.marks == min(self.marks) and not pulse.exchanging]
        return frozen or behind


def _beat() -> None:
    while True:
        _pulse.beats += 1
        time.sleep(BEAT_SECONDS)
