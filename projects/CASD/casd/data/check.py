"""Showing a data set as it was read, and what in it will hurt training."""

import re
from collections import defaultdict
from collections.abc import Hashable, Mapping

from tabulate import tabulate

from casd.data.dataset import Dataset
from casd.errors import listing

RARE_BELOW = 10  # images


def as_json(dataset: Dataset) -> dict:
    images = {image.name: sorted(dataset.classes[tag] for tag in image.tags) for image in dataset.images}
    return {"classes": sorted(dataset.classes), "images": dict(sorted(images.items()))}


def summary(dataset: Dataset) -> str:
    """The totals, and for each class how many images have it, and have it as their only tag."""
    untagged = sum(not image.tags for image in dataset.images)
    boxes = sum(len(objects.boxes) for objects in dataset.objects or [])
    rows = [
        (name, len(members), sum(len(dataset.images[k].tags) == 1 for k in members))
        for name, members in _images_by_class(dataset).items()
    ]
    table = tabulate(rows, ["class", "images", "as the only tag"], disable_numparse=[0]) if rows else ""
    return (
        f"Images: {len(dataset.images):,} ({untagged:,} with no tag)\n"
        f"Classes: {len(dataset.classes):,}\n"
        f"Boxes: {f'{boxes:,}, for evaluation only' if boxes else 'none'}\n\n{table}"
    ).rstrip()


def warnings(dataset: Dataset) -> list[str]:
    members = _images_by_class(dataset)
    if not any(members.values()):
        return ["No image has a tag, so there is nothing to learn."]
    found = []
    if dataset.model_labelled:
        found.append(
            f"The boxes of {dataset.model_labelled:,} images are model-labelled: a detector drew them."
        )
    if everywhere := [name for name in members if len(members[name]) == len(dataset.images)]:
        found.append(
            f"On every image: {listing(everywhere)}. Tags alone cannot tell such a class from the "
            "background; add images without it."
        )
    if unused := [name for name in members if not members[name]]:
        found.append(f"On no image, so never learnt: {listing(unused)}.")
    if rare := [f"{name} ({len(members[name])})" for name in members if 0 < len(members[name]) < RARE_BELOW]:
        found.append(f"Rare, on fewer than {RARE_BELOW} images: {listing(rare)}. Add images of these.")
    for names in _groups({name: images for name, images in members.items() if images}):
        found.append(
            f"Always together: {listing(names)}. Tags cannot tell these apart; add images with only one."
        )
    for names in _groups({name: re.sub(r"[-_ .'!?]|s$", "", name.lower()) for name in members}):
        found.append(f"Spelt alike, but read as different classes: {listing(names)}.")
    if all(image.tags for image in dataset.images):
        found.append(
            "No negatives: every image has a tag. Images of the same scenery with no tag would help."
        )
    return found


def _images_by_class(dataset: Dataset) -> dict[str, tuple[int, ...]]:
    members: list[list[int]] = [[] for _ in dataset.classes]
    for k, image in enumerate(dataset.images):
        for tag in image.tags:
            members[tag].append(k)
    return dict(zip(dataset.classes, map(tuple, members), strict=True))


def _groups(keys: Mapping[str, Hashable]) -> list[list[str]]:
    """The sets of two or more classes that have the same key."""
    groups = defaultdict(list)
    for name, key in keys.items():
        groups[key].append(name)
    return [names for names in groups.values() if len(names) > 1]
