"""Records: the dicts that Detectron2 passes to a model, one for each photo.

A record names its photo in one of two ways:
    image        (3, h, w) in INPUT.FORMAT, with the photo's own `height` and `width`, as stock tools give it
    photo        a `TaggedImage`, which training needs for its tags

and may have:
    views        a list of `ViewInput`, holding pixels or cached frozen maps. Default: the test views.
    proposals    `Instances` with `proposal_boxes`, and perhaps `objectness_logits` and `context`
    seeds        `Seeds`
    noise_seed   of everything random that the heads do with this photo
    share_done   the share of training done
    only_tagged  true to find only the photo's tags, and each of them at least once
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.structures import Boxes, Instances
from PIL import Image

from casd.data.dataset import Detections, TaggedImage
from casd.data.sample import Proposals, Sample, render_views
from casd.data.seeds import Seeds
from casd.data.views import LoadedImage, View, place_boxes

Record = dict[str, Any]

_PROPOSAL_FIELDS = "objectness_logits", "context"  # in the order of `Proposals`, after its boxes


def as_record(sample: Sample) -> Record:
    image = sample.image
    record = {
        "photo": image,
        "height": image.height,
        "width": image.width,
        "views": sample.views,
        "seeds": sample.seeds,
        "noise_seed": sample.noise_seed,
        "share_done": sample.share_done,
        "only_tagged": sample.only_tagged,
    }
    if sample.proposals is not None:
        boxes, *columns = sample.proposals
        named = zip(_PROPOSAL_FIELDS, columns, strict=True)
        record["proposals"] = Instances(
            (image.height, image.width),
            proposal_boxes=Boxes(torch.from_numpy(boxes)),
            **{name: torch.from_numpy(column) for name, column in named if column is not None},
        )
    return record


@dataclass(frozen=True)
class RecordReader:
    """Turns a record into a `Sample`, filling in what it leaves out."""

    views: Sequence[View]
    size_multiple: int
    image_format: str  # "BGR" or "RGB"

    def __call__(self, record: Record, share_done: float = 0.0) -> Sample:
        image = record["photo"] if "photo" in record else self._stock_image(record)
        return Sample(
            image,
            views=record.get("views") or render_views(image, self.views, self.size_multiple),
            proposals=_proposals(record["proposals"], image) if "proposals" in record else None,
            seeds=record.get("seeds", Seeds()),
            noise_seed=record.get("noise_seed", 0),
            share_done=record.get("share_done", share_done),
            only_tagged=record.get("only_tagged", False),
        )

    def _stock_image(self, record: Record) -> LoadedImage:
        pixels = record["image"].flip(0) if self.image_format == "BGR" else record["image"]
        photo = Image.fromarray(pixels.permute(1, 2, 0).to("cpu", torch.uint8).numpy())
        path = Path(record.get("file_name", ""))
        width, height = record.get("width", photo.width), record.get("height", photo.height)
        return LoadedImage(path.name, path, width, height, photo=photo)


def _proposals(given: Instances, image: TaggedImage) -> Proposals | None:
    if len(given) == 0:
        return None
    height, width = given.image_size
    boxes = given.proposal_boxes.tensor.cpu().numpy()
    columns = (given.get(name).cpu().numpy() if given.has(name) else None for name in _PROPOSAL_FIELDS)
    return Proposals(place_boxes(boxes, (width, height), (image.width, image.height), False), *columns)


def as_instances(found: Detections, image: TaggedImage) -> Instances:
    return Instances(
        (image.height, image.width),
        pred_boxes=Boxes(torch.from_numpy(found.boxes)),
        scores=torch.from_numpy(found.scores),
        pred_classes=torch.from_numpy(found.classes),
    )


def as_detections(found: Instances) -> Detections:
    columns: list[np.ndarray] = [
        tensor.cpu().numpy() for tensor in (found.pred_boxes.tensor, found.pred_classes, found.scores)
    ]
    return Detections(*columns)
