"""Detections drawn on their photo."""

import colorsys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np
from matplotlib import font_manager
from matplotlib.ft2font import FT2Font
from PIL import Image, ImageDraw, ImageFont

from casd.data.dataset import Detections

SMALLEST, LARGEST = 480, 1600  # bounds on a picture's longer side
NARROWEST = 32  # and on its shorter one, so that a strip of a photo still has a picture
DEFAULT_FONT = "DejaVu Sans"  # comes with Matplotlib


def draw(
    image: Image.Image,
    detections: Detections,
    classes: Sequence[str],
    thresholds: Sequence[float] | None = None,
) -> Image.Image:
    """A picture of handy size with the boxes that reach their class's threshold, or with all of them.

    Boxes are in `image`'s pixels.
    """
    scale = np.clip(max(image.size), SMALLEST, LARGEST) / max(image.size)
    width, height = (max(round(side * scale), NARROWEST) for side in image.size)
    picture = image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=2).convert("RGB")
    boxes = detections.boxes * np.tile([width / image.width, height / image.height], 2)
    draw_on(picture, replace(detections, boxes=boxes), classes, thresholds)
    return picture


def draw_on(
    picture: Image.Image,
    detections: Detections,
    classes: Sequence[str],
    thresholds: Sequence[float] | None = None,
) -> None:
    """`draw`, in place. Detectron2's Visualizer goes through Matplotlib, which is too slow for video."""
    shown = detections.scores >= (-np.inf if thresholds is None else np.array(thresholds)[detections.classes])
    pen, text_size = ImageDraw.Draw(picture), max(11, max(picture.size) // 60)
    for row in np.flatnonzero(shown)[::-1]:  # the best on top
        box, label = detections.boxes[row].tolist(), int(detections.classes[row])
        colour = class_colour(label)
        pen.rectangle(box, outline=colour, width=text_size // 5)

        name = " ".join(classes[label].split())
        caption = f"{name if _font_for(name) else f'class {label + 1}'} {detections.scores[row]:.0%}"
        font = _font(_font_for(caption), text_size)
        *_, width, height = font.getbbox(caption)
        left, top = max(0, min(box[0], picture.width - width - 4)), max(0, box[1] - height - 1)
        pen.rectangle((left, top, left + width + 4, top + height + 1), fill=colour)
        pen.text((left + 2, top), caption, fill="black", font=font)


def class_colour(label: int) -> tuple[int, ...]:
    """Steps of the golden ratio round the hue circle keep any number of classes well spread."""
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb((0.33 + label * 0.618034) % 1, 0.65, 1))


@cache
def _font(path: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, size)


def _font_for(text: str) -> str | None:
    return _font_with(frozenset(ord(letter) for letter in text if not " " <= letter <= "~"))


@cache
def _font_with(codes: frozenset[int]) -> str | None:
    """The file of an installed font with all these characters. Matplotlib's own has no Chinese."""
    for font in sorted(font_manager.fontManager.ttflist, key=_preference):
        if font.name.startswith("Last Resort"):  # has a placeholder for every character
            continue
        with suppress(OSError, RuntimeError):  # Matplotlib's list outlives uninstalled fonts
            if all(map(FT2Font(font.fname).get_char_index, codes)):
                return font.fname
    return None


def _preference(font: font_manager.FontEntry) -> tuple[object, ...]:
    return font.name != DEFAULT_FONT, font.style != "normal", font.weight != 400, font.name, font.fname
