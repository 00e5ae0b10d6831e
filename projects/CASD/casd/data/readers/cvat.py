"""CVAT's own XML, which its export menu calls "CVAT for images"."""

from pathlib import Path
from xml.etree.ElementTree import Element

from casd.data.readers.entries import Annotations, Entry, Label, numbers, stated_size
from casd.data.readers.shapes import around, around_ellipse, around_turned
from casd.data.readers.splits import split_named


def read_cvat(path: Path, root: Element) -> Annotations:
    if root.find("track") is not None:
        raise ValueError('it holds the tracks of a video; export it as "CVAT for images" or as COCO')
    entries = [
        Entry(
            [image.attrib["name"]],
            [Label(shape.attrib["label"], _box(shape)) for shape in image],
            stated_size(image.get("width"), image.get("height")),
            split=split_named(image.get("subset", "")),
        )
        for image in root.iterfind("image")
    ]
    classes = [
        label.findtext("name", "")
        for label in root.iterfind("meta/*/labels/label")
        if not label.findtext("parent")
    ]
    return Annotations(path, entries, path.parent, classes=classes, keeps_order=bool(classes))


def _box(shape: Element) -> list[float] | None:
    def values(*keys: str) -> list[float]:
        return numbers(shape.attrib[key] for key in keys)

    (degrees,) = numbers([shape.get("rotation", 0)])
    match shape.tag:
        case "box":
            x1, y1, x2, y2 = box = values("xtl", "ytl", "xbr", "ybr")
            return around_turned(box, degrees, ((x1 + x2) / 2, (y1 + y2) / 2))
        case "polygon" | "polyline":
            return around(numbers(shape.attrib["points"].replace(";", ",").split(",")))
        case "ellipse":
            x, y, radius_x, radius_y = values("cx", "cy", "rx", "ry")
            return around_ellipse(x, y, radius_x, radius_y, degrees)
        case "mask":
            x, y, width, height = values("left", "top", "width", "height")
            return [x, y, x + width, y + height]
    return None  # a tag, points or a skeleton
