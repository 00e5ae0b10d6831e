"""A CSV or TSV table: a list of tags in a cell, one row a tag, or one 0/1 column a class."""

import csv
import io
import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from casd.data.dataset import Dataset
from casd.data.images import is_image
from casd.data.readers.entries import Entry, Label, assemble
from casd.data.readers.locate import locate
from casd.data.readers.text import read_text
from casd.errors import InputError, listing

# Best first. Case, digits, spaces and punctuation are ignored.
IMAGE_HEADERS = (
    *("image", "imagepath", "filepath", "path", "filename", "file", "imagefile", "imagename", "images"),
    *("img", "photo", "picture", "imageid", "id"),
)
TAG_HEADERS = (
    *("tags", "tag", "classname", "labelname", "labels", "classes", "class", "label"),
    *("categories", "category", "keywords"),
)
_FLAG_WORDS = dict.fromkeys(["true", "yes", "y", "x"], True) | dict.fromkeys(["false", "no", "n"], False)
_FLAG_NUMBERS = {1.0: True, 0.0: False, -1.0: False}
_BLANK = {"", "-", "na", "n/a", "#n/a", "nan", "none", "null"}
_DELIMITERS = ",;\t|"
_TITLE_ROWS = 50

logger = logging.getLogger(__name__)

Rows = dict[int, list[str]]  # by line number


class _Layout(NamedTuple):
    delimiter: str
    header: list[str]
    header_line: int
    image_column: int


def is_table(path: Path) -> bool:
    return _layout(read_text(path)) is not None


def read_table(path: Path, images: Path | None = None) -> Dataset:
    text = read_text(path)
    if not (layout := _layout(text)):
        raise InputError(
            f"{path}: found no header with a column of images and one of tags, as in `image,tags`"
        )
    try:
        rows = _body(text, layout)
        tags, declared_classes = _tags(rows, layout)
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
    entries: dict[str, Entry] = defaultdict(Entry)
    for row, row_tags in zip(rows.values(), tags, strict=True):
        entries[row[layout.image_column]].labels += map(Label, row_tags)
    files = locate([[name] for name in entries], path, path.parent, images)
    return assemble(path, files, entries.values(), declared_classes)


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {line}: {error}; is a quotation mark left open?") from None


def _layout(text: str) -> _Layout | None:
    """The header is known by its names or, in other languages, by standing above the first file name."""
    start = text[: csv.field_size_limit()]
    layouts = []
    for delimiter in _DELIMITERS:
        above = (0, ["image", "tags"])  # for two columns with no header
        for line, row in islice(_rows(start, delimiter), _TITLE_ROWS):
            if len(row) < 2:
                continue
            if files := [k for k, cell in enumerate(row) if is_image(cell)]:
                named = [k for k in _columns(above[1], IMAGE_HEADERS) if k in files]
                if above[0] or len(row) == 2:
                    layouts.append(_Layout(delimiter, above[1], above[0], (named or files)[0]))
                break
            if sum(map(bool, row)) > 1 and (named := _columns(row, IMAGE_HEADERS)):
                layouts.append(_Layout(delimiter, row, line, named[0]))
            above = (line, row) if sum(map(bool, row)) > 1 else above
    # Of equals the last wins: it has been seen to hold file names.
    return max(reversed(layouts), key=_evidence, default=None)


def _evidence(layout: _Layout) -> tuple[bool, ...]:
    named = (bool(_columns(layout.header, names)) for names in (IMAGE_HEADERS, TAG_HEADERS))
    return layout.header_line > 0, *named


def _columns(header: list[str], names: tuple[str, ...]) -> list[int]:
    """The columns that bear the best of these names: several for `tag 1`, `tag 2`."""
    words = [re.sub(r"[\W\d_]", "", cell.lower()) for cell in header]
    best = next((name for name in names if name in words), None)
    return [k for k, word in enumerate(words) if word == best]


def _body(text: str, layout: _Layout) -> Rows:
    rows = {}
    for line, row in _rows(text, layout.delimiter):
        if line > layout.header_line and row != layout.header:  # joined files repeat the header
            rows[line] = row + [""] * (len(layout.header) - len(row))
            if not rows[line][layout.image_column]:
                raise ValueError(f"line {line} names no image")
    return rows


def _tags(rows: Rows, layout: _Layout) -> tuple[list[list[str]], list[str]]:
    """Each row's tags, and the classes that the header names."""
    header = layout.header
    others = [k for k, name in enumerate(header) if name and k != layout.image_column]
    columns = [k for k in _columns(header, TAG_HEADERS) if k in others]
    flags = [] if columns else [k for k in others if _holds_flags(rows, k, header[k])]
    if not columns and not flags:
        if len(others) != 1:
            raise ValueError(f"no column is named tags or holds 0 and 1; found {listing(header)}")
        columns = others
    if flags and (ignored := [header[k] for k in others if k not in flags]):
        logger.warning(f"Columns that do not hold 0 and 1 are not read as classes: {listing(ignored)}")
    last = max(k for k, name in enumerate(header) if name)
    tags = []
    for line, row in rows.items():
        surplus = row[last + 1 :]  # a.jpg,cat,dog
        if any(surplus) and last not in columns:
            raise ValueError(f"line {line} has more cells than the header")
        tags.append([header[k] for k in flags if _flag(row[k])])
        tags[-1] += [tag for cell in [row[k] for k in columns] + surplus for tag in _split(cell, line)]
    return tags, [header[k] for k in flags]


def _holds_flags(rows: Rows, column: int, name: str) -> bool:
    """A column that is mostly 0 and 1 is a class, so a slip in it is refused and does not drop the class."""
    filled = {line: row[column] for line, row in rows.items() if row[column]}
    odd = [line for line, cell in filled.items() if _flag(cell) is None]
    if 2 * len(odd) >= len(filled) or _columns([name], IMAGE_HEADERS):
        return False
    if odd:
        raise ValueError(f"line {odd[0]} has {filled[odd[0]]!r} under {name}, where 0 or 1 belongs")
    return True


@lru_cache
def _flag(cell: str) -> bool | None:
    try:
        return _FLAG_NUMBERS.get(float(cell.replace(",", ".")))
    except ValueError:
        return _FLAG_WORDS.get(cell.lower())


def _split(cell: str, line: int) -> list[str]:
    if cell.startswith("[") and cell.endswith("]"):  # a list, as pandas writes it
        tags = [tag.strip(" '\"") for tag in cell[1:-1].split(",")]
    else:
        tags = [tag.strip() for tag in re.split("[;,|\t\r\n\uff0c\uff1b\u3001]", cell)]
    if "\n" in cell and any(map(is_image, tags)):
        raise ValueError(f"line {line} has a quotation mark that is left open")
    return [tag for tag in tags if tag.lower() not in _BLANK]
