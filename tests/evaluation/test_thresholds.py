import pytest

from casd.evaluation.thresholds import DEFAULT_THRESHOLD, display_thresholds
from tests.evaluation.builders import found, tagged


def threshold(positives, negatives):
    images = tagged(*[[0]] * len(positives), *[[]] * len(negatives))
    return display_thresholds(images, [found((0, score, 0, 0, 9, 9)) for score in positives + negatives], 1)[
        0
    ]


def test_it_falls_between_tagged_and_untagged_images():
    assert 0.35 < threshold([0.9, 0.9, 0.8, 0.8, 0.45, 0.02], [0.35, 0.3, 0.3, 0.2, 0.1]) < 0.45


@pytest.mark.parametrize(
    "negatives", [[1e-6, 1e-4], [0.8, 0.9], []], ids=["separated", "close", "on every image"]
)
def test_second_objects_show_and_junk_does_not(negatives):
    assert 0.2 < threshold([0.99, 0.98, 0.97], negatives) < 0.65


def test_it_follows_the_scale_of_the_scores():
    assert threshold([9e-4, 8e-4], [2e-4]) == pytest.approx(threshold([0.9, 0.8], [0.2]) / 1000)


def test_a_class_never_tagged_or_never_found_gets_the_default():
    assert display_thresholds(tagged([1]), [found((0, 0.9, 0, 0, 9, 9))], 2) == [DEFAULT_THRESHOLD] * 2
