import numpy as np
import pytest
import torch

from casd.modeling.postprocessing import Postprocessor
from tests.modeling.cases import DEVICE, random_boxes
from tests.reference.mining import iou

BOXES = torch.tensor([[[0.0, 0, 10, 10]], [[20, 20, 30, 30]], [[5, 5, 5, 9]]], device=DEVICE)


def detect(postprocessor, boxes, scores, tags=None):
    batch = (torch.as_tensor(values, device=DEVICE)[None] for values in (boxes, scores))
    return postprocessor(*batch, [tags])[0]


@pytest.mark.parametrize("columns", [1, 3])
@pytest.mark.parametrize("scale", [1, 1e-12])
def test_matches_plain_nms_however_low_the_scores(columns, scale):
    rng = np.random.default_rng(0)
    boxes = random_boxes(20 * columns, rng).reshape(20, columns, 4)
    scores = rng.random((20, 3), np.float32) * np.float32(scale)
    kept = []
    for r, c in sorted(np.ndindex(scores.shape), key=lambda cell: -scores[cell]):
        box = boxes[r, c % columns].tolist()
        if all(c != label or iou(box, other) <= 0.31 for other, label, _ in kept):
            kept.append((box, c, scores[r, c]))
    found = detect(Postprocessor(0, 0.31, 8), boxes, scores)
    assert list(zip(found.boxes.tolist(), found.classes, found.scores, strict=True)) == kept[:8]


def test_a_box_survives_behind_a_crowd_of_duplicates():
    boxes = BOXES[[0] * 9 + [1]]
    found = detect(Postprocessor(0, 0.3, 2), boxes, torch.linspace(0.9, 0.1, 10)[:, None])
    assert found.boxes.tolist() == BOXES[:2, 0].tolist()


def test_each_image_of_a_batch_gets_what_it_would_alone():
    rng, postprocessor, tags = np.random.default_rng(0), Postprocessor(0, 0.3, 8), [None, (2,), (0, 1)]
    boxes, scores = random_boxes(60, rng).reshape(3, 20, 1, 4), rng.random((3, 20, 3), np.float32)
    together = postprocessor(*(torch.from_numpy(each).to(DEVICE) for each in (boxes, scores)), tags)
    for found, *one in zip(together, boxes, scores, tags, strict=True):
        np.testing.assert_equal(vars(found), vars(detect(postprocessor, *one)))


def test_low_scores_and_empty_boxes_are_dropped():
    scores = torch.tensor([[0.5], [0.05], [0.9]], device=DEVICE)
    assert detect(Postprocessor(0.1, 0.3, 100), BOXES, scores).scores.tolist() == [0.5]
    assert detect(Postprocessor(0.95, 0.3, 100), BOXES, scores).boxes.shape == (0, 4)


def test_each_tag_keeps_its_best_box_and_no_other_class_is_found():
    scores = torch.tensor([[0.9, 0.8, 0], [0.9, 0.7, 1e-9], [0, 0, 0]], device=DEVICE)
    found = detect(Postprocessor(0.1, 0.3, 2), BOXES, scores, tags=(1, 2))
    assert found.classes.tolist() == [1, 2]
    assert found.boxes.tolist() == BOXES[:2, 0].tolist()
    assert len(detect(Postprocessor(0.1, 0.3, 2), BOXES, scores, tags=()).scores) == 0
