"""Telling the boxes that a detector drew from those that people did."""

import json
from collections.abc import Mapping, Sequence

from casd.data.dataset import Detections, TaggedImage

MODEL_LABELLED = "model-labelled"
RECORD_FILE = "review/model_labels.json"


def record_text(classes: Sequence[str], labels: Mapping[str, tuple[TaggedImage, Detections]]) -> str:
    """RECORD_FILE: the model's boxes on each exported photo, by the photo's path within the export."""
    boxes = {
        name: [[classes[k], *box] for k, box in zip(found.classes, found.boxes.tolist(), strict=True)]
        for name, (_, found) in labels.items()
    }
    return json.dumps({"contents": MODEL_LABELLED, "boxes": boxes}) + "\n"
