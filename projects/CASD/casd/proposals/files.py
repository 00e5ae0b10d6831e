"""Proposal files, in the layouts that other detectors publish and in Detectron2's."""

import pickle
import re
from collections import Counter, OrderedDict
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
import scipy.io

from casd.data.dataset import SourceId, TaggedImage
from casd.errors import InputError, listing
from casd.files import atomic_write
from casd.limits import MAX_PROPOSALS
from casd.progress import progress

ScoredBoxes = tuple[np.ndarray, np.ndarray | None]  # boxes (n, 4) and scores (n,), both float32


class _Coordinates(NamedTuple):
    """A layout's row becomes continuous x1, y1, x2, y2 as `row[columns] + offset`."""

    columns: tuple[int, ...] = (0, 1, 2, 3)
    offset: tuple[int, ...] = (0, 0, 0, 0)
    has_sizes: bool = False  # in place of x2 and y2


_OVERHANG = 2  # pixels by which a box may leave its photo through another way of counting them
_MATLAB = _Coordinates(columns=(1, 0, 3, 2), offset=(-1, -1, 0, 0))
_DETECTRON1 = _Coordinates(offset=(0, 0, 1, 1))
_BOX_MODES = {0: _Coordinates(), 1: _Coordinates(has_sizes=True)}  # XYXY_ABS and XYWH_ABS


def read_proposals(path: Path, images: Sequence[TaggedImage]) -> list[ScoredBoxes]:
    """Each image's boxes, best first, without duplicates or empty boxes, and their scores if it has any."""
    if not path.exists():
        raise InputError(f"{path}: no such proposal file or folder")
    try:
        proposals = _read_mcg(path, images) if path.is_dir() else _read_file(path, images)
        _check_order(proposals, images)
    except (ValueError, TypeError) as error:
        raise InputError(f"{path}: {error}") from None
    return proposals


def write_proposals(path: Path, images: Sequence[TaggedImage], proposals: Sequence[ScoredBoxes]) -> None:
    """Write Detectron2's layout, under the ids that it would look for.

    Detectron2 sorts by score, so boxes that have none get their ranks. `read_proposals` takes those for none.
    """
    names = [image.name for image in images]
    stems = [_without_suffix(name) for name in names]  # Detectron2's ids for VOC
    own_ids = stems if len({*stems, *names}) == 2 * len(names) else names
    content = {
        "ids": _source_ids(images) or own_ids,
        "file_names": names,  # which still match when the same photos are listed in another form
        "boxes": [np.asarray(boxes, np.float32) for boxes, _ in proposals],
        "objectness_logits": [
            np.asarray(_ranks(len(boxes)) if scores is None else scores, np.float32)
            for boxes, scores in proposals
        ],
    }
    with atomic_write(path) as file:
        pickle.dump(content, file, protocol=4)


def _read_file(path: Path, images: Sequence[TaggedImage]) -> list[ScoredBoxes]:
    content = _load(path)
    boxes = _cells(content["boxes"])
    scores = _cells(_first(content, "objectness_logits", "scores", "boxScores"))
    ids = _cells(_first(content, "ids", "indexes", "images"))
    if any(len(column) not in (0, len(boxes)) for column in (ids, scores)):
        raise ValueError(f"it has boxes for {len(boxes)} images, {len(ids)} ids and {len(scores)} scores")
    if not ids and len(boxes) != len(images):
        raise ValueError(f"it names no images, and has boxes for {len(boxes)} in place of {len(images)}")
    scores = [None if _are_ranks(one) else one for one in scores] or [None] * len(boxes)

    if not ids:
        rows = list(range(len(images)))
    elif names := _cells(_first(content, "file_names")):
        rows = _rows([_by_name(names, images), _by_name(_shortened(names), images)], names, images)
    else:
        matchings = [_by_source_id(ids, images), _by_name(ids, images)]
        # MATLAB files name their images. So do format 1's own, which have ranks under ids that are text.
        has_names = _is_matlab(path) or ("objectness_logits" in content and _is_format_1(ids, scores))
        rows = _rows(matchings[::-1] if has_names else matchings, ids, images)
    coordinates = _coordinates(path, content)
    return [
        _cleaned(boxes[row], scores[row], coordinates, image)
        for row, image in zip(progress(rows, "Reading proposals"), images, strict=True)
    ]


def _ranks(count: int) -> np.ndarray:
    return -np.arange(count)


def _are_ranks(scores: Any) -> bool:
    scores = np.ravel(scores)
    return len(scores) > 0 and np.array_equal(scores, _ranks(len(scores)))


def _is_format_1(ids: Sequence[Any], scores: Sequence[Any]) -> bool:
    return all(isinstance(key, str) for key in ids) and all(one is None or not np.size(one) for one in scores)


def _check_order(proposals: Sequence[ScoredBoxes], images: Sequence[TaggedImage]) -> None:
    """Refuse boxes that leave their photos, but would fit with x and y exchanged."""
    outside = outside_if_swapped = total = 0
    for (boxes, _), image in zip(proposals, images, strict=True):
        limits = np.array([image.width, image.height]) + _OVERHANG
        outside += (boxes[:, 2:] > limits).any(axis=1).sum()
        outside_if_swapped += (boxes[:, 2:] > limits[::-1]).any(axis=1).sum()
        total += len(boxes)
    if outside > 0.02 * total and 10 * outside_if_swapped < outside:
        raise ValueError(
            f"{outside:,} of {total:,} boxes leave their photos, and would fit with x and y exchanged. A "
            ".mat file must have the order y1, x1, y2, x2 and a .pkl file x1, y1, x2, y2; this one likely "
            "has the other."
        )


def _read_mcg(folder: Path, images: Sequence[TaggedImage]) -> list[ScoredBoxes]:
    files = sorted(folder.glob("*.mat"))
    stems = [file.stem for file in files]
    rows = _rows([_by_name(stems, images), _by_source_id(stems, images)], stems, images)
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


def _rows(matchings: list[list[int | None]], ids: Sequence[Any], images: Sequence[TaggedImage]) -> list[int]:
    """Where each image stands among a file's ids, by the first of the matchings that lacks the fewest."""
    rows = min(matchings, key=lambda matching: matching.count(None))
    owners: dict[int, str] = {}
    for image, row in zip(images, rows, strict=True):
        if row is not None and owners.setdefault(row, image.name) != image.name:
            raise ValueError(f"the id {_key(ids[row])} fits both {owners[row]} and {image.name}")
    if missing := [image.name for image, row in zip(images, rows, strict=True) if row is None]:
        keys = list(map(_key, ids))
        raise ValueError(f"has no proposals for {listing(missing)}; its ids are {listing(keys, 3) or 'none'}")
    return list(owners)


def _by_source_id(ids: Sequence[Any], images: Sequence[TaggedImage]) -> list[int | None]:
    """As Detectron2 matches them."""
    position = {_key(image_id): row for row, image_id in enumerate(ids)}
    return [position.get(_key(image_id)) for image_id in _source_ids(images)] or [None] * len(images)


def _by_name(ids: Sequence[Any], images: Sequence[TaggedImage]) -> list[int | None]:
    position = {_key(image_id): row for row, image_id in enumerate(ids)}
    return [
        next((position[key] for key in _possible_ids(image.name) if key in position), None)
        for image in images
    ]


def _source_ids(images: Sequence[TaggedImage]) -> list[SourceId]:
    """Empty unless each image has one of its own."""
    ids = [image.source_id for image in images if image.source_id is not None]
    return ids if len(set(ids)) == len(images) else []


def _key(image_id: Any) -> str:
    value = np.asarray(image_id).item()
    if isinstance(value, float) and value.is_integer():  # as MATLAB keeps numbers
        value = int(value)
    return value.decode() if isinstance(value, bytes) else str(value).strip()


def _possible_ids(name: str) -> list[str]:
    """Most exact first. Old files hold numbers: 12 for 000012, 2008000001 for 2008_000001."""
    file = PurePosixPath(name)
    number = re.fullmatch(r"(?:COCO_[a-z]+\d{4}_)?(\d+(?:_\d+)?)", file.stem)
    return [name, _without_suffix(name), file.name, file.stem, *([str(int(number[1]))] if number else [])]


def _shortened(names: Sequence[str]) -> list[str]:
    """For data that names the same photos from another folder. Namesakes match nothing."""
    stems = [PurePosixPath(name).stem for name in names]
    uses = Counter(stems)
    return [stem if uses[stem] == 1 else "" for stem in stems]


def _without_suffix(name: str) -> str:
    return name.removesuffix(PurePosixPath(name).suffix)


def _cleaned(boxes: Any, scores: Any, coordinates: _Coordinates, image: TaggedImage) -> ScoredBoxes:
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
