"""What to ask the finder for. A class's name may mean nothing to it, so the photos choose words that fit."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from torch import Tensor

from casd.labelling.candidates.evidence import Evidence
from casd.labelling.candidates.examples import Truth
from casd.labelling.fitting import clarity
from casd.parallel import spread

NO_FIT = 1e-9
DRAWN_PHOTO_WEIGHT = 20.0  # against a photo with only tags
# A name is trusted as its best box's score tells the tagged photos from the rest (the area under that ROC
# curve), if its usual score on them is high enough.
TRUSTED_AREAS, TRUSTED_SCORE = (0.8, 0.95), 0.1
BENEFIT_OF_DOUBT = 10  # photos; with so few that lack a tag, its map can learn little either
TRUST_DISCOUNT = 0.6  # a fully trusted name takes this much from the weights of the words and of the map
# LVIS lists neither parts of the body, nor marks on a surface, nor large structures.
BEYOND_LVIS = (
    "face, head, hand, foot, eye, ear, mouth, wheel, logo, label, text, letter, number, barcode, icon, "
    "product, package, tree, plant, leaf, seed, insect, cell, rock, crack, hole, stain, scratch, fire, "
    "smoke, building, house, roof, door, window, bridge, tower, field, swimming pool, machine, tool, "
    "electronic component"
)


class Queries(NamedTuple):
    embeddings: Tensor  # (K, E)
    map_shares: Tensor  # (K,): how much of its usual weight each class's map keeps


def vocabulary() -> list[str]:
    """The 1,200 everyday things of LVIS, whose names come with Detectron2, and a few more."""
    from detectron2.data.datasets.lvis_v1_categories import LVIS_CATEGORIES

    things = {as_words(category["name"].split("_(")[0]) for category in LVIS_CATEGORIES}
    return sorted(things.union(BEYOND_LVIS.split(", ")))


def as_words(name: str) -> str:
    """`StopSign`, `stop_sign` and `stop-sign` are all "stop sign"."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[_-]+", " ", name).lower()


def choose_queries(
    photos: Sequence[Evidence],
    truths: Sequence[Truth | None],
    words: Tensor,
    names: Tensor,
    settings: CfgNode,
) -> Queries:
    """Each class's name, as far as it fits the photos, plus the words that fit them best.

    A word fits a photo if its best box is confident and lies on the class's map. Where the user has drawn
    boxes, the overlap with those takes the map's place.
    """
    queries = torch.cat([words, names])

    def fit_in(row: int) -> Tensor:
        photo, truth = photos[row], truths[row]
        logits, best = photo.candidates.logits(queries).max(0)
        rightness = clarity(photo.tags, settings.CLARITY_POWER) * (photo.inside - photo.around / 2).relu()
        if truth:
            rightness = (
                DRAWN_PHOTO_WEIGHT * truth.overlaps(photo.candidates.boxes, len(names))[:, list(photo.tags)]
            )
        return logits.sigmoid().sqrt() * rightness[best].T

    fits = torch.full((len(names), len(queries)), NO_FIT)
    rows = [row for row, photo in enumerate(photos) if photo.tags]
    for row, fit in zip(rows, spread(fit_in, rows), strict=True):
        fits[list(photos[row].tags)] += fit

    top = fits[:, : len(words)].topk(settings.NUM_WORDS)
    shares = (top.values / top.values[:, :1]).square()
    blend = F.normalize((shares[..., None] * words[top.indices]).sum(1), dim=1)
    blend[top.values[:, 0] == NO_FIT] = 0  # a class with no photo here has only its name
    name_weight = (fits[:, len(words) :].diagonal() / top.values[:, 0]).clamp(max=1)
    trust = _trust_in_names(photos, names)
    kept = 1 - TRUST_DISCOUNT * trust
    mixed = torch.maximum(name_weight, trust)[:, None] * names + settings.WORDS_WEIGHT * kept[:, None] * blend
    return Queries(F.normalize(mixed, dim=1), kept)


def _trust_in_names(photos: Sequence[Evidence], names: Tensor) -> Tensor:
    """(K,) from 0 to 1. It guards against a map that has settled on what goes with the class."""
    scores = torch.stack([photo.candidates.logits(names).amax(0) for photo in photos]).sigmoid()
    trust, (low, high) = torch.zeros(len(names)), TRUSTED_AREAS
    for label, column in enumerate(scores.T):
        is_tagged = torch.tensor([label in photo.tags for photo in photos])
        tagged, others = column[is_tagged], column[~is_tagged]
        if len(tagged):
            wins = (tagged[:, None] > others).float().mean(0).sum()
            area = (wins + BENEFIT_OF_DOUBT) / (len(others) + BENEFIT_OF_DOUBT)
            confidence = (tagged.median() / TRUSTED_SCORE).clamp(max=1)
            trust[label] = ((area - low) / (high - low)).clamp(0, 1) * confidence
    return trust
