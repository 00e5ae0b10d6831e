"""Create ML's JSON, as Roboflow writes it for a folder and labelImg for each photo."""

from typing import Any

from casd.data.readers.entries import Entry, Label, numbers, written_name
from casd.data.readers.shapes import centred

_IMAGE_KEYS = ("image", "imagefilename")


def is_create_ml(record: dict[str, Any]) -> bool:
    drawn = record.get("annotations", record.get("annotation"))
    return isinstance(drawn, list) and any(key in record for key in _IMAGE_KEYS)


def create_ml_entry(record: dict[str, Any]) -> Entry:
    name = next((record[key] for key in _IMAGE_KEYS if key in record), None) or record["image"]
    drawn = record["annotations"] if "annotations" in record else record["annotation"]
    return Entry([str(name)], [_label(item) for item in drawn])


def _label(item: dict[str, Any] | str) -> Label:
    if isinstance(item, str):  # for its classifiers
        return Label(item)
    box = centred(*numbers(item["coordinates"][key] for key in ("x", "y", "width", "height")))
    return Label(written_name(item["label"]), box if any(box) else None)
