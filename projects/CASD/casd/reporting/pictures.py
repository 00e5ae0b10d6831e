"""Detections drawn on their photo, by Detectron2's Visualizer."""

import colorsys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

import numpy as np
from detectron2.utils.visualizer import Visualizer
from matplotlib import font_manager
from matplotlib.ft2font import FT2Font
from PIL import Image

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
    """Draw the boxes that reach their class's threshold, or all of them. Boxes are in `image`'s pixels."""
    scale = np.clip(max(image.size), SMALLEST, LARGEST) / max(image.size)
    width, height = (max(round(side * scale), NARROWEST) for side in image.size)
    picture = image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=2).convert("RGB")
    shown = detections.scores >= (-np.inf if thresholds is None else np.array(thresholds)[detections.classes])
    if not shown.any():
        return picture

    labels = detections.classes[shown].tolist()
    names = [classes[label] if _font_for(classes[label]) else f"class {label + 1}" for label in labels]
    canvas = Visualizer(np.asarray(picture)).overlay_instances(
        boxes=detections.boxes[shown] * np.tile([width / image.width, height / image.height], 2),
        labels=[f"{name} {score:.0%}" for name, score in zip(names, detections.scores[shown], strict=True)],
        assigned_colors=[class_colour(label) for label in labels],
    )
    for text in canvas.ax.texts:
        # Matplotlib would read a name between dollar signs as TeX.
        text.set(parse_math=False, family=_font_for(text.get_text()), size=max(text.get_size(), 9))
    for box in canvas.ax.patches:
        box.set_alpha(0.9)
    return Image.fromarray(canvas.get_image())


def class_colour(label: int) -> tuple[float, float, float]:
    """Steps of the golden ratio round the hue circle keep any number of classes well spread."""
    return colorsys.hsv_to_rgb((0.33 + label * 0.618034) % 1, 0.85, 1)


def _font_for(text: str) -> str | None:
    return _font_with(frozenset(ord(letter) for letter in text if not " " <= letter <= "~"))


@cache
def _font_with(codes: frozenset[int]) -> str | None:
    """An installed font that has all these characters. Matplotlib's own has no Chinese, for one."""
    for font in sorted(
        font_manager.fontManager.ttflist, key=lambda font: (font.name != DEFAULT_FONT, font.name)
    ):
        if font.name.startswith("Last Resort"):  # has a placeholder for every character
            continue
        with suppress(OSError, RuntimeError):  # Matplotlib's list outlives uninstalled fonts
            if all(map(FT2Font(font.fname).get_char_index, codes)):
                return font.name
    return None
