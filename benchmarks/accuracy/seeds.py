"""How good a set's seeds are: as figures, and as a contact sheet."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from casd.data.dataset import Dataset, Detections
from casd.data.images import read_image
from casd.data.seeds import Seeds
from casd.evaluation import evaluate
from casd.reporting.pictures import draw_on

COLUMNS, ROWS, CELL = 5, 4, 380


def as_detections(seeds: Seeds) -> Detections:
    rows = np.argsort(-seeds.weights, kind="stable")[: seeds.sure.sum()]
    return Detections(seeds.boxes[rows], seeds.classes[rows], seeds.weights[rows])


def seed_figures(dataset: Dataset, seeds: Sequence[Seeds]) -> dict[str, float]:
    """In percent. The kinds of error are shares of each class's top seeds, as many as it has objects."""
    evaluation = evaluate(dataset, list(map(as_detections, seeds)))
    kinds = evaluation.errors
    missed, objects = kinds.pop("missed"), sum(result.objects for result in evaluation.classes)
    figures = {f"seed {key}": evaluation.metrics[key] for key in ("AP50", "AP75")}
    shares = {kind: 100 * count / max(sum(kinds.values()), 1) for kind, count in kinds.items()}
    return figures | {"recall": 100 * (1 - missed / objects)} | shares


def contact_sheet(dataset: Dataset, seeds: Sequence[Seeds]) -> Image.Image:
    """Evenly spaced photos, with their seeds in colour and their true boxes in white."""
    assert dataset.objects
    sheet = Image.new("RGB", (COLUMNS * CELL, ROWS * CELL))
    for place, row in enumerate(np.unique(np.linspace(0, len(seeds) - 1, COLUMNS * ROWS).astype(int))):
        image, found = dataset.images[row], as_detections(seeds[row])
        picture = ImageOps.contain(read_image(image.path), (CELL, CELL))
        scale = picture.width / image.width
        for box in dataset.objects[row].boxes * scale:
            ImageDraw.Draw(picture).rectangle(box.tolist(), outline="white")
        draw_on(picture, replace(found, boxes=found.boxes * scale), dataset.classes)
        sheet.paste(picture, (place % COLUMNS * CELL, place // COLUMNS * CELL))
    return sheet
