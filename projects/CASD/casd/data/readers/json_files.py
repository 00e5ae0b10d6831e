"""JSON files, each given to the reader that its structure calls for."""

import io
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from casd.data.readers.coco import read_coco
from casd.data.readers.create_ml import create_ml_entry, is_create_ml
from casd.data.readers.entries import Annotations, Request, sidecar_names
from casd.data.readers.label_studio import read_label_studio
from casd.data.readers.labelme import labelme_entry
from casd.data.readers.table import read_table
from casd.data.readers.table_files import table_of_records
from casd.data.readers.text import parsing, read_text
from casd.errors import InputError
from casd.progress import progress


def read_json(path: Path, request: Request) -> Annotations:
    content = _load(path, request)
    if isinstance(content, dict) and "shapes" in content:
        return read_json_sidecars(path, [path], request)
    if isinstance(content, dict) and content.keys() & {"images", "categories", "annotations"}:
        with parsing(path, "COCO JSON"):
            return read_coco(path, content)
    if not isinstance(content, list) or not content or not all(isinstance(item, dict) for item in content):
        raise InputError(f"{path}: not COCO, Label Studio, labelme or Create ML JSON, nor a list of records")
    if isinstance(content[0].get("data"), dict):
        with parsing(path, "Label Studio JSON"):
            return read_label_studio(path, content, request)
    if is_create_ml(content[0]):
        with parsing(path, "Create ML JSON"):
            return Annotations(path, list(map(create_ml_entry, content)), path.parent)
    return read_table(path, table_of_records(path, content, request), request)


def read_json_sidecars(source: Path, files: Sequence[Path], request: Request) -> Annotations:
    """A file for each photo, from labelme or from labelImg in its Create ML mode."""
    home = Path(os.path.commonpath([file.parent for file in files]))
    entries = []
    for file in progress(files, "Reading annotations", unit="file"):
        content = _load(file, request)
        with parsing(file, "labelme or Create ML JSON"):
            entry = labelme_entry(content) if isinstance(content, dict) else create_ml_entry(*content)
        entry.names = sidecar_names(file, home, entry.names[0])
        entries.append(entry)
    return Annotations(source, entries, home)


def _load(path: Path, request: Request) -> Any:
    text = read_text(path, request.encoding)
    if path.suffix.lower() == ".json":
        with parsing(path, "JSON"):
            return json.loads(text)
    records = []
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if line.strip():
            with parsing(path, f"JSON in line {number}"):
                records.append(json.loads(line))
    return records
