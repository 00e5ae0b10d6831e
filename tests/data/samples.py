"""Tiny data sets, written in each format from {image name: [(class, box), ...]}."""

import json
import zlib

from PIL import Image

from casd.data.catalog import load_dataset
from casd.data.check import as_json
from casd.data.options import ReadOptions

WIDTH, HEIGHT = 64, 32


def photos(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        colour = tuple(zlib.crc32(bytes(folder / name)).to_bytes(4)[:3])  # so that no two are copies
        Image.new("RGB", (WIDTH, HEIGHT), colour).save(folder / name)


def write(path, text, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


def read_dataset(data, images=None, split="train", only="", **options):
    """`only` is the option --split."""
    return load_dataset(str(data), ReadOptions(images, only, **options), split)


def tags_of(data, **options):
    return as_json(read_dataset(data, **options))["images"]


def classes_of(truth):
    return list(dict.fromkeys(name for objects in truth.values() for name, _ in objects))


def voc_xml(file_name, objects):
    items = "".join(
        f"<object><name>{name}</name><bndbox><xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>"
        for name, (x1, y1, x2, y2) in objects
    )
    return f"<annotation><filename>{file_name}</filename>{items}</annotation>"


def coco_content(truth):
    classes = classes_of(truth)
    return {
        "images": [{"id": 7 * k, "file_name": name} for k, name in enumerate(truth)],
        "categories": [{"id": 3 * k + 2, "name": name} for k, name in enumerate(classes)],
        "annotations": [
            {
                "image_id": 7 * k,
                "category_id": 3 * classes.index(name) + 2,
                "bbox": [x1, y1, x2 - x1, y2 - y1],
            }
            for k, objects in enumerate(truth.values())
            for name, (x1, y1, x2, y2) in objects
        ],
    }


def write_coco(folder, truth):
    photos(folder, *truth)
    write(folder / "_annotations.coco.json", json.dumps(coco_content(truth)))


def write_voc(folder, truth):
    photos(folder, *truth)
    for name, objects in truth.items():
        write((folder / name).with_suffix(".xml"), voc_xml((folder / name).name, objects))


def write_devkit(folder, truth, **splits):
    photos(folder / "JPEGImages", *truth)
    for name, objects in truth.items():
        write((folder / "Annotations" / name).with_suffix(".xml"), voc_xml(name, objects))
    for split, ids in splits.items():
        write(folder / f"ImageSets/Main/{split}.txt", "\n".join(ids))


def write_yolo(folder, truth):
    classes = classes_of(truth)
    photos(folder / "train/images", *truth)
    write(folder / "data.yaml", f"train: ../train/images\nnames: {classes}\n")
    for name, objects in truth.items():
        lines = [
            f"{classes.index(tag)} {(x1 + x2) / 2 / WIDTH} {(y1 + y2) / 2 / HEIGHT} "
            f"{(x2 - x1) / WIDTH} {(y2 - y1) / HEIGHT}\n"
            for tag, (x1, y1, x2, y2) in objects
        ]
        write((folder / "train/labels" / name).with_suffix(".txt"), "".join(lines))
