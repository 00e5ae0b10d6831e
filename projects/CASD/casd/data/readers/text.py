"""Reading annotation files, within the size limit."""

from pathlib import Path

import charset_normalizer

from casd.errors import InputError
from casd.limits import MAX_ANNOTATION_BYTES


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_ANNOTATION_BYTES:
            raise InputError(f"{path}: larger than the limit of {MAX_ANNOTATION_BYTES:,} bytes")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror})") from None


def read_text(path: Path) -> str:
    """Unicode text. Code pages are not guessed: on a table of short names, guesses often garble a class."""
    match = charset_normalizer.from_bytes(read_bytes(path), cp_isolation=["utf_8", "utf_16"]).best()
    if match is None:
        raise InputError(
            f"{path}: the encoding is a code page such as Windows-1252 or GBK, which the file does not name. "
            'Save it as UTF-8 ("CSV UTF-8" in Excel).'
        )
    return str(match)
