"""Knowing the product's own outputs: for readers to pass over, and where there is no ledger.

Format 1 kept no ledger. Its results are known by their exact shape, which later versions do not share.
"""

import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from PIL import Image

from casd.files import RESULT, OutputFolder

DETECTIONS_FILE = "detections.json"
REPORT_FILE = "report.html"
RESULTS_FILE = "results.json"

SCENES = "scenes"  # the kind of generated data, which is there to be read


def outputs_in(folder: Path, exports: bool = True) -> set[str]:
    """The names, from `folder`, of what commands with it as their `--out` wrote, changed since or not."""
    written = OutputFolder(folder).written()
    wanted = {
        name for name, file in written.items() if file.kind == RESULT or (exports and file.kind != SCENES)
    }
    with suppress(OSError, ValueError):
        if DETECTIONS_FILE not in written and (pictures := _format_1_pictures(folder)) is not None:
            wanted |= {DETECTIONS_FILE, *pictures}
    return wanted


def open_results_folder(path: Path) -> OutputFolder:
    """A folder for results, in which those of format 1 count as the product's own."""
    folder = OutputFolder(path)
    folder.check([])
    written = folder.written()
    folder.adopt([name for name in _format_1_results(path) if name not in written])
    return folder


def picture_name(name: str) -> str:
    """Where an image's picture goes. Keeping the old suffix keeps a.jpg and a.png apart."""
    return f"{name}.jpg"


def _format_1_results(folder: Path) -> Iterator[str]:
    with suppress(OSError, ValueError):
        if (pictures := _format_1_pictures(folder)) is not None:
            yield DETECTIONS_FILE
            finished = (folder / DETECTIONS_FILE).stat().st_mtime  # it was written last
            yield from (name for name in pictures if _is_format_1_picture(folder / name, finished))
    with suppress(OSError, ValueError):
        text = (folder / RESULTS_FILE).read_text()
        results = json.loads(text)
        keys = list(results) if isinstance(results, dict) else []
        if keys == ["metrics", "classes", "metric", "left_out"] and json.dumps(results, indent=1) == text:
            yield RESULTS_FILE
    with suppress(OSError):
        start = rb"\s*<!doctype html>.{80,300}'unsafe-inline'\">\n<title>(Training|Evaluation): "
        if re.fullmatch(start + rb".*</html>", (folder / REPORT_FILE).read_bytes(), re.DOTALL):
            yield REPORT_FILE


def _format_1_pictures(folder: Path) -> list[str] | None:
    """The pictures that would go with the folder's detections.json, if format 1 wrote that."""
    start, end = b'{"info": {}, "images": [{"id": 1, "file_name": ', b', "annotations": [\n'
    with (folder / DETECTIONS_FILE).open("rb") as file:
        if file.read(len(start)) != start:
            return None
        head = start + file.readline()
        file.seek(-4, io.SEEK_END)
        if not head.endswith(end) or file.read() != b"}]}\n":
            return None
    return [picture_name(image["file_name"]) for image in json.loads(head + b"]}")["images"]]


def _is_format_1_picture(path: Path, finished: float) -> bool:
    with suppress(OSError), Image.open(path, formats=["JPEG"]) as picture:
        as_drawn = 480 <= max(picture.size) <= 1600 and _encoding(picture) == _format_1_encoding()
        return as_drawn and path.stat().st_mtime <= finished
    return False


def _encoding(picture: Image.Image) -> object:
    return getattr(picture, "quantization", None), picture.info


@cache
def _format_1_encoding() -> object:
    sample = io.BytesIO()
    Image.new("RGB", (8, 8)).save(sample, "JPEG", quality=90)
    return _encoding(Image.open(sample))
