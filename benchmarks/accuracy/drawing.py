"""Playing the user who draws boxes on a few photos, with a set's annotations."""

import csv
import json
import shutil
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from casd.data.dataset import Dataset


def rows_that_fill(dataset: Dataset, per_class: float, order: Iterable[int]) -> list[int]:
    """The first photos in `order` that give every class `per_class` photos, or all that it has."""
    rows, counts = [], Counter[int]()
    for row in order:
        tags = dataset.images[row].tags
        if any(counts[tag] < per_class for tag in tags):
            rows.append(row)
            counts.update(tags)
    return rows


def listed_rows(dataset: Dataset, review_list: Path) -> list[int]:
    with review_list.open(encoding="utf-8-sig") as file:
        names = {line["image"] for line in csv.DictReader(file)}
    return [row for row, image in enumerate(dataset.images) if image.name in names]


def write_boxes(dataset: Dataset, rows: Sequence[int], folder: Path) -> Path:
    """Copies of these photos and their boxes as COCO data, in a new folder."""
    assert dataset.objects
    folder.mkdir()
    images, annotations = [], []
    for row in rows:
        image, objects = dataset.images[row], dataset.objects[row]
        name = f"{row}{image.path.suffix}"
        shutil.copyfile(image.path, folder / name)
        images.append({"id": row, "file_name": name, "width": image.width, "height": image.height})
        for (x1, y1, x2, y2), label in zip(objects.boxes.tolist(), objects.classes.tolist(), strict=True):
            if x2 > x1 and y2 > y1:
                annotations.append(
                    {"image_id": row, "category_id": label, "bbox": [x1, y1, x2 - x1, y2 - y1]}
                )
    coco = {
        "images": images,
        "annotations": [each | {"id": number} for number, each in enumerate(annotations, 1)],
        "categories": [{"id": label, "name": name} for label, name in enumerate(dataset.classes)],
    }
    path = folder / "boxes.json"
    path.write_text(json.dumps(coco))
    return path
