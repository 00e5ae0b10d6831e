"""Boxes as COCO files, written an image at a time, as there can be millions."""

import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

from casd.data.dataset import Dataset, Detections, TaggedImage
from casd.data.readers.provenance import MODEL_LABELLED
from casd.reporting.labels import Labels

CocoItem = dict[str, Any]

DETECTIONS_INFO = {"description": "Detections by CASD", "generator": "casd", "contents": "detections"}
LABELS_INFO = {
    "description": "Model-labelled by CASD: a detector drew these boxes",
    "generator": "casd",
    "contents": MODEL_LABELLED,
}


def image_entry(image: TaggedImage) -> CocoItem:
    return {"file_name": image.name, "width": image.width, "height": image.height}


def write_coco(
    file: IO[bytes],
    info: CocoItem,
    classes: Sequence[str],
    results: Iterable[tuple[CocoItem, Detections]],
    thresholds: Sequence[float] | None = None,
) -> int:
    """Write a data set whose annotations have scores, and return its number of images. Ids count from 1."""
    categories: list[CocoItem] = [
        {"id": number, "name": name} for number, name in enumerate(classes, start=1)
    ]
    for category, threshold in zip(categories, thresholds or [], strict=False):
        category["threshold"] = threshold
    file.write(f'{{"info": {json.dumps(info)},\n"images": ['.encode())
    with tempfile.TemporaryFile() as later:
        images, annotations = _ListWriter(file), _ListWriter(later)
        for image, found in results:
            images.extend([{"id": images.count + 1} | image])
            annotations.extend(_annotations(found, images.count, first_id=annotations.count + 1))
        file.write(f'],\n"categories": {json.dumps(categories)},\n"annotations": ['.encode())
        later.seek(0)
        shutil.copyfileobj(later, file)
    file.write(b"]}\n")
    return images.count


def write_coco_results(file: IO[bytes], dataset: Dataset, detections: Sequence[Detections]) -> None:
    """The list that pycocotools' `loadRes` and COCO's server take, with the source's own ids."""
    ids = dataset.category_ids or []
    file.write(b"[")
    results = _ListWriter(file)
    for image, found in zip(dataset.images, detections, strict=True):
        results.extend(
            [
                {"image_id": image.source_id, "category_id": ids[label], "bbox": box, "score": score}
                for box, label, score in _rows(found)
                if ids[label] is not None
            ]
        )
    file.write(b"]\n")


class _ListWriter:
    """Writes the items of a JSON list, without its brackets."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.count = file, 0

    def extend(self, items: list[CocoItem]) -> None:
        if items:
            self.file.write(f"{',' if self.count else ''}\n{json.dumps(items)[1:-1]}".encode())
            self.count += len(items)


def _annotations(found: Detections, image_id: int, first_id: int) -> list[CocoItem]:
    crowds = found.difficult.tolist() if isinstance(found, Labels) else [False] * len(found.scores)
    return [
        {
            "id": first_id + k,
            "image_id": image_id,
            "category_id": label + 1,
            "bbox": box,
            "area": round(box[2] * box[3]),
            "iscrowd": int(crowds[k]),
            "segmentation": [],  # CVAT's importer needs the key
            "score": score,
        }
        for k, (box, label, score) in enumerate(_rows(found))
    ]


def _rows(found: Detections) -> Iterator[tuple[list[float], int, float]]:
    """Each box as x, y, width and height, with its class and score."""
    boxes = [[x1, y1, x2 - x1, y2 - y1] for x1, y1, x2, y2 in found.boxes.tolist()]
    return zip(boxes, found.classes.tolist(), found.scores.tolist(), strict=True)
