"""For the dense detector: how large a view the seeds call for, and training crops of its frozen maps."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from casd.data.dataset import TaggedImage
from casd.data.sample import Sample
from casd.data.seeds import Seeds

SMALL_QUANTILE = 0.1
PATCHES_STEP = 50  # so that slightly different seeds still share cached features
AROUND_SEED = 0.7  # the share of crops that are placed on a seed, not at random


def view_patches(
    images: Sequence[TaggedImage], seeds: Sequence[Seeds], small_side: float, fewest: int, most: int
) -> int:
    """The patches in a view that makes the smallest tenth of the seeds `small_side` patches across."""
    shares = [
        (one.boxes[:, 2:] - one.boxes[:, :2]).prod(1)[one.sure] / (image.width * image.height)
        for image, one in zip(images, seeds, strict=True)
    ]
    if not any(map(len, shares)):
        return fewest
    wanted = small_side**2 / max(float(np.quantile(np.concatenate(shares), SMALL_QUANTILE)), 1e-9)
    return min(max(round(wanted / PATCHES_STEP) * PATCHES_STEP, fewest), most)


def random_crop(sample: Sample, patch: int, most: Sequence[int], rng: np.random.Generator) -> Sample:
    """At most `most` (rows, columns) patches of a sample's frozen view, as if they were a whole photo.

    Seeds outside the crop stay, as they tell which of the photo's tags have been found.
    """
    image, (view,), seeds = sample.image, sample.views, sample.seeds
    assert isinstance(view.data, dict)
    grid = np.array(view.size) // patch
    size = np.minimum(grid, most[::-1])
    boxes = sample.place(seeds.boxes)[0]
    if seeds.sure.any() and rng.random() < AROUND_SEED:
        centre = rng.choice(boxes[seeds.sure]).reshape(2, 2).mean(0) / patch
        corner = centre - size * rng.uniform(0.2, 0.8, 2)
    else:
        corner = rng.uniform(-2, grid - size + 2)  # the margin favours the edges, which few crops hold
    corner = corner.round().clip(0, grid - size).astype(int)

    maps = {}
    for name, one in view.data.items():
        (left, top), (right, bottom) = np.stack([corner, corner + size]) * (one.shape[2] // grid[0])
        maps[name] = one[:, top:bottom, left:right]
    width, height = (size * patch).tolist()
    shift = np.tile(corner * patch, 2).astype(np.float32)
    proposals = sample.proposals
    if proposals is not None:
        placed = sample.place(proposals.boxes)[0] - shift
        placed = placed.clip(0, np.array([width, height] * 2, np.float32))
        is_inside = (placed[:, 2:] > placed[:, :2]).all(1)
        proposals = proposals._replace(boxes=placed).take(is_inside)
    return replace(
        sample,
        image=replace(image, width=width, height=height),
        views=[view._replace(size=(width, height), data=maps)],
        seeds=replace(seeds, boxes=boxes - shift),
        proposals=proposals,
    )
