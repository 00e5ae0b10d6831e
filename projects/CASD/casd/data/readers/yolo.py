"""YOLO: a data.yaml as Roboflow or Ultralytics writes it, and a text file of labels for each image."""

from pathlib import Path
from typing import Any

import yaml

from casd.data.dataset import Dataset
from casd.data.images import absolute, find_images
from casd.data.readers.entries import Entry, Label, assemble, numbers
from casd.data.readers.locate import locate
from casd.data.readers.splits import Split, is_split_folder, pick_split
from casd.data.readers.text import read_bytes, read_text
from casd.errors import InputError
from casd.progress import progress


def is_yolo(path: Path) -> bool:
    return b"names" in read_bytes(path).replace(b"\0", b"")


def read_yolo(path: Path, images: Path | None, split: Split, folder: Path | None = None) -> Dataset:
    """The split's images, or those below `folder`. `images` takes the place of the file's `path`."""
    settings = _settings(path)
    names = _class_names(path, settings.get("names"))
    files = []
    for place in [folder] if folder else _places(path, settings, images, split):
        if place.is_dir():
            files += find_images([place])
        else:
            lines = [[line] for line in read_text(place).splitlines() if line.strip()]
            files += locate(lines, place, place.parent, None)
    found = [label_file(image) for _, image in files]
    if files and not any(found):
        raise InputError(f"{path}: no image has a label file, such as labels/{files[0][1].stem}.txt")
    entries = [
        Entry(_labels(file, names, "kpt_shape" in settings) if file else [], boxes_are_fractions=True)
        for file in progress(found, "Reading labels", unit="file")
    ]
    return assemble(path, files, entries, names.values())


def label_file(image: Path) -> Path | None:
    """The image's labels: in the `labels` folder that mirrors its `images` folder, or beside it."""
    beside = image.with_suffix(".txt")
    mirrored = Path("/labels/".join(beside.as_posix().rsplit("/images/", 1)))
    return next((file for file in (mirrored, beside) if file.is_file()), None)


def _settings(path: Path) -> dict[str, Any]:
    try:
        # Only strings, lists and dicts are built: tags run nothing, and a class named `no` stays one.
        settings = yaml.load(read_bytes(path), yaml.BaseLoader)
    except yaml.reader.ReaderError:
        raise InputError(f"{path}: the encoding is not UTF-8; save it as UTF-8") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path}: not valid YAML: {error}") from None
    if not isinstance(settings, dict):
        raise InputError(f"{path}: expected the keys names, train and val")
    return {key: value for key, value in settings.items() if value not in ("", "null", "~", [])}


def _class_names(path: Path, names: object) -> dict[int, str]:
    if isinstance(names, list):
        names = {str(k): name for k, name in enumerate(names)}
    if not isinstance(names, dict) or not all(k.isdecimal() and isinstance(v, str) for k, v in names.items()):
        raise InputError(f"{path}: `names` must list the classes, as in names: [cat, dog]")
    return {int(k): name for k, name in names.items()}


def _places(path: Path, settings: dict[str, Any], images: Path | None, split: Split) -> list[Path]:
    """The folders and list files of a split."""
    keys = pick_split(filter(is_split_folder, settings), split)
    if not keys:
        raise InputError(f"{path}: expected the keys train and val, which name the folders of images")
    values = settings[keys[0]] if isinstance(settings[keys[0]], list) else [settings[keys[0]]]
    stated_root = settings.get("path", ".")
    if not all(isinstance(value, str) for value in [*values, stated_root]):
        raise InputError(f"{path}: `path` and `{keys[0]}` must be names of folders")
    roots = [images] if images else [path.parent / stated_root.replace("\\", "/"), path.parent]
    places = []
    for value in values:
        place = Path(value.replace("\\", "/"))
        # Roboflow writes ../train/images for ./train/images, and a path may start on another machine.
        inside = Path(*(part for part in place.parts if part != ".."))
        tails = [Path(*place.parts[start:]) for start in range(1, len(place.parts) - 1)]
        guesses = (absolute(root / guess) for guess in [inside, place, *tails] for root in roots)
        if not (found := next(filter(Path.exists, guesses), None)):
            raise InputError(f"{path}: `{keys[0]}` is {value}, which is not in {roots[-1]}")
        places.append(found)
    return places


def _labels(path: Path, names: dict[int, str], has_keypoints: bool) -> list[Label]:
    labels = []
    for number, line in enumerate(read_bytes(path).decode("utf-8-sig", "replace").splitlines(), 1):
        if not line.strip():
            continue
        try:
            index, *values = numbers(line.split())
            box = _box(values[:4] if has_keypoints else values)
        except ValueError:
            raise InputError(
                f"{path}, line {number}: expected `class x y width height` in UTF-8, found {line[:80]!r}"
            ) from None
        if index not in names:
            raise InputError(f"{path}, line {number}: class {index:g} is not among the {len(names)} `names`")
        labels.append(Label(names[int(index)], box))
    return labels


def _box(values: list[float]) -> list[float] | None:
    if not any(values):
        return None
    if len(values) >= 6:  # a polygon
        xs, ys = values[::2], values[1::2]
        return [min(xs), min(ys), max(xs), max(ys)]
    x, y, width, height = values[:4]  # a confidence may follow
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
