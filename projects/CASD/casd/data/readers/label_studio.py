"""Label Studio's JSON export. Its CSV and JSON-MIN exports are tables."""

import logging
from pathlib import Path
from typing import Any

from casd.data.images import is_image
from casd.data.readers.cells import names_in
from casd.data.readers.entries import Annotations, Entry, Label, Request, numbers, stated_size
from casd.data.readers.shapes import around, around_ellipse, around_turned
from casd.errors import InputError, listing

logger = logging.getLogger(__name__)

Item = dict[str, Any]


def read_label_studio(path: Path, tasks: list[Item], request: Request) -> Annotations:
    """Predictions are passed over: only what people submitted counts."""
    submitted = [
        [one for one in task.get("annotations") or [] if not one.get("was_cancelled")] for task in tasks
    ]
    results = [_labelling_results(annotations) for annotations in submitted]
    controls = sorted({str(result.get("from_name")) for found in results for result in found})
    if unknown := [name for name in request.tag_columns if name not in controls]:
        raise InputError(f"{path}: has no control named {listing(unknown)}; it has {listing(controls)}")
    wanted = request.tag_columns or [name for name in controls if name not in request.ignore_columns]
    if len(wanted) > 1 and not request.tag_columns:
        raise InputError(f"{path}: has labels from {listing(wanted)}. Name those to read with --tag-column.")

    entries = []
    for task, annotations, found in zip(tasks, submitted, results, strict=True):
        entry = Entry([_image(task["data"], request.image_column)], labelled=bool(annotations))
        for result in found:
            if str(result.get("from_name")) in wanted:
                size = stated_size(result.get("original_width"), result.get("original_height"))
                box = _box(result["value"], size or (1, 1))
                entry.labels += [Label(name, box) for name in names_in(result["value"])]
        entry.boxes_are_fractions = True
        entries.append(entry)
    warn_of_repeats(path, [e.names[0] for e, done in zip(entries, submitted, strict=True) if len(done) > 1])
    has_boxes = any(label.box for entry in entries for label in entry.labels)
    return Annotations(path, entries, path.parent, may_be_answers=not has_boxes)


def warn_of_repeats(path: Path, names: list[str]) -> None:
    if names:
        logger.warning(
            f"{path}: {len(names):,} images were labelled more than once, and the last counts: "
            f"{listing(names, 3)}"
        )


def _labelling_results(annotations: list[Item]) -> list[Item]:
    """Those of the ground truth, or else of the last annotation, that give a class."""
    if not annotations:
        return []
    chosen = max(reversed(annotations), key=lambda one: (bool(one.get("ground_truth")), one.get("id", 0)))
    return [
        result
        for result in chosen["result"]
        if any(key in ("choices", "taxonomy") or key.endswith("labels") for key in result.get("value", {}))
    ]


def _image(data: Item, key: str) -> str:
    images = [value for value in data.values() if isinstance(value, str) and is_image(value.split("?")[0])]
    return str(data[key or "image"] if key or "image" in data or len(images) != 1 else images[0])


def _box(value: Item, size: tuple[float, float]) -> list[float] | None:
    """As fractions of the image. Shapes come in percentages, but are turned in pixels."""

    def pixels(*keys: str) -> list[float]:
        return [share * size[k % 2] / 100 for k, share in enumerate(numbers(value[key] for key in keys))]

    (degrees,) = numbers([value.get("rotation") or 0])
    if "points" in value:
        return around([share / 100 for point in value["points"] for share in numbers(point)])
    if "radiusX" in value:
        x, y, radius_x, radius_y = pixels("x", "y", "radiusX", "radiusY")
        box: list[float] | None = around_ellipse(x, y, radius_x, radius_y, degrees)
    elif "height" in value:
        x, y, width, height = pixels("x", "y", "width", "height")
        box = around_turned([x, y, x + width, y + height], degrees, (x, y))
    else:
        return None
    return box and [side / size[k % 2] for k, side in enumerate(box)]
