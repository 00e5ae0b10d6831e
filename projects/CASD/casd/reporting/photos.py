"""Exported photos: their names, and copies that every loader sees upright."""

import re
import struct
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import IO

from PIL import ExifTags, Image

from casd.data.dataset import TaggedImage
from casd.data.images import read_image

LONGEST_STEM = 200  # in bytes; file systems allow 255
LOSSLESS = ("PNG", "BMP", "TIFF", "PPM")
WIDELY_READ = ("JPEG", "WEBP", "GIF", *LOSSLESS)


def own_names(images: Sequence[TaggedImage]) -> list[str]:
    """The names as they are. A photo that few loaders read, such as a.heic, becomes a.heic.jpg."""
    names, taken = [], {image.name for image in images}
    for image in images:
        name = image.name
        while _encoding(name) not in WIDELY_READ or (name != image.name and name in taken):
            name += ".jpg"
        names.append(name)
    return names


def plain_names(images: Sequence[TaggedImage], keep_png: bool = True) -> list[str]:
    """Names with plain and distinct stems, for the tools that find an image's labels by its stem."""
    names, uses = [], Counter[str]()
    for image in images:
        path = PurePosixPath(unicodedata.normalize("NFC", image.name))
        stem = re.sub(r"[^\w.-]+", "_", str(path.with_suffix("")))
        stem = stem.encode()[-LONGEST_STEM:].decode(errors="ignore").lstrip(".") or "image"
        uses[stem.casefold()] += 1  # some file systems ignore case
        if (use := uses[stem.casefold()]) > 1:
            stem += f"~{use}"  # no plain stem has a tilde
        names.append(stem + (".png" if keep_png and path.suffix.lower() == ".png" else ".jpg"))
    return names


def copy_upright(source: Path, name: str, file: IO[bytes]) -> None:
    """Write the photo into `file`, encoded as the suffix of `name` says."""
    encoding = _encoding(name)
    if _is_plain(source, encoding):
        file.write(source.read_bytes())
    else:
        read_image(source).save(file, encoding, **({} if encoding in LOSSLESS else {"quality": 95}))


def _encoding(name: str) -> str | None:
    return Image.registered_extensions().get(PurePosixPath(name).suffix.lower())


def _is_plain(path: Path, encoding: str | None) -> bool:
    """Whether every loader sees the picture that we saw, so that the file can be copied without loss."""
    with suppress(OSError, SyntaxError, struct.error), Image.open(path, formats=WIDELY_READ) as photo:
        upright = photo.getexif().get(ExifTags.Base.Orientation, 1) == 1
        return (
            upright and photo.format == encoding and photo.mode == "RGB" and not photo.has_transparency_data
        )
    return False
