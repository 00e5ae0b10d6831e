"""Finding photos, and reading them upright and as a viewer shows them."""

import io
import os
import struct
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from casd.data.walk import own_outputs_aside, walk
from casd.errors import InputError, listing
from casd.limits import MAX_PIXELS

FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF", "HEIF")
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".ppm", ".pgm"}
    | {".heic", ".heif", ".hif", ".avif"}
)
_TURN_FOR_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = (5, 6, 7, 8)
_ENDINGS = {"JPEG": b"\xff\xd9", "MPO": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}

pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
# Pillow's own limit is below a phone's largest photos. It only warns up to twice this; `_opened` refuses.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def image_size(path: Path) -> tuple[int, int]:
    """The upright width and height, from the header alone."""
    with _opened(path) as image:
        return _turned(image.size, _orientation(image))


def read_image(path: Path | IO[bytes], at_least: tuple[int, int] | None = None) -> Image.Image:
    """The upright RGB picture.

    Given the upright width and height that the caller needs, a large JPEG is decoded at a half, a quarter or
    an eighth of its size. The result is then smaller than `image_size(path)`.
    """
    with _opened(path) as image:
        if at_least:
            image.draft(None, _turned(at_least, _orientation(image)))
        return upright_rgb(image)


def upright_rgb(image: Image.Image) -> Image.Image:
    orientation, picture = _orientation(image), _as_rgb(image)
    picture.info.clear()  # or its orientation could be applied a second time
    turn = _TURN_FOR_ORIENTATION.get(orientation)
    return picture if turn is None else picture.transpose(turn)


def checked_size(path: Path) -> tuple[int, int]:
    """`image_size`, which also refuses a JPEG or PNG that is cut short. Only suspect files are decoded."""
    with _opened(path) as image:
        size = _turned(image.size, _orientation(image))
        if ending := _ENDINGS.get(image.format or ""):
            file = _file_of(image)
            file.seek(-len(ending), os.SEEK_END)
            if file.read() != ending:  # cut short, or followed by a camera maker's notes
                image.draft(None, (1, 1))
                image.load()
        return size


def is_sideways(path: Path) -> bool:
    with _opened(path) as image:
        return _orientation(image) in _SIDEWAYS


def upright_boxes(boxes: np.ndarray, path: Path) -> np.ndarray:
    """Move boxes that were drawn on the stored pixels of a photo taken sideways onto the upright photo."""
    with _opened(path) as image:
        orientation, (width, height) = _orientation(image), image.size
    if orientation not in _SIDEWAYS:
        return boxes
    x1, y1, x2, y2 = boxes.T
    left, right = (height - y2, height - y1) if orientation in (6, 7) else (y1, y2)
    top, bottom = (width - x2, width - x1) if orientation in (7, 8) else (x1, x2)
    return np.stack([left, top, right, bottom], axis=1)


def is_image(name: str) -> bool:
    return name[name.rfind(".") :].lower() in SUFFIXES


def find_images(paths: Sequence[Path], wanted: Callable[[str], bool] = is_image) -> list[tuple[str, Path]]:
    """The given files and the images below the given folders, each once, under a unique relative name."""
    if missing := [path for path in paths if not path.exists()]:
        raise InputError(f"No such file or folder: {listing(missing)}")
    names: dict[Path, str] = {}
    for given in paths:
        path = absolute(given)
        if path.is_dir():
            found = list(filter(wanted, files_below(path))) or filter(wanted, walk(path).files)
            names |= {path / name: name for name in found}
        else:
            names[path] = path.name
    if not names:
        raise InputError(f"No images in {listing(paths)}")
    return [(name, path) for path, name in unique_names(names).items()]


def unique_names(names: dict[Path, str]) -> dict[Path, str]:
    """These names or, if two are alike, the paths from the folder that holds all the files."""
    if len(set(names.values())) == len(names):
        return names
    shared_folder = os.path.commonpath(list(names))
    return {path: path.relative_to(shared_folder).as_posix() for path in names}


def absolute(path: Path) -> Path:
    """The path without "..". Links keep their own names, which `Path.resolve` would replace."""
    return Path(os.path.normpath(path.absolute()))


def files_below(folder: Path, depth: int = 32) -> list[str]:
    """Relative names of the visible files, in order, without what the product itself wrote there."""
    return own_outputs_aside(folder, walk(folder, depth), is_image)


@contextmanager
def _opened(path: Path | IO[bytes]) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise InputError(f"{path}: more than the limit of {MAX_PIXELS:,} pixels; scale it down") from None
    except UnidentifiedImageError:
        raise InputError(f"{path}: damaged, or not in a readable format ({', '.join(FORMATS)})") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, struct.error) as error:
        raise InputError(f"{path}: cannot be read ({getattr(error, 'strerror', None) or error})") from None


def _file_of(image: Image.Image) -> IO[bytes]:
    """The file of an image that is opened and not yet decoded."""
    return image.fp  # type: ignore[attr-defined]


def _orientation(image: Image.Image) -> int:
    if image.format == "TIFF":  # Pillow turns these itself
        return 1
    if image.format == "JPEG" and image.info.keys().isdisjoint(("exif", "xmp")):  # nothing to parse
        return 1
    try:
        # The base class's method, because PNG's own decodes the whole file.
        return Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    except SyntaxError, struct.error:  # viewers show a photo whose EXIF is broken
        return 1


def _turned(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    return size[::-1] if orientation in _SIDEWAYS else size


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow's conversion would clip these at 255
        image = _visible(np.asarray(image, np.float32), white=1.0 if image.mode == "F" else 65535.0)
    elif (values := _deep_colours(image)) is not None:
        image = _visible(values, white=65535.0)
    elif image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        try:
            to_srgb = ImageCms.buildTransform(
                ImageCms.getOpenProfile(io.BytesIO(profile)), ImageCms.createProfile("sRGB"), "CMYK", "RGB"
            )
        except ImageCms.PyCMSError:  # viewers ignore a profile that does not fit
            return image.convert("RGB")
        return to_srgb.apply(image)
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _deep_colours(image: Image.Image) -> np.ndarray | None:
    """The values of a colour file with 16 bits a channel, of which Pillow keeps only the top 8."""
    tiles = getattr(image, "tile", None)
    if not tiles or "RGB;16" not in str(tiles[0].args) or image.format not in ("PNG", "TIFF"):
        return None
    import cv2  # slow to import, and seldom needed

    file = _file_of(image)
    file.seek(0)
    values = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    return None if values is None else values[..., 2::-1].astype(np.float32)


def _visible(values: np.ndarray, white: float) -> Image.Image:
    """Scale to 8 bits. Values that use little of their range, like 12-bit and thermal ones, are stretched."""
    sample = values.ravel()[:: values.size // 1_000_000 * 6 + 1]
    sample = sample[np.isfinite(sample)]
    low, high = 0.0, white
    if sample.size and sample.min() < sample.max():
        darkest, brightest = np.percentile(sample, [0.1, 99.9])  # sensors have dead and hot pixels
        if darkest == brightest:
            darkest, brightest = sample.min(), sample.max()
        fits = darkest >= 0 and white / 4 < brightest <= white and brightest - darkest > white / 16
        if not fits:
            low, high = darkest, brightest
    scaled = np.nan_to_num((values - low) * (255 / (high - low)))
    return Image.fromarray(scaled.clip(0, 255).round().astype(np.uint8))
