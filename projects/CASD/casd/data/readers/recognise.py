"""Which of a folder's files are annotations, and which look like annotations that no reader knows."""

import re
from collections.abc import Sequence
from enum import Enum, auto
from functools import cached_property
from pathlib import Path, PurePosixPath

from casd.data.images import SUFFIXES, is_image
from casd.data.readers.columns import TAG_HEADERS, Columns, Table, columns_named
from casd.data.readers.entries import Request
from casd.data.readers.folders import has_class_folders
from casd.data.readers.table_files import WORKBOOK_SUFFIXES, tables_in
from casd.data.readers.text import read_bytes, read_text
from casd.data.readers.yolo import is_class_list, is_label_file

TABLE_SUFFIXES = (".csv", ".tsv", *WORKBOOK_SUFFIXES)
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
YAML_SUFFIXES = (".yaml", ".yml")
_TEXT_SUFFIXES = (
    *JSON_SUFFIXES,
    *YAML_SUFFIXES,
    ".csv",
    ".tsv",
    ".xml",
    ".txt",
    ".manifest",
    ".lst",
    ".odgt",
)
_OPAQUE_SUFFIXES = (*WORKBOOK_SUFFIXES, ".xls", ".ods", ".numbers", ".mat", ".npy", ".parquet", ".tfrecord")
_SOUNDS_LIKE_TAGS = re.compile(
    r"tag|label(?!_?map)|annot|metadata|ground.?truth|^(train|val|test)", re.IGNORECASE
)
_IMAGE_NAME = re.compile(rf"""[^\s"'<>,;/\\=]+(?:{"|".join(map(re.escape, SUFFIXES))})\b""")
_SAMPLE_BYTES = 2**18


class Kind(Enum):
    WHOLE = auto()  # a file that describes a data set
    VOC = auto()
    JSON_SIDECAR = auto()  # labelme's or labelImg's, about one photo
    CLASS_LIST = auto()  # of YOLO labels


class Contents:
    """The files below a folder, by their relative names."""

    def __init__(self, folder: Path, files: Sequence[str], request: Request) -> None:
        self.folder, self.request = folder, request
        self.photos = list(filter(is_image, files))
        self.others = [name for name in files if not is_image(name)]

    def nearest_annotations(self) -> dict[str, Kind]:
        """The annotation files that lie least deep."""
        found: dict[str, Kind] = {}
        for name in sorted(self.others, key=lambda name: name.count("/")):
            if found and name.count("/") > next(iter(found)).count("/"):
                break
            if kind := self.kind(name):
                found[name] = kind
        # A list of classes is often left beside annotations of another form.
        return {name: kind for name, kind in found.items() if kind != Kind.CLASS_LIST} or found

    def kind(self, name: str) -> Kind | None:
        """By signs, not by parsing, so that a broken file is reported and not passed over."""
        path, suffix = self.folder / name, _suffix(name)
        if suffix in TABLE_SUFFIXES:
            return Kind.WHOLE if "submission" not in path.name and self._is_table_of_tags(path) else None
        if suffix in JSON_SUFFIXES:
            return self._json_kind(path)
        if suffix in YAML_SUFFIXES:
            return Kind.WHOLE if is_yolo_index(path) else None
        if suffix == ".xml":
            start = read_text(path, at_most=_SAMPLE_BYTES)
            if re.search(r"<annotations\b", start) and re.search(r"<(image|track)\s", start):
                return Kind.WHOLE
            return Kind.VOC if re.search(r"<(\w+:)?annotation\b", start) else None
        return Kind.CLASS_LIST if is_class_list(name) and self._has_yolo_labels else None

    def unread(self) -> list[str]:
        """Files that seem to say something about the photos."""
        return [name for name in self.others if self._looks_like_annotations(name)]

    def is_named_after_a_photo(self, name: str) -> bool:
        """`a.xml` or `a.jpg.xml`, where there is an `a.jpg`."""
        return _stem(PurePosixPath(name).stem) in self._stems

    @cached_property
    def _stems(self) -> set[str]:
        return set(map(_stem, self.photos))

    @cached_property
    def _has_yolo_labels(self) -> bool:
        texts = (name for name in self.others if _suffix(name) == ".txt" and not is_class_list(name))
        return any(self.is_named_after_a_photo(name) or is_label_file(self.folder / name) for name in texts)

    def _json_kind(self, path: Path) -> Kind | None:
        data = read_bytes(path).replace(b"\0", b"")

        def has(*keys: str) -> bool:
            return all(f'"{key}"'.encode() in data for key in keys)

        if has("shapes", "imagePath"):
            return Kind.JSON_SIDECAR
        if (
            has("image", "annotations")
            and self.is_named_after_a_photo(path.name)
            and not has("data")
            and not has("file_name")
        ):
            return Kind.JSON_SIDECAR
        is_coco = has("file_name") and (has("images") or has("categories"))
        is_label_studio = has("data", "annotations", "result")
        is_records = _suffix(path.name) != ".json" or data.lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")[:1] == b"["
        has_tags = any(map(has, (*TAG_HEADERS, "annotations", "annotator"))) or _SOUNDS_LIKE_TAGS.search(
            path.name
        )
        names_images = (
            is_records and has_tags and _IMAGE_NAME.search(read_text(path, at_most=_SAMPLE_BYTES).lower())
        )
        return Kind.WHOLE if is_coco or is_label_studio or names_images else None

    def _is_table_of_tags(self, path: Path) -> bool:
        for table in tables_in(path, self.request, sample=True):
            columns = Columns(table, self.request)
            if not columns.unexplained and not self.request.tag_columns:
                continue
            if _SOUNDS_LIKE_TAGS.search(path.name) or self.request.image_column:
                return True
            is_explicit = bool(self.request.tag_columns or columns_named(table.header, TAG_HEADERS))
            is_explicit |= any(map(columns.holds_flags, columns.unexplained))
            names_images = any(map(is_image, table.column(table.image_column))) or self._is_about_photos(
                table
            )
            if (names_images or not self.photos) and (is_explicit or not has_class_folders(self.photos)):
                return True
        return False

    def _is_about_photos(self, table: Table) -> bool:
        return any(_stem(cell) in self._stems for cell in table.column(table.image_column))

    def _looks_like_annotations(self, name: str) -> bool:
        path, suffix = self.folder / name, _suffix(name)
        if suffix in TABLE_SUFFIXES and (tables := tables_in(path, self.request, sample=True)):
            columns = [Columns(table, self.request) for table in tables if self._is_about_photos(table)]
            return any(one.unexplained or one.split_column is not None for one in columns)
        if suffix in (*TABLE_SUFFIXES, *_OPAQUE_SUFFIXES) and _SOUNDS_LIKE_TAGS.search(path.name):
            return True
        if suffix == ".xmp":  # a photo manager's sidecar, which may hold keywords
            return "dc:subject" in read_text(path, at_most=_SAMPLE_BYTES)
        if suffix not in _TEXT_SUFFIXES:
            return False
        text = read_text(path, at_most=_SAMPLE_BYTES).lower()
        if self.is_named_after_a_photo(name):
            return len(text.strip()) > len("{}")
        if suffix not in (".txt", ".csv", ".tsv"):
            quoted = re.findall(r'"([^"]*)"', text) if _SOUNDS_LIKE_TAGS.search(path.name) else []
            named_by_stem = 2 * len(self._stems.intersection(quoted)) > min(len(self._stems), 20)
            return named_by_stem or not self._stems.isdisjoint(map(_stem, _IMAGE_NAME.findall(text)))
        # Prose may mention a photo. A list has one on most lines, as a cell or as the first word.
        lines = [line.strip() for line in text.splitlines() if line.strip()]
        listed = [
            line
            for line in lines
            for cell in {line.split()[0], *re.split(r'[,;\t"]', line)}
            if (is_image(cell) or "/" in cell) and _stem(cell) in self._stems
        ]
        return 2 * len(set(listed)) > min(len(lines), 20)


def is_yolo_index(path: Path) -> bool:
    return bool(
        re.search(
            r"""(^|[{,\r])\s*["']?names["']?\s*:""", read_text(path, at_most=_SAMPLE_BYTES), re.MULTILINE
        )
    )


def _suffix(name: str) -> str:
    return name[name.rfind(".") :].lower()


def _stem(name: str) -> str:
    """A file's own name, without a suffix of an image or a label file."""
    name = name.replace("\\", "/").rpartition("/")[2].lower()
    return PurePosixPath(name).stem if is_image(name) or _suffix(name) in _TEXT_SUFFIXES else name
