"""What every reader returns: what its files say, before any image is looked for or opened."""

import math
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from casd.data.dataset import Metric, SourceId
from casd.data.options import ReadOptions
from casd.limits import MAX_CLASSES


@dataclass(frozen=True)
class Request(ReadOptions):
    """The user's options, and what the caller adds. `split` may also be `splits.HELD_OUT`."""

    known_photos: Sequence[Path] = ()  # DATA's, when reading boxes that may come without their photos
    untagged_ok: bool = False  # a plain folder of photos will do


class Label(NamedTuple):
    name: str
    box: Sequence[float] | None = None  # x1, y1, x2, y2
    difficult: bool = False
    is_tag: bool = True


@dataclass(slots=True)
class Entry:
    """What a file says about one image."""

    names: list[str]  # what its file may be called, best first
    labels: list[Label] = field(default_factory=list)
    stated_size: tuple[float, float] | None = None
    boxes_are_fractions: bool = False
    source_id: SourceId | None = None
    split: str | None = None
    path: Path | None = None
    labelled: bool = True  # false where nobody has looked at it yet
    by_model: bool = False  # it bears the mark of our own exports


@dataclass
class Annotations:
    source: Path | str
    entries: list[Entry]
    home: Path = Path()  # where the search for images without a path starts
    images: Path | None = None  # or the one folder that the format keeps them in
    classes: Sequence[str] = ()  # those that are declared, used or not
    keeps_order: bool = False  # of `classes`, and their spelling
    category_ids: dict[str, SourceId] = field(default_factory=dict)
    metric: Metric = "voc"
    may_be_answers: bool = False  # its two names may be a yes and a no, and not two classes
    one_file_each: bool = False  # so a photo with no file is one that nobody has labelled


@lru_cache(maxsize=2 * MAX_CLASSES)
def class_name(written: str) -> str:
    """What all spellings of a class share: lower case, with single spaces."""
    return " ".join(unicodedata.normalize("NFKC", written).lower().split())


def written_name(value: object) -> str:
    """A class name from JSON, where it may be a number or null."""
    return "" if value is None else str(value)


def numbers(values: Iterable[str | float]) -> list[float]:
    """Coordinates as floats. Raises ValueError unless each is finite."""
    parsed = [float(value) for value in values]
    if not all(map(math.isfinite, parsed)):
        raise ValueError(f"{parsed} is not finite")
    return parsed


def stated_size(width: Any, height: Any) -> tuple[float, float] | None:
    """None for the blanks and zeros that tools write when they do not know."""
    try:
        width, height = numbers([width, height])
    except ValueError, TypeError:
        return None
    return (width, height) if width > 0 and height > 0 else None


def sidecar_names(file: Path, home: Path, stated: str) -> list[str]:
    """The names of the image that has a label file to itself, in which it is called `stated`."""
    stated = stated.replace("\\", "/").rpartition("/")[2]
    own_name = str(file).removeprefix(f"{home}/").removesuffix(file.suffix)
    stated_name = own_name.removesuffix(file.stem) + stated
    # The stated name goes stale when files are renamed, so the label file's own name comes first.
    return [stated_name, own_name] if stated.rpartition(".")[0] == file.stem else [own_name, stated_name]
