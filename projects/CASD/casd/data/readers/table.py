"""A table of tags: a list of them in a cell, one row a tag, or one 0/1 column a class."""

import logging
import re
from collections.abc import Collection
from pathlib import Path

from casd.data.readers.cells import BLANKS, doubtful_separator, is_list, tags_in, yes_or_no
from casd.data.readers.columns import Columns, Table
from casd.data.readers.entries import Annotations, Entry, Label, Request, class_name
from casd.data.readers.label_studio import warn_of_repeats
from casd.data.readers.table_files import tables_in
from casd.errors import InputError

logger = logging.getLogger(__name__)


def read_table_file(path: Path, request: Request) -> Annotations:
    tables = tables_in(path, request)
    tables = [table for table in tables if Columns(table, request).unexplained] or tables[:1]
    if not tables:
        wanted = f"the column {request.image_column}" if request.image_column else "a column of images"
        raise InputError(
            f"{path}: found no header with {wanted} and one of tags, as in `image,tags`. "
            "--image-column and --tag-column name columns that are called something else."
        )
    if len(tables) > 1 and not all(table.split for table in tables):
        raise InputError(
            f"{path}: {len(tables)} sheets hold tags. Save the one to read as a file of its own."
        )
    first, *others = (read_table(path, table, request) for table in tables)
    for other in others:
        first.entries += other.entries
        first.classes = [*first.classes, *other.classes]
    return first


def read_table(path: Path, table: Table, request: Request) -> Annotations:
    try:
        columns = Columns(table, request)
        tag_columns, flag_columns = columns.tags_and_flags()
        row_tags = _named_tags(columns, tag_columns)
        row_splits = columns.splits()
        presence = columns.presence(tag_columns) if tag_columns else [True] * len(table.rows)
        if "" in (names := table.column(table.image_column)):
            raise ValueError(f"line {table.line_of(table.image_column, '')} names no image")
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
    for k in flag_columns:
        label = Label(table.header[k])
        for labels, cell in zip(row_tags, table.column(k), strict=True):
            if yes_or_no(cell, columns.has_ticks):
                labels.append(label)

    entries = [
        Entry([name], labels if is_present else [], split=split)
        for name, labels, is_present, split in zip(names, row_tags, presence, row_splits, strict=True)
    ]
    if "leadtime" in columns.words and "annotator" in columns.words:
        entries = _last_annotations(path, entries, table.column(columns.words.index("annotator")))
    by_image: dict[tuple[str, str | None], Entry] = {}
    for entry in entries:
        if (first := by_image.setdefault((entry.names[0], entry.split), entry)) is not entry:
            first.labels += entry.labels
    return Annotations(
        path, list(by_image.values()), path.parent, classes=[table.header[k] for k in flag_columns]
    )


def _last_annotations(path: Path, entries: list[Entry], annotators: list[str]) -> list[Entry]:
    """Label Studio writes a row for each annotation, and one with no annotator for a task that has none."""
    last: dict[str, Entry] = {}
    repeated = []
    for entry, annotator in zip(entries, annotators, strict=True):
        entry.labelled = bool(annotator or entry.labels)
        if entry.names[0] in last:
            repeated.append(entry.names[0])
        last[entry.names[0]] = entry
    warn_of_repeats(path, list(dict.fromkeys(repeated)))
    return list(last.values())


def _named_tags(columns: Columns, tag_columns: list[int]) -> list[list[Label]]:
    """Each row's tags. A cell is parsed once, however many rows have it."""
    table, request = columns.table, columns.request
    last = max(table.image_column, *(k for k, name in enumerate(table.header) if name))
    separator = request.tag_separator or ("none" if "leadtime" in columns.words else "")
    blanks = BLANKS - set(map(class_name, request.keep_classes))
    parsed: dict[str, list[Label]] = {}
    row_tags = []
    for line, row in table.rows.items():
        surplus = row[last + 1 :]  # a.jpg,cat,dog
        if any(surplus) and last not in tag_columns:
            raise ValueError(f"line {line} has more cells than the header")
        labels = []
        for cell in [row[k] for k in tag_columns] + surplus:
            if cell not in parsed:
                try:
                    parsed[cell] = [
                        Label(tag) for tag in tags_in(cell, separator) if tag.lower() not in blanks
                    ]
                except ValueError as error:
                    raise ValueError(f"line {line} {error}") from None
            labels += parsed[cell]
        row_tags.append(labels)

    _refuse_one_hot_lists(parsed.keys())
    _refuse_placeholders({label.name for labels in parsed.values() for label in labels}, request)
    images = table.column(table.image_column)
    one_tag_a_cell = columns.has_boxes or columns.is_label_studio or len(tag_columns) > 1
    one_tag_a_cell |= len(set(images)) < 0.9 * len(images)
    separated = any(is_list(cell) or len(labels) > 1 for cell, labels in parsed.items())
    if not (separator or one_tag_a_cell or separated):
        _refuse_joined_tags({label.name for labels in parsed.values() for label in labels})
    return row_tags


def _refuse_one_hot_lists(cells: Collection[str]) -> None:
    lists = [re.findall(r"[^\s,\[\]]+", cell) for cell in cells if cell.startswith("[")]
    are_flags = all(set(items) <= {"0", "1", "0.0", "1.0"} for items in lists)
    if are_flags and len(lengths := set(map(len, lists))) == 1 and lengths.pop() > 1:
        raise ValueError("the tags are lists of 0 and 1, which name no class. Give each class a column.")


def _refuse_placeholders(tags: Collection[str], request: Request) -> None:
    """What people write where they do not know, and spreadsheets where a formula failed."""
    kept = set(map(class_name, request.keep_classes))
    for tag in sorted(tags):
        if re.fullmatch(r"\?+|-1|#[A-Z/0]+[!?]", tag) and class_name(tag) not in kept:
            raise ValueError(
                f"{tag!r} does not look like a tag. Correct those rows or take them out, or make it a class "
                f"with --keep-class={tag!r}."
            )


def _refuse_joined_tags(tags: Collection[str]) -> None:
    if doubt := doubtful_separator(tags):
        separator, tag = doubt
        raise ValueError(
            f"{tag!r} may be one class or several. Give --tag-separator "
            f"{'space' if separator == ' ' else repr(separator)} for several, or --tag-separator none for "
            "one."
        )
    alone = set(map(class_name, tags))
    if joined := sorted(tag for tag in alone if " " in tag and alone & set(tag.split())):
        logger.warning(f"{joined[0]!r} is read as one class. If it is several, give --tag-separator space.")
