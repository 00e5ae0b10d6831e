"""Generated scenes for the demo: four kinds of drawn object among clutter.

Objects and clutter take their colours and textures from the same stock, so only shape tells the class.
"""

import colorsys
import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from casd.files import OutputFolder
from casd.own_outputs import SCENES

WIDTH, HEIGHT = 320, 240
CANVAS = 200  # an object is drawn this large, then turned and shrunk
OBJECT_SIZES = (70, 150)  # its longer side in the scene
OBJECT_COUNT_ODDS = (0.08, 0.42, 0.35, 0.15)  # of 0, 1, 2 and 3 objects

# A drawing is a list of parts, back to front: a shape, a paint, and its x, y points on a square of 100.
DRAWINGS = {
    "car": [
        ("polygon", "main", [2, 66, 3, 50, 20, 46, 32, 26, 64, 26, 78, 46, 97, 52, 98, 66]),
        ("polygon", "light", [26, 46, 35, 31, 47, 31, 47, 46]),
        ("polygon", "light", [52, 46, 52, 31, 62, 31, 72, 46]),
        ("rectangle", "trim", [90, 53, 98, 59]),
        ("ellipse", "dark", [13, 54, 37, 78]),
        ("ellipse", "dark", [63, 54, 87, 78]),
        ("ellipse", "light", [20, 61, 30, 71]),
        ("ellipse", "light", [70, 61, 80, 71]),
    ],
    "fish": [
        ("polygon", "trim", [32, 50, 2, 28, 9, 50, 2, 72]),
        ("polygon", "trim", [40, 36, 42, 17, 70, 31]),
        ("polygon", "trim", [46, 66, 46, 81, 66, 69]),
        ("ellipse", "main", [22, 28, 98, 72]),
        ("polygon", "trim", [66, 52, 50, 46, 52, 62]),
        ("polygon", "dark", [97, 52, 86, 56, 95, 57]),
        ("ellipse", "light", [76, 38, 88, 50]),
        ("ellipse", "dark", [80, 41, 86, 47]),
    ],
    "flower": [
        ("rectangle", "dark", [48, 50, 52, 98]),
        ("polygon", "trim", [50, 94, 58, 77, 78, 72, 70, 88]),
        ("polygon", "trim", [50, 94, 42, 77, 22, 72, 30, 88]),
        *[
            ("ellipse", "main", [x - 12, y - 12, x + 12, y + 12])
            for x, y in [(50, 15), (67, 23), (71, 42), (60, 57), (40, 57), (29, 42), (33, 23)]
        ],
        ("ellipse", "light", [38, 25, 62, 49]),
        ("ellipse", "trim", [44, 31, 56, 43]),
    ],
    "house": [
        ("rectangle", "main", [66, 12, 77, 38]),
        ("rectangle", "main", [14, 44, 86, 94]),
        ("polygon", "trim", [3, 46, 50, 7, 97, 46]),
        ("rectangle", "dark", [24, 60, 42, 94]),
        *[("rectangle", "light", [x, y, x + 12, y + 12]) for x in (53, 65) for y in (55, 67)],
        ("ellipse", "light", [44, 24, 56, 36]),
    ],
}
CLASSES = list(DRAWINGS)


def generate_scenes(folder: Path, count: int, seed: int) -> Path:
    """Write `count` JPEGs and their COCO annotations into `folder`, and return the annotation file."""
    out = OutputFolder(folder, kind=SCENES)
    images, annotations = [], []
    for number in range(1, count + 1):
        scene, objects = draw_scene(np.random.default_rng([seed, number]))
        name = f"scene_{number:04}.jpg"
        with out.write(name) as file:
            scene.save(file, "JPEG", quality=90)
        images.append({"id": number, "file_name": name, "width": WIDTH, "height": HEIGHT})
        annotations += [
            {"image_id": number, "category_id": label + 1, "bbox": box, "area": box[2] * box[3], "iscrowd": 0}
            for label, box in objects
        ]
    coco = {
        "info": {},
        "images": images,
        "categories": [{"id": number, "name": name} for number, name in enumerate(CLASSES, start=1)],
        "annotations": [{"id": number, **each} for number, each in enumerate(annotations, start=1)],
    }
    out.write_text("annotations.json", json.dumps(coco))
    return folder / "annotations.json"


def draw_scene(rng: np.random.Generator) -> tuple[Image.Image, list[tuple[int, list[int]]]]:
    """A picture, and the class and x, y, w, h box of each object in it."""
    scene = _background(rng)
    objects: list[tuple[int, list[int]]] = []
    for _ in range(rng.choice(len(OBJECT_COUNT_ODDS), p=OBJECT_COUNT_ODDS)):
        label = int(rng.integers(len(CLASSES)))
        sprite = _posed(_drawn(CLASSES[label], rng), rng)
        if box := _free_place(sprite.size, [box for _, box in objects], rng):
            scene.paste(sprite, (box[0], box[1]), sprite)
            objects.append((label, box))
    return scene, objects


def _background(rng: np.random.Generator) -> Image.Image:
    """Soft blotches, strewn with lines and plain shapes, under a fine grain."""
    blotches = rng.normal(_colour(rng, saturation=0.25), 22, (4, 5, 3)).clip(0, 255).astype(np.uint8)
    scene = Image.fromarray(blotches).resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC)
    pen = ImageDraw.Draw(scene, "RGBA")
    for _ in range(rng.integers(12, 28)):
        centre, radius = rng.uniform(0, (WIDTH, HEIGHT)), rng.uniform(4, 22)
        colour = (*_colour(rng), int(rng.integers(70, 220)))
        if rng.random() < 0.3:
            pen.line(rng.normal(centre, 30, (3, 2)).ravel().tolist(), colour, width=int(rng.integers(1, 4)))
        else:
            sides = int(rng.choice([3, 4, 6, 24]))
            pen.regular_polygon((*centre, radius), sides, rotation=rng.uniform(0, 360), fill=colour)
    return _textured(scene, rng)


def _drawn(name: str, rng: np.random.Generator) -> Image.Image:
    paints = {"main": _colour(rng), "trim": _colour(rng), "light": (240, 240, 230), "dark": (35, 35, 40)}
    sprite = Image.new("RGBA", (CANVAS, CANVAS))
    pen = ImageDraw.Draw(sprite)
    for shape, paint, points in DRAWINGS[name]:
        scaled = [value * CANVAS / 100 for value in points]
        getattr(pen, shape)(scaled, fill=paints[paint], outline=paints["dark"], width=2)
    return _textured(sprite, rng)


def _posed(sprite: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Mirror, tilt, stretch and scale a sprite, and crop it to what shows."""
    if rng.random() < 0.5:
        sprite = sprite.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    sprite = sprite.rotate(rng.uniform(-25, 25), Image.Resampling.BILINEAR, expand=True)
    sprite = sprite.crop(sprite.getbbox())
    sides = np.array(sprite.size) * rng.uniform(0.85, 1.15, 2)
    width, height = sides / sides.max() * rng.uniform(*OBJECT_SIZES)
    return sprite.resize((round(width), round(height)), Image.Resampling.BILINEAR)


def _free_place(size: tuple[int, int], taken: list[list[int]], rng: np.random.Generator) -> list[int] | None:
    """A box of this size that meets none of those taken, if one turns up."""
    width, height = size
    for x, y in rng.integers(0, (WIDTH - width, HEIGHT - height), (100, 2), endpoint=True).tolist():
        if not any(left - width < x < left + w and top - height < y < top + h for left, top, w, h in taken):
            return [x, y, width, height]
    return None


def _textured(picture: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Shade a picture with grain, and with stripes or spots of any strength and direction."""
    y, x = np.ogrid[: picture.height, : picture.width]
    waves = [
        np.sin((a * x + b * y).astype(np.float32)) for a, b in rng.normal(0, 0.3, (rng.integers(1, 3), 2))
    ]
    shade = rng.uniform(0, 16) * np.prod(waves, axis=0) + rng.normal(0, 4, waves[0].shape)
    pixels = np.array(picture)
    pixels[..., :3] = (pixels[..., :3] + shade[..., None]).clip(0, 255)
    return Image.fromarray(pixels)


def _colour(rng: np.random.Generator, saturation: float = 0.9) -> tuple[int, ...]:
    rgb = colorsys.hsv_to_rgb(rng.random(), saturation * rng.uniform(0.45, 1), rng.uniform(0.55, 1))
    return tuple(round(255 * channel) for channel in rgb)
