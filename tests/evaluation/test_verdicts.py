from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from casd.data.dataset import Detections, TaggedImage
from casd.data.seeds import DRAWN, Seeds
from casd.evaluation.signals import class_signals
from casd.reporting.verdicts import verdict_of

LEFT, RIGHT, WHOLE, TINY = [0, 0, 30, 30], [60, 60, 90, 90], [1, 1, 99, 99], [50, 50, 52, 52]


def verdict(boxes, classes=None, found=None, photos=12, origin="", detected=None):
    """Of class 0, where every photo is alike. The detector finds the seeds unless it is given `found`."""
    seeds = Seeds(boxes, classes or [0] * len(boxes), [1] * len(boxes), origin)
    image = TaggedImage("a", Path(), 100, 100, tuple(sorted(set(seeds.classes.tolist()))))
    detections = Detections(seeds.boxes, seeds.classes, seeds.weights)
    detections = replace(detections, boxes=np.float32(found)) if found else detections
    signals = class_signals(
        [image] * photos, [seeds] * photos, dict.fromkeys(range(detected or photos), detections), 3
    )
    assert not verdict_of(signals[2])["sound"]  # a class with no photo
    return verdict_of(signals[0])


@pytest.mark.parametrize(
    "case",
    [
        {"boxes": [LEFT, RIGHT]},
        {"boxes": [LEFT, RIGHT], "classes": [0, 1]},  # always together, yet told apart
        {"boxes": [LEFT], "detected": 2},
        {"boxes": [WHOLE, RIGHT], "origin": DRAWN},
    ],
)
def test_sound_classes(case):
    assert verdict(**case)["sound"]


@pytest.mark.parametrize(
    ("case", "reason", "advice"),
    [
        ({"boxes": [LEFT], "photos": 9}, "Fewer than 10 photos", "Add photos"),
        ({"boxes": [WHOLE]}, "fill most of the photo", "without it"),
        ({"boxes": [LEFT, [5, 5, 15, 15]]}, "inside one another", "--boxes"),
        ({"boxes": [LEFT, LEFT], "classes": [0, 1]}, "along with another class", "alone"),
        ({"boxes": [LEFT], "found": [RIGHT]}, "does not find", "--boxes"),
        ({"boxes": [LEFT], "found": [RIGHT], "origin": DRAWN}, "does not find", "Check its boxes"),
        ({"boxes": [TINY], "found": [RIGHT]}, "does not find", "tiles"),
    ],
)
def test_doubtful_classes_get_their_reason_and_advice(case, reason, advice):
    given = verdict(**case)
    assert not given["sound"] and reason in given["reason"] and advice in given["advice"]


def test_overlapping_seeds_are_no_fault_once_some_photos_are_drawn():
    signals = verdict([LEFT, LEFT], [0, 1])["signals"]
    assert verdict_of(signals | {"drawn": 5})["sound"]
