"""Reading annotation files, within the size limit."""

import logging
from pathlib import Path

import charset_normalizer

from casd.errors import InputError
from casd.limits import MAX_ANNOTATION_BYTES

# A short table fits dozens of code pages equally well, so only those in wide use compete.
ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252", "gb18030"]

logger = logging.getLogger(__name__)


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_ANNOTATION_BYTES:
            raise InputError(f"{path}: larger than the limit of {MAX_ANNOTATION_BYTES:,} bytes")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror})") from None


def read_text(path: Path) -> str:
    """The text of a file whose format does not state its encoding."""
    match = charset_normalizer.from_bytes(read_bytes(path), cp_isolation=ENCODINGS, threshold=1).best()
    if match is None:
        raise InputError(f"{path}: the encoding is not UTF-8, UTF-16, Windows-1252 or GBK; save it as UTF-8")
    if not match.encoding.startswith(("ascii", "utf")):
        logger.warning(
            f"{path}: encoding taken to be {match.encoding}; if names look wrong, save it as UTF-8"
        )
    return str(match)
