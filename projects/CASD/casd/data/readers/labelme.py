"""labelme's JSON: a file for each photo."""

import math
from typing import Any

from casd.data.readers.entries import Entry, Label, numbers, stated_size, written_name
from casd.data.readers.shapes import around, around_ellipse


def labelme_entry(content: dict[str, Any]) -> Entry:
    labels = [Label(written_name(shape["label"]), _box(shape)) for shape in content["shapes"]]
    labels += [Label(name) for name, is_ticked in (content.get("flags") or {}).items() if is_ticked]
    return Entry(
        [str(content["imagePath"])],
        [label for label in labels if label.name != "__ignore__"],
        stated_size(content.get("imageWidth"), content.get("imageHeight")),
    )


def _box(shape: dict[str, Any]) -> list[float] | None:
    points = numbers(value for point in shape["points"] for value in point)
    if shape.get("shape_type") == "circle":  # its centre, and a point on it
        radius = math.dist(points[:2], points[2:])
        return around_ellipse(points[0], points[1], radius, radius)
    return around(points)
