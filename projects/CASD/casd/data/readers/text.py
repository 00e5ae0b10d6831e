"""Reading annotation files, within the size limit."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from casd.errors import InputError, listing
from casd.limits import MAX_ANNOTATION_BYTES

_UNDECODED = "\N{REPLACEMENT CHARACTER}"


def read_bytes(path: Path, at_most: int = -1) -> bytes:
    try:
        if at_most < 0 and path.stat().st_size > MAX_ANNOTATION_BYTES:
            raise InputError(f"{path}: larger than the limit of {MAX_ANNOTATION_BYTES:,} bytes")
        with path.open("rb") as file:
            return file.read(at_most)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror})") from None


def read_text(path: Path, encoding: str = "", at_most: int = -1) -> str:
    """Text whose undecodable bytes are marked, so that `refuse_undecoded` can refuse those that are used.

    Code pages are not guessed: on a table of short names, guesses often garble a class.
    """
    return _decoded(path, read_bytes(path, at_most), encoding)


def read_xml(path: Path, encoding: str = "") -> Element:
    data = read_bytes(path)
    declared = re.match(rb"""\s*<\?xml[^>]*encoding=["'](?!utf)([\w-]+)""", data, re.IGNORECASE)
    try:
        return ElementTree.fromstring(
            _decoded(path, data, declared[1].decode() if declared else encoding).lstrip()
        )
    except DefusedXmlException:
        raise InputError(f"{path}: XML entities are not allowed") from None
    except ParseError as error:
        raise InputError(f"{path}: not valid XML: {error}") from None


def refuse_undecoded(source: Path | str, texts: Iterable[str]) -> None:
    if garbled := [text for text in texts if _UNDECODED in text]:
        raise InputError(
            f"{source}: cannot decode {listing(garbled, 3)}. The encoding is a code page such as "
            "Windows-1252 or GBK: name it with --encoding cp1252 or --encoding gbk, or save the file as "
            'UTF-8 ("CSV UTF-8" in Excel).'
        )


@contextmanager
def parsing(path: Path, form: str) -> Iterator[None]:
    """Turn what a file of the wrong structure raises into a message."""
    try:
        yield
    except KeyError as key:
        raise InputError(f"{path}: not valid {form}: the key {key} is missing") from None
    except (ValueError, TypeError, AttributeError, IndexError, RecursionError, OverflowError) as error:
        raise InputError(f"{path}: not valid {form}: {error}") from None


def _decoded(path: Path, data: bytes, encoding: str) -> str:
    unicode_form = json.detect_encoding(data)
    try:
        return data.decode(encoding if encoding and unicode_form == "utf-8" else unicode_form, "replace")
    except LookupError, UnicodeError:
        raise InputError(
            f"{path}: {encoding} is not the name of an encoding, as cp1252 and gbk are"
        ) from None
