"""Scenes of coloured blocks: easy enough for a backbone with random weights."""

import json

import numpy as np
import torch
from PIL import Image

from casd.modeling.boxes import pairwise_iou

SIDE = 140
# Neither the names nor the ids are in an order that a reader could make up.
CATEGORIES = [{"id": 3, "name": "Red"}, {"id": 7, "name": "Blue"}, {"id": 8, "name": "Green"}]
COLOURS = [(220, 30, 30), (30, 30, 220), (30, 200, 30)]


def block_scenes(folder, count, seed):
    """Write photos with one block each on grey noise, every eighth with none. Returns the COCO file."""
    rng = np.random.default_rng(seed)
    folder.mkdir(parents=True)
    images, annotations = [], []
    for number in range(count):
        pixels = rng.normal(128, 12, (SIDE, SIDE, 3))
        if number % 8:
            label, (w, h) = number % 3, rng.integers(45, 80, 2).tolist()
            x, y = rng.integers(SIDE - w), rng.integers(SIDE - h)
            pixels[y : y + h, x : x + w] += np.subtract(COLOURS[label], 128)
            ids = {"id": number, "image_id": 100 + number, "category_id": CATEGORIES[label]["id"]}
            annotations.append(ids | {"bbox": [int(x), int(y), w, h], "area": w * h, "iscrowd": 0})
        name = f"{number:03}.png"
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / name)
        images.append({"id": 100 + number, "file_name": name, "width": SIDE, "height": SIDE})
    path = folder / "blocks.json"
    path.write_text(
        json.dumps({"info": {}, "images": images, "annotations": annotations, "categories": CATEGORIES})
    )
    return path


def seed_precision(dataset, seeds):
    """The share of seeds that lie on their photo's block."""
    pairs = ((one.boxes, truth.boxes) for one, truth in zip(seeds, dataset.objects, strict=True))
    overlaps = [pairwise_iou(torch.from_numpy(a), torch.from_numpy(b)).flatten() for a, b in pairs]
    return (torch.cat(overlaps) >= 0.5).float().mean().item()
