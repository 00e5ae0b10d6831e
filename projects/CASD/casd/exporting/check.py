"""Checking that a written file finds what the detector finds."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from detectron2.structures import Instances
from PIL import Image

from casd.data.scenes import draw_scene
from casd.errors import Failure
from casd.modeling.boxes import pairwise_iou

SIZES = (640, 480), (120, 330), (1500, 600)  # of the generated photos
COMPARED = 20  # of each one's best detections
SAME_IOU = 0.8
SAME_SCORE = 0.1  # as a share of it
# The two resize a photo alike only to a grey level, which reorders boxes whose scores nearly tie.
LEAST_AGREEMENT = 0.8


def check_model(path: Path, detect: Callable[[Image.Image], Instances]) -> None:
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    rng, agreed = np.random.default_rng(0), []
    for size in SIZES:
        photo = draw_scene(rng)[0].convert("RGB").resize(size)
        boxes, scores, labels = map(torch.from_numpy, session.run(None, {"image": np.array(photo)}))
        wanted = detect(photo)[:COMPARED]
        is_same = pairwise_iou(wanted.pred_boxes.tensor, boxes) > SAME_IOU
        is_same &= wanted.pred_classes[:, None] == labels
        is_same &= torch.isclose(scores, wanted.scores[:, None], rtol=SAME_SCORE)
        agreed += is_same.any(1).tolist()
    if sum(agreed) < LEAST_AGREEMENT * len(agreed):
        raise Failure(
            f"The exported model gave only {sum(agreed)} of the run's {len(agreed)} best detections on test "
            "pictures, so it was not kept. Upgrade onnxscript and onnxruntime, and try again."
        )
