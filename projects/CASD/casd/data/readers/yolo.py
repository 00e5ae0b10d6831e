"""YOLO: a text file of labels for each image, and the classes in a data.yaml or a plain list."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from casd.data.images import absolute, files_below, is_image
from casd.data.readers.entries import Annotations, Entry, Label, Request, numbers
from casd.data.readers.locate import locate
from casd.data.readers.provenance import MODEL_LABELLED
from casd.data.readers.shapes import around, centred
from casd.data.readers.splits import pick, split_named, splits_of_paths
from casd.data.readers.text import read_text
from casd.errors import InputError, listing
from casd.progress import progress

_CLASS_LIST = re.compile(r"(predefined_)?classes\.txt|labels\.txt|.*\.names|_darknet\.labels", re.IGNORECASE)
_LABEL_LINE = re.compile(r"\s*\d+(\.0*)?([ \t]+[-+.\de]+){4}")
_SLACK = 0.01  # by which a centre or a size may leave 0 to 1
_POLYGON_SLACK = 0.5  # the corners of a turned box can lie well outside


def is_class_list(name: str) -> bool:
    return bool(_CLASS_LIST.fullmatch(name.rpartition("/")[2]))


def is_label_file(path: Path) -> bool:
    return bool(_LABEL_LINE.match(read_text(path, at_most=400)))


def label_file(image: Path) -> Path | None:
    """The image's labels: in the `labels` folder that mirrors its `images` folder, or beside it."""
    beside = image.with_suffix(".txt")
    mirrored = Path("/labels/".join(beside.as_posix().rsplit("/images/", 1)))
    files = (file.with_suffix(suffix) for suffix in (".txt", ".TXT") for file in (mirrored, beside))
    return next(filter(Path.is_file, files), None)


def read_yolo(path: Path, request: Request, folder: Path | None = None) -> Annotations:
    """By a data.yaml: the split's images, or those below `folder`. `--images` takes the place of `path`."""
    settings = _settings(path, request)
    names = _class_names(path, settings.get("names"))
    entries: list[Entry] = []
    try:
        for place in [folder] if folder else _places(path, settings, request):
            entries += _images_in(place, request)
    except InputError:
        if not request.known_photos or any(map(is_image, files_below(path.parent))):
            raise
    if entries or not request.known_photos:
        files = [entry.path and label_file(entry.path) for entry in entries]
    else:  # exported without its photos
        entries, files = _paired(path.parent, request)
    _require_labels(path, entries, files)
    for entry, file in zip(progress(entries, "Reading labels", unit="file"), files, strict=True):
        entry.labels = _labels(file, names, "kpt_shape" in settings) if file else []
        entry.boxes_are_fractions, entry.by_model = True, settings.get("contents") == MODEL_LABELLED
        # Trainers take a photo with no file for a negative. That is not enough to overrule its tags.
        entry.labelled = bool(file) or not request.known_photos
    return Annotations(path, entries, path.parent, classes=list(names.values()), keeps_order=True)


def read_yolo_folder(folder: Path, class_lists: Sequence[Path], request: Request) -> Annotations:
    """With no data.yaml, as Label Studio, CVAT, labelImg and Darknet leave it."""
    names: dict[Path, dict[int, str]] = {}
    for path in class_lists:
        if names.setdefault(path.parent, listed := _listed_names(path, request)) != listed:
            raise InputError(
                f"{path.parent}: holds several lists of classes; name the one to read, such as {path}"
            )
    entries, files = _paired(folder, request)
    _require_labels(class_lists[0], entries, files)
    # labelImg keeps classes.txt among the label files, and writes none for a photo until someone saves it.
    by_labelimg = any(file and file.parent / "classes.txt" in class_lists for file in files)
    for entry, file in zip(progress(entries, "Reading labels", unit="file"), files, strict=True):
        entry.labelled = bool(file) or not (by_labelimg or request.known_photos)
        entry.boxes_are_fractions = True
        if file:  # labelImg numbers the classes anew in each folder
            nearest = next((parent for parent in file.parents if parent in names), class_lists[0].parent)
            entry.labels = _labels(file, names[nearest], has_keypoints=False)
    _assign_splits(folder, entries, request)
    classes = [name for listed in names.values() for name in listed.values()]
    return Annotations(class_lists[0], entries, folder, classes=classes, keeps_order=True)


def _require_labels(source: Path, entries: list[Entry], files: list[Path | None]) -> None:
    if entries and not any(files):
        stem = PurePosixPath(entries[0].names[0]).stem
        raise InputError(f"{source}: no image has a label file, such as labels/{stem}.txt")


def _paired(folder: Path, request: Request) -> tuple[list[Entry], list[Path | None]]:
    """Each photo below `folder` with its label file or, where there is no photo, each label file."""
    files = list(files_below(folder))
    texts = [name for name in files if name.lower().endswith(".txt") and not is_class_list(name)]
    photos = list(filter(is_image, files))
    if request.images or not photos:
        labels = [name for name in texts if is_label_file(folder / name) or _is_empty_label(folder / name)]
        entries = [Entry([name.removeprefix("labels/")[: -len(".txt")]]) for name in labels]
        for entry in entries:
            entry.names.append(entry.names[0].rpartition("/")[2])
        return entries, [folder / name for name in labels]

    entries = [Entry([name.removeprefix("images/")], path=folder / name) for name in photos]
    found = [label_file(folder / name) for name in photos]
    taken, by_stem = set(found), defaultdict(list)
    for name in texts:
        if folder / name not in taken:
            by_stem[PurePosixPath(name).stem].append(folder / name)
    for k, name in enumerate(photos):  # labelImg can save to any folder
        if not found[k] and (candidates := by_stem.get(PurePosixPath(name).stem)):
            if len(candidates) > 1:
                raise InputError(f"{folder}: {name} fits several label files: {listing(candidates)}")
            found[k] = candidates[0]
    return entries, found


def _is_empty_label(path: Path) -> bool:
    return not split_named(path.stem) and not read_text(path, at_most=400).strip()


def _assign_splits(folder: Path, entries: list[Entry], request: Request) -> None:
    """By their folders, or else by lists such as Darknet's train.txt."""
    listed = {
        PurePosixPath(line.strip().replace("\\", "/")).stem: split
        for path in sorted(folder.glob("*.txt"))
        if (split := split_named(path.stem))
        for line in read_text(path, request.encoding).splitlines()
    }
    for entry, split in zip(entries, splits_of_paths([entry.names[0] for entry in entries]), strict=True):
        entry.split = split or listed.get(PurePosixPath(entry.names[0]).stem)


def _images_in(place: Path, request: Request) -> list[Entry]:
    if place.is_dir():
        return [Entry([name], path=place / name) for name in files_below(place) if is_image(name)]
    lines = [Entry([line]) for line in read_text(place, request.encoding).splitlines() if line.strip()]
    locate(Annotations(place, lines, place.parent), Request())
    return lines


def _settings(path: Path, request: Request) -> dict[str, Any]:
    try:
        # Only strings, lists and dicts are built: tags run nothing, and a class named `no` stays one.
        settings = yaml.load(read_text(path, request.encoding), yaml.BaseLoader)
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
    return dict(sorted((int(k), name) for k, name in names.items()))


def _listed_names(path: Path, request: Request) -> dict[int, str]:
    lines = [line.strip() for line in read_text(path, request.encoding).strip().splitlines()]
    if "" in lines:
        raise InputError(f"{path}: line {lines.index('') + 1} is empty, so the classes' numbers are in doubt")
    return dict(enumerate(lines))


def _places(path: Path, settings: dict[str, Any], request: Request) -> list[Path]:
    """The folders and list files of a split."""
    splits = {key: split for key in settings if (split := "train" if key == "default" else split_named(key))}
    if not splits:
        raise InputError(f"{path}: expected the keys train and val, which name the folders of images")
    stated_root = settings.get("path", ".")
    places, absent = [], []
    for key in pick(splits, request.split, path):
        values = settings[key] if isinstance(settings[key], list) else [settings[key]]
        if not all(isinstance(value, str) for value in [*values, stated_root]):
            raise InputError(f"{path}: `path` and `{key}` must be names of folders")
        stated = path.parent / stated_root.replace("\\", "/")
        roots = [request.images] if request.images else [stated, path.parent]
        for value in values:
            if found := _place(Path(value.replace("\\", "/")), roots):
                places.append(found)
            else:
                absent.append(f"`{key}` is {value}, which is not in {roots[-1]}")
    # Roboflow names all three splits, even those that it left empty.
    if absent and not (request.split == "all" and places):
        raise InputError(f"{path}: {absent[0]}")
    return list(dict.fromkeys(places))


def _place(stated: Path, roots: list[Path]) -> Path | None:
    # Roboflow writes ../train/images for ./train/images, and a path may start on another machine.
    inside = Path(*(part for part in stated.parts if part != ".."))
    tails = [Path(*stated.parts[start:]) for start in range(1, len(stated.parts) - 1)]
    guesses = (absolute(root / guess) for guess in [inside, stated, *tails] for root in roots)
    return next(filter(Path.exists, guesses), None)


def _labels(path: Path, names: dict[int, str], has_keypoints: bool) -> list[Label]:
    labels = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if not line.strip():
            continue
        try:
            index, *values = numbers(line.split())
            box = _box(values[:4] if has_keypoints else values)
        except ValueError:
            raise InputError(
                f"{path}, line {number}: expected `class x y width height` or a polygon, in fractions of the "
                f"image from 0 to 1, found {line[:80]!r}"
            ) from None
        if index not in names:
            raise InputError(f"{path}, line {number}: class {index:g} is not among the {len(names)} `names`")
        labels.append(Label(names[int(index)], box))
    return labels


def _box(values: list[float]) -> list[float] | None:
    if not any(values):
        return None
    is_polygon = len(values) >= 6
    slack = _POLYGON_SLACK if is_polygon else _SLACK
    if not all(-slack <= value <= 1 + slack for value in values) or (is_polygon and len(values) % 2):
        raise ValueError
    if is_polygon:
        return around([min(max(value, 0), 1) for value in values])
    x, y, width, height = values[:4]  # a confidence may follow
    return centred(x, y, width, height)
