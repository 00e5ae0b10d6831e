"""COCO JSON, with or without boxes."""

import json
from pathlib import Path
from typing import Any

from casd.data.dataset import Dataset
from casd.data.readers.entries import Entry, Label, assemble, numbers
from casd.data.readers.locate import locate
from casd.data.readers.text import read_bytes
from casd.errors import InputError, listing


def is_coco(path: Path) -> bool:
    """By a key, not by parsing, so that a broken file is reported and not passed over."""
    return b'"file_name"' in read_bytes(path).replace(b"\0", b"")


def read_coco(path: Path, images: Path | None = None) -> Dataset:
    try:
        content = json.loads(read_bytes(path))
        categories = _by_id(content["categories"], "categories")
        listed = _by_id(content["images"], "images")
        entries = _entries(listed, categories, content.get("annotations") or [])
        spellings = [[str(image["file_name"])] for image in listed.values()]
    except UnicodeDecodeError:
        raise InputError(f"{path}: the encoding is not UTF-8; save it as UTF-8") from None
    except KeyError as key:
        raise InputError(f"{path}: not valid COCO JSON: the key {key} is missing") from None
    except (ValueError, TypeError, AttributeError, RecursionError, OverflowError) as error:
        raise InputError(f"{path}: not valid COCO JSON: {error}") from None
    # Roboflow lists the project itself as a category, the parent of the real ones.
    parents = {str(category.get("supercategory")) for category in categories.values()}
    classes = {str(category["name"]) for category in categories.values()} - parents
    ids = {str(category["name"]): category["id"] for category in categories.values()}
    return assemble(path, locate(spellings, path, path.parent, images), entries, classes, "coco", ids)


def _by_id(items: list[dict[str, Any]], kind: str) -> dict[str, dict[str, Any]]:
    by_id: dict[str, dict[str, Any]] = {}
    for item in items:
        if by_id.setdefault(_id(item["id"]), item) != item:
            raise ValueError(f"two {kind} have the id {item['id']}")
    return by_id


def _id(value: object) -> str:
    """One key for 7, 7.0 and "7"."""
    return str(value).removesuffix(".0")


def _entries(images: dict[str, dict], categories: dict[str, dict], annotations: list[dict]) -> list[Entry]:
    for key, known in ("image_id", images), ("category_id", categories):
        if unknown := sorted({_id(annotation[key]) for annotation in annotations} - known.keys()):
            raise ValueError(f"annotations have a {key} that is not listed: {listing(unknown)}")
    names = {key: str(category["name"] or "") for key, category in categories.items()}
    entries = {
        key: Entry([], (image.get("width", 0), image.get("height", 0)), source_id=image["id"])
        for key, image in images.items()
    }
    for annotation in annotations:
        name = names[_id(annotation["category_id"])]
        label = Label(name, _box(annotation), difficult=annotation.get("iscrowd") in (1, "1"))
        entries[_id(annotation["image_id"])].labels.append(label)
    return list(entries.values())


def _box(annotation: dict[str, Any]) -> list[float] | None:
    try:
        x, y, width, height = numbers(annotation.get("bbox") or [0, 0, 0, 0])
    except (ValueError, TypeError):
        raise ValueError(f"a bbox of image {annotation['image_id']} is not four numbers") from None
    return [x, y, x + width, y + height] if x or y or width or height else None
