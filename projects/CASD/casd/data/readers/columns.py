"""What each column of a table is for. Where that is not certain, a ValueError names the option to use."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from casd.data.readers.cells import BLANKS, TICKS, is_list, number, yes_or_no
from casd.data.readers.entries import Request, class_name
from casd.data.readers.splits import split_named
from casd.errors import listing

logger = logging.getLogger(__name__)

# Best first. Case, digits, spaces and punctuation are ignored.
IMAGE_HEADERS = (
    *("image", "imagepath", "filepath", "path", "filename", "file", "imagefile", "imagename", "images"),
    *("imagefilename", "fname", "img", "imgpath", "imgname", "photo", "picture", "imageurl", "imageid", "id"),
)
TAG_HEADERS = (
    *("tags", "tag", "classname", "classnames", "labelname", "labelnames", "labels", "classes", "class"),
    *("label", "categoryname", "categories", "category", "keywords", "choice", "choices", "objects"),
    *("species", "breed", "findinglabels", "target", "classid", "labelid", "categoryid"),
)
SPLIT_HEADERS = ("split", "subset", "set", "partition", "usage")
_CONFIDENCE_HEADERS = ("confidence", "conf", "probability", "prob")
# A blank under the first says that the row's tag is absent, and under the second says nothing.
_PRESENCE_HEADERS = ("present", "ispresent", "presence", "exists", "positive", "ispositive", "encodedpixels")
_AMOUNT_HEADERS = ("value", "count", "answer")
_OBJECT_TRAIT = r"(is)?(difficult|truncated|occluded|groupof|depiction)|iscrowd|isinside"
_BOX_HEADER = re.compile(r"[xy]|[xy](min|max|center)|b?box(es|[xywh])?|left|top")
_BOOKKEEPING = re.compile(
    r"(image|img)?(width|height|size|url)|[wh]|right|bottom|area|depth|format|md|sha|hash|location|site"
    r"|notes?|comments?|remarks?|description|caption|text|title|source|licen[cs]e|author|photographer|credit"
    r"|date|time|datetime|timestamp|year|(created|updated)at|lat|latitude|lon|longitude"
)
_NEVER_A_CLASS = re.compile(
    r"unnamed|confidence|index|k?fold|annotator|annotationid|leadtime|agreement|reviewer|reviewed|verified|checked"
    rf"|{_OBJECT_TRAIT}"
)


@dataclass
class Table:
    header: list[str]
    rows: dict[int, list[str]]  # by line number; none is shorter than the header
    image_column: int
    split: str | None = None  # of a whole sheet

    def column(self, k: int) -> list[str]:
        return [row[k] for row in self.rows.values()]

    def values(self, k: int) -> list[str]:
        """The different things that a column says."""
        return [cell for cell in dict.fromkeys(self.column(k)) if cell.lower() not in BLANKS]

    def varies(self, k: int, within: int) -> bool:
        """Whether some rows that agree in the column `within` differ in column k."""
        return len(set(zip(self.column(within), self.column(k), strict=True))) > len(set(self.column(within)))

    def line_of(self, k: int, cell: str) -> int:
        return next(line for line, row in self.rows.items() if row[k] == cell)


def header_word(cell: str) -> str:
    return re.sub(r"[\W\d_]", "", class_name(cell))


def columns_named(header: Sequence[str], names: Sequence[str]) -> list[int]:
    """The columns that bear the best of these names: several for `tag 1`, `tag 2`."""
    words = list(map(header_word, header))
    best = next((name for name in names if name in words), None)
    return [k for k, word in enumerate(words) if word == best]


class Columns:
    def __init__(self, table: Table, request: Request) -> None:
        self.table, self.request = table, request
        self.words = list(map(header_word, table.header))
        ignored = {table.image_column, *self._given(request.ignore_columns, required=False)}
        self.free = [k for k, name in enumerate(table.header) if name and k not in ignored]

    @cached_property
    def is_label_studio(self) -> bool:
        return "leadtime" in self.words or {"annotator", "choice"} <= set(self.words)

    @cached_property
    def has_boxes(self) -> bool:
        return any(map(_BOX_HEADER.fullmatch, self.words))

    @cached_property
    def has_ticks(self) -> bool:
        return any(cell[0] in TICKS for k in self.free for cell in self.table.values(k))

    @cached_property
    def split_column(self) -> int | None:
        """By its name, or by holding only names of splits. A column of tags may hold `train` alone."""
        given_as_tags = self._given(self.request.tag_columns, required=False)
        for k in (k for k in self.free if k not in given_as_tags):
            word, values = self.words[k], self.table.values(k)
            if self._flagged_split(k) or (word == "split" and values):
                return k
            if word in SPLIT_HEADERS and any(map(split_named, values)):
                return k
            if (
                word not in TAG_HEADERS
                and all(map(split_named, values))
                and len(set(map(split_named, values))) > 1
            ):
                return k
        return None

    @cached_property
    def unexplained(self) -> list[int]:
        """The columns that may hold tags."""
        return [k for k in self.free if k != self.split_column and not self._is_bookkeeping(k)]

    def splits(self) -> list[str | None]:
        """Each row's split."""
        k, table = self.split_column, self.table
        if k is None or self.request.split == "all":
            return [table.split] * len(table.rows)
        if marked := self._flagged_split(k):
            meanings = {True: marked, False: "val" if marked == "train" else "train", None: None}
            splits = {cell: meanings[yes_or_no(cell)] for cell in dict.fromkeys(table.column(k))}
        else:
            splits = {cell: split_named(cell) for cell in dict.fromkeys(table.column(k))}
        if odd := [cell for cell, split in splits.items() if split is None]:
            raise ValueError(
                f"line {table.line_of(k, odd[0])} has {odd[0]!r} under {table.header[k]}, where train, val "
                "or test belongs. Correct it, or read every row with --split all."
            )
        return [splits[cell] for cell in table.column(k)]

    def tags_and_flags(self) -> tuple[list[int], list[int]]:
        """The columns that name tags, and those that are a class each."""
        if self.request.tag_columns:
            return self._by_content(self._given(self.request.tag_columns))
        named = [k for k in self.unexplained if self.words[k] in TAG_HEADERS]
        tags, flags = self._by_content(named)
        for k in tags:
            values = self.table.values(k)
            if {cell for cell in values if number(cell) is not None} == {"0", "1"} and len(values) == 3:
                self._refuse_slip(k)
        if tags and (not flags or any(number(cell) is None for k in tags for cell in self.table.values(k))):
            return self._one_kind(tags), []
        return self._by_elimination(named)

    def presence(self, tag_columns: list[int]) -> list[bool]:
        """Whether each row's tag is there, in a table that also lists what was checked and is absent."""
        table = self.table
        others = [k for k in self.free if k not in tag_columns and k != self.split_column and table.values(k)]
        for k in others:
            if self._holds_confidences(k):
                return self._confident(k)
            if self.words[k] in _PRESENCE_HEADERS + _AMOUNT_HEADERS:
                cells = table.values(k) if self.words[k] in _AMOUNT_HEADERS else set(table.column(k))
                absent = {cell for cell in cells if yes_or_no(cell, self.has_ticks) is False}
                return [cell not in absent for cell in table.column(k)]
        for k in others:
            if self._may_deny_tags(k, tag_columns[0]):
                raise ValueError(
                    f"the column {table.header[k]} may say whether each row's tag is in the photo. If so, "
                    f"rename it to present; if not, give --ignore-column {table.header[k]}."
                )
        return [True] * len(table.rows)

    def _holds_confidences(self, k: int) -> bool:
        if self.words[k] != "score":
            return self.words[k] in _CONFIDENCE_HEADERS
        return all(0 <= (number(cell) or 0) <= 1 for cell in self.table.values(k))  # and not stars

    def _confident(self, k: int) -> list[bool]:
        least, table = self.request.min_confidence, self.table
        if least:
            return [(value := number(cell)) is None or value >= least for cell in table.column(k)]
        said = {cell: yes_or_no(cell, self.has_ticks) for cell in table.values(k)}
        if odd := [cell for cell, answer in said.items() if answer is None]:
            raise ValueError(
                f"line {table.line_of(k, odd[0])} has {odd[0]!r} under {table.header[k]}, not 0 or 1. "
                "Say which rows count with --min-confidence, or take all with --ignore-column "
                f"{table.header[k]}."
            )
        return [said.get(cell) is not False for cell in table.column(k)]

    def _may_deny_tags(self, k: int, tag_column: int) -> bool:
        """Whether a column of yes and no describes neither the photo nor the class, but the pair."""
        if self.has_boxes or re.fullmatch(_OBJECT_TRAIT, self.words[k]) or not self.holds_flags(k):
            return False
        return self.table.varies(k, within=self.table.image_column) and self.table.varies(k, tag_column)

    def _flagged_split(self, k: int) -> str | None:
        """The split that a 1 stands for in a column such as `is_valid` or `test`."""
        word = self.words[k]
        may_be_a_class = word == "train" and not columns_named(self.table.header, TAG_HEADERS)
        split = None if may_be_a_class or word == "valid" else split_named(word.removeprefix("is"))
        return split if split and self.holds_flags(k) else None

    def _given(self, names: Sequence[str], required: bool = True) -> list[int]:
        header = list(map(class_name, self.table.header))
        if required and (unknown := [name for name in names if class_name(name) not in header]):
            raise ValueError(f"has no column {listing(unknown)}; found {listing(self.table.header)}")
        return [k for k, name in enumerate(header) if name in map(class_name, names)]

    def _by_content(self, columns: list[int]) -> tuple[list[int], list[int]]:
        flags = [k for k in columns if self.holds_flags(k) and not self._holds_class_numbers(k)]
        return [k for k in columns if k not in flags], flags

    def holds_flags(self, k: int) -> bool:
        values = self.table.values(k)
        return bool(values) and all(yes_or_no(cell) is not None for cell in values)

    def _holds_class_numbers(self, k: int) -> bool:
        """0 and 1 number two classes where each row is an object, or where the user says so."""
        table, word = self.table, self.words[k]
        kept = set(map(class_name, self.request.keep_classes)) & set(map(class_name, table.values(k)))
        if word not in TAG_HEADERS:
            return bool(kept) and self.unexplained == [k]
        return (
            bool(kept)
            or self._zeros_have_boxes(k)
            or table.varies(k, table.image_column)
            or word.endswith("id")
        )

    def _zeros_have_boxes(self, k: int) -> bool:
        sides = [side for side, word in enumerate(self.words) if _BOX_HEADER.fullmatch(word)]
        zeros = [row for row in self.table.rows.values() if number(row[k]) == 0]
        return bool(sides) and (not zeros or any(row[sides[0]].lower() not in BLANKS for row in zeros))

    def _is_bookkeeping(self, k: int) -> bool:
        """A 0/1 column called `text`, `date` or `top` is a class, and one called `verified` is not."""
        word = self.words[k]
        if word in ("id", "imageid") or _NEVER_A_CLASS.fullmatch(word):
            return True
        is_usual = word in IMAGE_HEADERS or _BOX_HEADER.fullmatch(word) or _BOOKKEEPING.fullmatch(word)
        return bool(is_usual) and (
            bool(columns_named(self.table.header, TAG_HEADERS)) or not self.holds_flags(k)
        )

    def _one_kind(self, named: list[int]) -> list[int]:
        """Of columns whose names all suggest tags, those to read."""
        table = self.table
        if not (filled := [k for k in named if table.values(k)]):
            return named
        spelt = [k for k in filled if not all(number(cell) is not None for cell in table.values(k))] or filled
        word = min((self.words[k] for k in spelt), key=TAG_HEADERS.index)
        best = [k for k in spelt if self.words[k] == word]
        rivals = [k for k in spelt if k not in best and table.column(k) != table.column(best[0])]
        if rivals and word != "tags":
            names = listing([table.header[k] for k in best + rivals])
            raise ValueError(f"the columns {names} may each hold the tags. Choose with --tag-column.")
        return best

    def _by_elimination(self, named: list[int]) -> tuple[list[int], list[int]]:
        """With no column that names tags, each column of 1 and 0 is a class."""
        table = self.table
        filled = [k for k in self.unexplained if table.values(k)]
        rest, flags = self._by_content(filled)
        for k in rest:
            if k not in named:
                self._refuse_slip(k)
        words = [k for k in rest if k in named or any(number(cell) is None for cell in table.values(k))]
        if flags and (words or (named and len(flags) == 2)):
            names = listing([table.header[k] for k in sorted({*words, *flags})])
            raise ValueError(
                f"the columns {names} may each hold tags. Name those that do with --tag-column, or the "
                "others with --ignore-column."
            )
        if flags:
            if rest:
                logger.warning(
                    "Columns that do not hold 0 and 1 are not read: "
                    f"{listing([table.header[k] for k in rest])}"
                )
            return [], flags
        candidates = words or rest or self.unexplained
        if len(candidates) == 1 and all(map(_could_be_tags, table.values(candidates[0]))):
            return candidates, []
        found = [f"{table.header[k]} ({listing(table.values(k)[:3])})" for k in candidates] or table.header
        raise ValueError(
            f"no column is named tags or holds 0 and 1; found {listing(found)}. Name the column of tags with "
            "--tag-column."
        )

    def _refuse_slip(self, k: int) -> None:
        """A column that is mostly 0 and 1 is a class, so a slip in it must not drop the class."""
        table = self.table
        cells = [cell for cell in table.column(k) if cell]
        odd = [cell for cell in cells if yes_or_no(cell) is None]
        counts = len(self.unexplained) > 1 and "0" in cells and all(map(str.isdecimal, cells))
        if odd and (2 * len(odd) < len(cells) or counts):
            raise ValueError(
                f"line {table.line_of(k, odd[0])} has {odd[0]!r} under {table.header[k]}, where 0 or 1 "
                "belongs. Correct it, or name the column with --ignore-column or --tag-column."
            )


def _could_be_tags(cell: str) -> bool:
    """Not a mark, a measurement, a date or a sentence."""
    is_measurement = number(cell) is not None and not cell.isdecimal() and "," not in cell
    is_sentence = not is_list(cell) and any(len(part.split()) > 6 for part in re.split("[,;|]", cell))
    is_date = bool(re.match(r"\d{1,4}([-/.:])\d\d?\1\d", cell))
    return any(map(str.isalnum, cell)) and not (is_measurement or is_date or is_sentence)
