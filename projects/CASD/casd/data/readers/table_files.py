"""Getting a table out of a CSV or TSV file, a workbook, or JSON records."""

import csv
import io
import json
import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from casd.data.images import is_image
from casd.data.readers.columns import IMAGE_HEADERS, TAG_HEADERS, Table, columns_named
from casd.data.readers.entries import Request, class_name
from casd.data.readers.splits import split_named
from casd.data.readers.text import read_bytes, read_text
from casd.errors import InputError, listing

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_DELIMITERS = ",;\t|"
_TITLE_ROWS = 50

Rows = Iterable[tuple[int, list[str]]]  # those that are not empty, each with its line number


class _Header(NamedTuple):
    cells: list[str]
    line: int  # 0 where the table has none
    image_column: int
    above_file_names: bool

    def evidence(self) -> tuple[bool, ...]:
        named = (bool(columns_named(self.cells, names)) for names in (IMAGE_HEADERS, TAG_HEADERS))
        return self.line > 0, *named, self.above_file_names


def tables_in(path: Path, request: Request, sample: bool = False) -> list[Table]:
    """The file's table, or one for each sheet, where a header can be found. A sample is the first rows."""
    try:
        if path.suffix.lower() in WORKBOOK_SUFFIXES:
            return list(_sheets(path, request, sample))
        limit = csv.field_size_limit()
        text = read_text(path, request.encoding, limit if sample else -1)
        headers = {
            mark: found for mark in _DELIMITERS if (found := _header(_rows(text[:limit], mark), request))
        }
        if not headers:
            return []
        delimiter = max(headers, key=lambda mark: (headers[mark].evidence(), len(headers[mark].cells)))
        return [_table(_rows(text, delimiter), headers[delimiter])]
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


def table_of_records(path: Path, records: Sequence[dict[str, Any]], request: Request) -> Table:
    """A row for each record, and a column for each key."""
    keys = list(dict.fromkeys(key for record in records for key in record))
    rows = [(line, [_as_cell(record.get(key)) for key in keys]) for line, record in enumerate(records, 1)]
    column = _image_column(keys, rows[0][1], request)
    if column is None:
        raise InputError(
            f"{path}: none of the keys {listing(keys)} names an image. Name it with --image-column."
        )
    return Table(keys, dict(rows), column)


def _as_cell(value: object) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value).strip()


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


def _sheets(path: Path, request: Request, sample: bool) -> Iterator[Table]:
    import openpyxl  # slow to import, and seldom needed

    data = io.BytesIO(read_bytes(path))
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions that it drops
            workbook = openpyxl.load_workbook(data, data_only=True, read_only=sample)
        sheets = {
            sheet.title: [
                list(map(_as_cell, row)) for row in islice(sheet.values, 4 * _TITLE_ROWS if sample else None)
            ]
            for sheet in workbook.worksheets
            if sheet.sheet_state == "visible"
        }
    except Exception as error:  # a damaged file can raise nearly anything
        raise ValueError(f"not a readable workbook: {error}") from None
    for title, grid in sheets.items():
        for merged in [] if sample else workbook[title].merged_cells.ranges:
            for row in grid[merged.min_row : merged.max_row]:  # only the first of merged cells has the value
                row[merged.min_col - 1] = grid[merged.min_row - 1][merged.min_col - 1]
        rows = [(line, row) for line, row in enumerate(grid, 1) if any(row)]
        if header := _header(rows, request):
            table = _table(rows, header)
            table.split = split_named(title)
            yield table


def _header(rows: Rows, request: Request) -> _Header | None:
    """The header is known by its names or, in other languages, by standing above the first file name."""
    found = []
    above_line, above = 0, ["image", "tags"]  # for two columns with no header
    for line, row in islice(rows, _TITLE_ROWS):
        if len(row) < 2:
            continue
        if any(map(is_image, row)):
            column = _image_column(above, row, request)
            if column is not None and (above_line or len(row) == 2):
                found.append(_Header(above, above_line, column, True))
            break
        if sum(map(bool, row)) > 1:
            above_line, above = line, row
            if (column := _image_column(row, [], request)) is not None:
                found.append(_Header(row, line, column, False))
    return max(found, key=_Header.evidence, default=None)


def _image_column(header: list[str], first_row: list[str], request: Request) -> int | None:
    if request.image_column:
        names = list(map(class_name, header))
        return names.index(wanted) if (wanted := class_name(request.image_column)) in names else None
    files = [k for k, cell in enumerate(first_row) if is_image(cell)]
    named_files = columns_named([name if k in files else "" for k, name in enumerate(header)], IMAGE_HEADERS)
    return next(iter(named_files or files or columns_named(header, IMAGE_HEADERS)), None)


def _table(rows: Rows, header: _Header) -> Table:
    width = max(len(header.cells), header.image_column + 1)
    body = {
        line: row + [""] * (width - len(row))
        for line, row in rows
        if line > header.line and row != header.cells  # joined files repeat the header
    }
    return Table(header.cells, body, header.image_column)
