"""Proposal files, in the layouts that other detectors publish and in Detectron2's."""

import pickle
import re
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
import scipy.io

from casd.data.dataset import TaggedImage
from casd.errors import InputError, listing
from casd.files import atomic_write
from casd.limits import MAX_PROPOSALS
from casd.progress import progress

Proposals = tuple[np.ndarray, np.ndarray | None]  # boxes (n, 4) and scores (n,), both float32


class _Coordinates(NamedTuple):
    """A layout's row becomes continuous x1, y1, x2, y2 as `row[columns] + offset`."""

    columns: tuple[int, ...] = (0, 1, 2, 3)
    offset: tuple[int, ...] = (0, 0, 0, 0)
    has_sizes: bool = False  # in place of x2 and y2


_MATLAB = _Coordinates(columns=(1, 0, 3, 2), offset=(-1, -1, 0, 0))
_DETECTRON1 = _Coordinates(offset=(0, 0, 1, 1))
_BOX_MODES = {0: _Coordinates(), 1: _Coordinates(has_sizes=True)}  # XYXY_ABS and XYWH_ABS


def read_proposals(path: Path, images: Sequence[TaggedImage]) -> list[Proposals]:
    """Each image's boxes, best first, without duplicates or empty boxes, and their scores if it has any."""
    if not path.exists():
        raise InputError(f"{path}: no such proposal file or folder")
    try:
        if path.is_dir():
            return _read_mcg(path, images)
        content = _load(path)
        boxes, scores = (
            _cells(content["boxes"]),
            _cells(_first(content, "objectness_logits", "scores", "boxScores")),
        )
        ids = _cells(_first(content, "ids", "indexes", "images"))
        if any(len(column) not in (0, len(boxes)) for column in (ids, scores)):
            raise ValueError(f"it has boxes for {len(boxes)} images, {len(ids)} ids and {len(scores)} scores")
        if not ids and len(boxes) != len(images):
            raise ValueError(f"it names no images, and has boxes for {len(boxes)} in place of {len(images)}")
        rows = _rows(ids, images) if ids else range(len(images))
        coordinates = _coordinates(path, content)
        return [
            _cleaned(boxes[row], scores[row] if scores else None, coordinates, image)
            for row, image in zip(progress(rows, "Reading proposals"), images, strict=True)
        ]
    except (ValueError, TypeError) as error:
        raise InputError(f"{path}: {error}") from None


def write_proposals(path: Path, images: Sequence[TaggedImage], proposals: Sequence[Proposals]) -> None:
    """Write Detectron2's layout. Boxes with no scores get falling ones, so that readers keep their order."""
    names = [image.name for image in images]
    stems = [_without_suffix(name) for name in names]  # Detectron2's ids for VOC
    content = {
        "ids": stems if len({*stems, *names}) == 2 * len(names) else names,
        "boxes": [np.asarray(boxes, np.float32) for boxes, _ in proposals],
        "objectness_logits": [
            np.asarray(-np.arange(len(boxes)) if scores is None else scores, np.float32)
            for boxes, scores in proposals
        ],
    }
    with atomic_write(path) as file:
        pickle.dump(content, file, protocol=4)


def _read_mcg(folder: Path, images: Sequence[TaggedImage]) -> list[Proposals]:
    files = sorted(folder.glob("*.mat"))
    rows = _rows([file.stem for file in files], images)
    contents = (_load(files[row]) for row in progress(rows, "Reading proposals"))
    return [
        _cleaned(content["boxes"], content.get("scores"), _MATLAB, image)
        for content, image in zip(contents, images, strict=True)
    ]


def _load(path: Path) -> Mapping[str, Any]:
    try:
        with path.open("rb") as file:
            content = (
                scipy.io.loadmat(file)
                if _is_matlab(path)
                else _ArrayUnpickler(file, encoding="latin1").load()
            )
    except NotImplementedError:
        raise InputError(f"{path}: MATLAB's -v7.3 format cannot be read; save it with -v7") from None
    except Exception as error:  # both loaders raise nearly anything on a damaged file
        raise InputError(f"{path}: not a readable .mat or .pkl file of proposals: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path}: holds a {type(content).__name__}, not a dict with `boxes`")
    if "boxes" not in content:
        keys = [key for key in content if not str(key).startswith("__")]
        raise InputError(f"{path}: has no `boxes`; its keys are {listing(keys) or 'none'}")
    return content


def _is_matlab(path: Path) -> bool:
    return path.suffix.lower() == ".mat"


def _first(content: Mapping[str, Any], *keys: str) -> Any:
    return next((content[key] for key in keys if content.get(key) is not None), [])


def _cells(column: Any) -> list[Any]:
    """One item an image, from a list, an array, or a MATLAB cell of either direction."""
    is_cell = isinstance(column, np.ndarray) and column.ndim == 2 and column.dtype == object
    return list(column.ravel() if is_cell else column)


def _coordinates(path: Path, content: Mapping[str, Any]) -> _Coordinates:
    if _is_matlab(path):
        return _MATLAB
    if content.keys() & {"indexes", "scores"} and not content.keys() & {"objectness_logits", "bbox_mode"}:
        return _DETECTRON1
    if (mode := content.get("bbox_mode", 0)) not in _BOX_MODES:
        raise ValueError(f"bbox_mode {mode} is neither XYXY_ABS nor XYWH_ABS")
    return _BOX_MODES[mode]


def _rows(ids: Sequence[Any], images: Sequence[TaggedImage]) -> list[int]:
    """Where each image stands among a file's ids."""
    keys = [np.asarray(image_id).item() for image_id in ids]
    keys = [key.decode() if isinstance(key, bytes) else str(key).strip() for key in keys]
    position = {key: row for row, key in enumerate(keys)}
    owners: dict[int, str] = {}
    missing = []
    for image in images:
        row = next((position[key] for key in _possible_ids(image.name) if key in position), None)
        if row is None:
            missing.append(image.name)
        elif owners.setdefault(row, image.name) != image.name:
            raise ValueError(f"the id {keys[row]} fits both {owners[row]} and {image.name}")
    if missing:
        raise ValueError(f"has no proposals for {listing(missing)}; its ids are {listing(keys, 3) or 'none'}")
    return list(owners)


def _possible_ids(name: str) -> list[str]:
    """Most exact first. Old files hold numbers: 12 for 000012, 2008000001 for 2008_000001."""
    file = PurePosixPath(name)
    number = re.fullmatch(r"(?:COCO_[a-z]+\d{4}_)?(\d+(?:_\d+)?)", file.stem)
    return [name, _without_suffix(name), file.name, file.stem, *([str(int(number[1]))] if number else [])]


def _without_suffix(name: str) -> str:
    return name.removesuffix(PurePosixPath(name).suffix)


def _cleaned(boxes: Any, scores: Any, coordinates: _Coordinates, image: TaggedImage) -> Proposals:
    boxes = np.atleast_2d(np.asarray(boxes, np.float32))  # before any sum, which would wrap in 16 bits
    if boxes.size and boxes.shape[1:] != (4,):
        raise ValueError(f"the boxes of {image.name} have the shape {boxes.shape}, not N x 4")
    boxes = boxes.reshape(-1, 4)[:, coordinates.columns] + np.array(coordinates.offset, np.float32)
    if coordinates.has_sizes:
        boxes[:, 2:] += boxes[:, :2]
    if len(boxes) > MAX_PROPOSALS:
        raise ValueError(f"{image.name} has {len(boxes):,} proposals; the limit is {MAX_PROPOSALS:,}")
    ranking = np.zeros(len(boxes)) if scores is None else np.asarray(scores, np.float64).ravel()
    if len(ranking) != len(boxes):
        raise ValueError(f"{image.name} has {len(boxes)} boxes but {len(ranking)} scores")
    if not np.isfinite(boxes).all() or np.isnan(ranking).any():
        raise ValueError(f"a box or score of {image.name} is not a number")

    order = np.argsort(-ranking, kind="stable")
    order = order[(boxes[order, 2:] > boxes[order, :2]).all(axis=1)]
    _, firsts = np.unique(np.ascontiguousarray(boxes[order]).view("V16"), return_index=True)
    order = order[np.sort(firsts)]
    return boxes[order], None if scores is None else ranking[order].astype(np.float32)


class _ArrayUnpickler(pickle.Unpickler):
    """Builds arrays and plain values, and runs nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        match module.replace("._core", ".core"), name:
            case "numpy", "dtype":
                return np.dtype
            case "numpy", "ndarray":  # only ever passed to _reconstruct; if called, it could forge pointers
                return None
            case "numpy.core.multiarray", "_reconstruct":
                return lambda *_: np.empty(0)
            case "numpy.core.multiarray", "scalar":
                return np.float32(0).__reduce__()[0]
            case "numpy.core.numeric", "_frombuffer":
                return np.empty(1).__reduce_ex__(5)[0]
            case "_codecs", "encode":  # bytes, in protocol 2
                return lambda text, _: text.encode("latin1")
            case "__builtin__", "bytes":  # empty bytes, in protocol 2
                return lambda: b""
            case "collections", "OrderedDict":
                return OrderedDict
            case "detectron2.structures.boxes", "BoxMode":
                return int
        raise pickle.UnpicklingError(f"it holds {module}.{name}, and only arrays and plain values are loaded")
