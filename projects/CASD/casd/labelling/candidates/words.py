"""What to ask the finder for. A class's name may mean nothing to it, so the photos choose words that fit."""

import re
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from torch import Tensor

from casd.labelling.candidates.evidence import Evidence
from casd.labelling.candidates.examples import Truth
from casd.parallel import spread

DRAWN_PHOTO_WEIGHT = 20.0  # against a photo with only tags


def vocabulary() -> list[str]:
    """The 1,200 everyday things of LVIS, whose names come with Detectron2."""
    from detectron2.data.datasets.lvis_v1_categories import LVIS_CATEGORIES

    return sorted({as_words(category["name"].split("_(")[0]) for category in LVIS_CATEGORIES})


def as_words(name: str) -> str:
    """`StopSign`, `stop_sign` and `stop-sign` are all "stop sign"."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[_-]+", " ", name).lower()


def choose_queries(
    photos: Sequence[Evidence],
    truths: Sequence[Truth | None],
    words: Tensor,
    names: Tensor,
    settings: CfgNode,
) -> Tensor:
    """(K, E): each class's name, as far as it fits the photos, plus the words that fit them best.

    A word fits a photo if its best box is confident and lies on the class's map. Where the user has drawn
    boxes, the overlap with those takes the map's place.
    """
    queries = torch.cat([words, names])

    def fit_in(row: int) -> Tensor:
        photo, truth = photos[row], truths[row]
        logits, best = photo.candidates.logits(queries).max(0)
        rightness = (photo.inside - photo.around / 2).relu()
        if truth:
            rightness = (
                DRAWN_PHOTO_WEIGHT * truth.overlaps(photo.candidates.boxes, len(names))[:, list(photo.tags)]
            )
        return logits.sigmoid().sqrt() * rightness[best].T

    fits = torch.full((len(names), len(queries)), 1e-9)
    rows = [row for row, photo in enumerate(photos) if photo.tags]
    for row, fit in zip(rows, spread(fit_in, rows), strict=True):
        fits[list(photos[row].tags)] += fit

    top = fits[:, : len(words)].topk(settings.NUM_WORDS)
    shares = (top.values / top.values[:, :1]).square()
    blend = F.normalize((shares[..., None] * words[top.indices]).sum(1), dim=1)
    name_weight = (fits[:, len(words) :].diagonal() / top.values[:, 0]).clamp(max=1)
    return F.normalize(name_weight[:, None] * names + settings.WORDS_WEIGHT * blend, dim=1)
