from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import torch

from casd.errors import InputError
from casd.modeling.boxes import pairwise_iou
from casd.proposals.grouping import group_patches
from casd.proposals.selective_search import selective_search

OBJECTS = np.array([[0.1, 0.25, 0.4, 0.75], [0.6, 0.125, 0.9, 0.375], [0.7, 0.75, 0.8, 0.875]], np.float32)
needs_contrib = pytest.mark.skipif(not hasattr(cv2, "ximgproc"), reason="OpenCV lacks its contrib modules")


def paint(h, w, colours):
    """The objects in colours 1 to 3, on colour 0."""
    labels = np.zeros((h, w), int)
    for label, (x1, y1, x2, y2) in enumerate((OBJECTS * [w, h, w, h]).round().astype(int), start=1):
        labels[y1:y2, x1:x2] = label
    return colours[labels]


def tokens():
    rng = np.random.default_rng(0)
    return (paint(16, 20, rng.normal(size=(4, 32))) + rng.normal(5, 0.2, (16, 20, 32))).astype(np.float32)


def photo(h, w):
    return paint(h, w, np.array([[20, 20, 20], [250, 0, 0], [0, 250, 0], [0, 90, 250]], np.uint8))


def best_ious(boxes):
    return pairwise_iou(torch.from_numpy(OBJECTS), torch.from_numpy(boxes)).amax(dim=1)


def assert_well_formed(boxes):
    assert boxes.dtype == np.float32
    assert boxes[0].tolist() == [0, 0, 1, 1]
    assert boxes.min() >= 0 and boxes.max() <= 1
    assert (boxes[:, 2:] > boxes[:, :2]).all()
    assert len(np.unique(boxes, axis=0)) == len(boxes)


def test_grouping_finds_each_object_exactly():
    boxes = group_patches(tokens())
    assert_well_formed(boxes)
    assert best_ious(boxes).min() > 0.999


def test_grouping_keeps_the_largest_boxes():
    everything = group_patches(tokens(), limit=10_000)
    assert (np.diff((everything[:, 2:] - everything[:, :2]).prod(axis=1)) < 1e-6).all()
    assert np.array_equal(group_patches(tokens(), limit=50), everything[:50])


def test_grouping_joins_the_most_alike_neighbours_first():
    boxes = group_patches(np.array([[[1, 0], [1, 0.1], [0, 1], [0.1, 1]]], np.float32))
    assert (4 * boxes[:, ::2]).tolist() == [[0, 4], [0, 2], [2, 4], [0, 1], [1, 2], [2, 3], [3, 4]]


@pytest.mark.parametrize("shape", [(1, 1), (1, 7), (7, 1), (24, 32)])
@pytest.mark.parametrize("value", [0, 1])
def test_grouping_takes_flat_tokens(shape, value):
    assert_well_formed(group_patches(np.full((*shape, 8), value, np.float32)))


@needs_contrib
@pytest.mark.parametrize("shape", [(120, 160), (400, 1500)])
def test_selective_search_finds_each_object(shape):
    boxes = selective_search(photo(*shape))
    assert_well_formed(boxes)
    assert best_ious(boxes).min() > 0.7


@needs_contrib
@pytest.mark.parametrize("shape", [(1, 1), (16, 16), (2, 3000), (40, 1)])
def test_selective_search_takes_small_and_flat_images(shape):
    assert_well_formed(selective_search(np.full((*shape, 3), 128, np.uint8)))
    assert_well_formed(selective_search(np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)))


def test_selective_search_says_what_to_install(monkeypatch):
    monkeypatch.delattr(cv2, "ximgproc", raising=False)
    with pytest.raises(InputError, match="opencv-contrib-python-headless"):
        selective_search(photo(16, 16))


@pytest.mark.parametrize(
    ("generate", "source"),
    [(group_patches, tokens()), pytest.param(selective_search, photo(80, 100), marks=needs_contrib)],
)
def test_threads_get_the_same_boxes_and_leave_the_input_alone(generate, source):
    original = source.copy()
    expected = generate(source)
    with ThreadPoolExecutor(4) as pool:
        assert all(np.array_equal(boxes, expected) for boxes in pool.map(generate, [source] * 8))
    assert np.array_equal(source, original)
