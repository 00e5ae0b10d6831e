"""The report's pictures: which images to show for each class, and their small inline copies."""

import base64
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps
from PIL import Image

from casd.data.dataset import Dataset, Detections, TaggedImage, tag_matrix
from casd.data.images import read_image
from casd.evaluation.tags import best_scores
from casd.progress import progress

# Given an image and a class: maps in [0, 1] that cover the whole upright image, by caption.
Explain = Callable[[TaggedImage, int], dict[str, np.ndarray]]

# These bound the page's size and the time it takes.
PHOTO_BUDGET = 400  # though every class gets two
MOST_IN_A_ROW = 4
MOST_EXPLAINED = 24
MOST_BOXES = 20
PHOTO_SIDE, MAP_SIDE = 256, 48


@dataclass(frozen=True)
class Card:
    """One image, seen for one class."""

    image: TaggedImage
    photo: str  # a data URI
    tagged: bool
    score: float  # of the best box; zero if there is none
    boxes: list[list[float]]  # the best box, then the other confident ones
    objects: list[list[float]]


@dataclass(frozen=True)
class Gallery:
    most_confident: list[Card]
    least_confident: list[Card]  # of the images with the tag
    explained: Card | None
    maps: dict[str, str]  # data URIs to lay over `explained`, by caption


def galleries(
    dataset: Dataset, detections: Sequence[Detections], thresholds: Sequence[float], explain: Explain
) -> list[Gallery]:
    """One for each class. The commonest classes get maps, on their most confident tagged image."""
    num_classes = len(dataset.classes)
    scores, tagged = best_scores(detections, num_classes), tag_matrix(dataset.images, num_classes)
    row = int(np.clip(PHOTO_BUDGET // (2 * num_classes), 1, MOST_IN_A_ROW))
    commonest = np.argsort(-tagged.sum(axis=0), kind="stable")[:MOST_EXPLAINED]

    def gallery(label: int) -> Gallery:
        def card(index: int) -> Card:
            return _card(dataset, index, detections[index], label, thresholds[label])

        ranked = np.argsort(-scores[:, label], kind="stable")
        with_tag = ranked[tagged[ranked, label]]
        most = [index for index in ranked[:row] if scores[index, label] > 0]
        least = [index for index in with_tag[::-1][:row] if index not in most]
        explained = card(with_tag[0]) if len(with_tag) and label in commonest else None
        maps = explain(explained.image, label) if explained else {}
        overlays = {caption: _heat_map(values) for caption, values in maps.items()}
        return Gallery(list(map(card, most)), list(map(card, least)), explained, overlays)

    return [gallery(label) for label in progress(range(num_classes), "Writing the report", unit="class")]


def _card(dataset: Dataset, index: int, found: Detections, label: int, threshold: float) -> Card:
    image = dataset.images[index]
    photo = read_image(image.path, at_least=(PHOTO_SIDE, PHOTO_SIDE))
    photo.thumbnail((PHOTO_SIDE, PHOTO_SIDE))
    boxes, scores = found.boxes[found.classes == label], found.scores[found.classes == label]
    shown = boxes[: np.clip(np.count_nonzero(scores >= threshold), 1, MOST_BOXES)]
    truth = dataset.objects[index] if dataset.objects else None
    objects = truth.boxes[truth.classes == label][:MOST_BOXES].tolist() if truth else []
    return Card(image, _data_uri(photo), label in image.tags, scores.max(initial=0), shown.tolist(), objects)


def _heat_map(values: np.ndarray) -> str:
    """A tiny picture, which the browser stretches over the photo."""
    small = Image.fromarray(np.nan_to_num(values).astype(np.float32))
    small = small.resize((MAP_SIDE, MAP_SIDE), Image.Resampling.BILINEAR)
    return _data_uri(
        Image.fromarray(colormaps["inferno"](np.asarray(small), bytes=True)[..., :3]), quality=90
    )


def _data_uri(picture: Image.Image, quality: int = 55) -> str:
    encoded = io.BytesIO()
    picture.save(encoded, "WEBP", quality=quality, method=2)
    return f"data:image/webp;base64,{base64.b64encode(encoded.getvalue()).decode()}"
