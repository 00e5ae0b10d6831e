"""COCO JSON, with or without boxes."""

from pathlib import Path
from typing import Any

from casd.data.readers.entries import Annotations, Entry, Label, numbers, stated_size, written_name
from casd.data.readers.provenance import MODEL_LABELLED
from casd.data.readers.shapes import around
from casd.data.readers.splits import split_named
from casd.errors import listing

Item = dict[str, Any]


def read_coco(path: Path, content: Item) -> Annotations:
    categories, images = _by_id(content["categories"], "categories"), _by_id(content["images"], "images")
    annotations = content.get("annotations") or []
    for key, known in ("image_id", images), ("category_id", categories):
        if unknown := sorted({_id(annotation[key]) for annotation in annotations} - known.keys()):
            raise ValueError(f"annotations have a {key} that is not listed: {listing(unknown)}")

    names = {key: written_name(category["name"]) for key, category in categories.items()}
    by_model = _is_ours(content, annotations)
    entries = {key: _entry(image, by_model) for key, image in images.items()}
    for annotation in annotations:
        entry = entries[_id(annotation["image_id"])]
        is_crowd = annotation.get("iscrowd") in (1, "1")
        entry.labels.append(Label(names[_id(annotation["category_id"])], _box(annotation), is_crowd))
        entry.by_model &= "score" in annotation

    used = {_id(annotation["category_id"]) for annotation in annotations}
    # Roboflow lists the project itself as a category, the parent of the real ones.
    parents = {(str(category.get("supercategory")), key) for key, category in categories.items()}
    real = [
        key
        for key in sorted(categories, key=lambda key: (len(key), key) if key.isdecimal() else (0, ""))
        if key in used or not _is_parent(key, names[key], parents)
    ]
    return Annotations(
        path,
        list(entries.values()),
        path.parent,
        classes=[names[key] for key in real],
        keeps_order=True,
        category_ids={names[key]: categories[key]["id"] for key in reversed(real)},
        metric="coco",
    )


def _is_parent(key: str, name: str, parents: set[tuple[str, str]]) -> bool:
    return (name, key) not in parents and any(parent == name for parent, _ in parents)


def _is_ours(content: Item, annotations: list[Item]) -> bool:
    info = content.get("info")
    if info == {}:  # format 1 left no mark
        return bool(annotations) and all("score" in annotation for annotation in annotations)
    return isinstance(info, dict) and info.get("contents") in (MODEL_LABELLED, "detections")


def _entry(image: Item, by_model: bool) -> Entry:
    return Entry(
        [str(image["file_name"])],
        stated_size=stated_size(image.get("width"), image.get("height")),
        source_id=image["id"],
        split=split_named(str(image.get("split") or image.get("subset"))),
        by_model=by_model,
    )


def _by_id(items: list[Item], kind: str) -> dict[str, Item]:
    by_id: dict[str, Item] = {}
    for item in items:
        if by_id.setdefault(_id(item["id"]), item) != item:
            raise ValueError(f"two {kind} have the id {item['id']}")
    return by_id


def _id(value: object) -> str:
    """One key for 7, 7.0 and "7"."""
    return str(value).removesuffix(".0")


def _box(annotation: Item) -> list[float] | None:
    outlines = annotation.get("segmentation")
    if not annotation.get("bbox") and isinstance(outlines, list) and any(outlines):
        return around(numbers(value for outline in outlines for value in outline))
    try:
        x, y, width, height = numbers(annotation.get("bbox") or [0, 0, 0, 0])
    except ValueError, TypeError:
        raise ValueError(f"a bbox of image {annotation['image_id']} is not four numbers") from None
    return [x, y, x + width, y + height] if x or y or width or height else None
