"""The judge: it scores a photo's candidates, and learns from drawn boxes and from its own picks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor

from casd.labelling.candidates.evidence import Evidence
from casd.labelling.candidates.examples import Described, Examples, Truth, drawn_examples, tagged_examples
from casd.labelling.candidates.features import Whitening
from casd.labelling.candidates.picking import Choices, Scale, doubt_parts, pick
from casd.labelling.candidates.regressions import corrected, fit_edges, fit_scores, move_edges
from casd.labelling.candidates.trust import tag_clarities, trust_in_picks
from casd.labelling.candidates.words import Queries
from casd.parallel import spread
from casd.progress import progress

DRAWN_EXAMPLES = 40_000  # from all drawn photos together
DRAWN_MAP_SHARE = 0.6  # the maps know only the tags, so they count for less where there are boxes
DRAWN_BONUS = 0.07  # levels; a class that has learnt from drawn boxes is right further down its ranking


@dataclass(frozen=True)
class Judge:
    settings: CfgNode  # LABELLER.CANDIDATES
    dtype: torch.dtype
    queries: Queries
    whitening: Whitening
    edges: Tensor  # (F + 1, 4)
    weight: Tensor  # (F, K)
    bias: Tensor  # (K,)
    bonus: Tensor  # (K,) levels
    scale: Scale

    def state(self) -> list[Tensor]:
        return [*self.queries, *self.whitening, self.edges, self.weight, self.bias, self.bonus, *self.scale]

    @classmethod
    def from_state(cls, settings: CfgNode, dtype: torch.dtype, state: Sequence[Tensor]) -> Self:
        embeddings, map_shares, projection, centre, edges, weight, bias, bonus, floor, top = state
        queries, whitening = Queries(embeddings, map_shares), Whitening(projection, centre)
        return cls(settings, dtype, queries, whitening, edges, weight, bias, bonus, Scale(floor, top))

    def describe(self, photo: Evidence) -> Described:
        priors = self.settings.QUERY_WEIGHT * photo.candidates.logits(self.queries.embeddings)
        tags = list(photo.tags)
        priors[:, tags] += self.settings.MAP_WEIGHT * self.queries.map_shares[tags] * photo.map_logits()
        features = self.whitening.features(photo, self.dtype)
        boxes = move_edges(photo.candidates.boxes, features, self.edges)
        return Described(photo.tags, boxes, features, priors)

    def logits(self, photo: Described) -> Tensor:
        """(N, K)."""
        return corrected(photo.priors, photo.features, self.weight, self.bias)

    def levels(self, photo: Described, logits: Tensor) -> Tensor:
        """(N, T)."""
        tags = list(photo.tags)
        return self.scale.levels(logits[:, tags], photo.tags) + self.bonus[tags]

    def picks(self, photo: Described) -> Choices:
        return doubt_parts(pick(photo.boxes, self.levels(photo, self.logits(photo)), self.settings))


def fit_judge(
    evidence: Sequence[Evidence],
    truths: Sequence[Truth | None],
    queries: Queries,
    settings: CfgNode,
    dtype: torch.dtype,
    seed: int,
) -> Judge:
    whitening = Whitening.fit(evidence, settings.FEATURES, torch.Generator().manual_seed(seed))
    width, num_classes = whitening.features(evidence[0], dtype).shape[1], len(queries.embeddings)
    boxed = [
        (photo, truth) for photo, truth in zip(evidence, truths, strict=True) if truth and truth.is_sure.any()
    ]
    is_drawn = torch.zeros(num_classes, dtype=torch.bool)
    for _, truth in boxed:
        is_drawn[truth.classes[truth.is_sure]] = True
    queries = queries._replace(map_shares=queries.map_shares.masked_fill(is_drawn, DRAWN_MAP_SHARE))

    edges, weight, bias = torch.zeros(width + 1, 4), torch.zeros(width, num_classes), torch.zeros(num_classes)
    judge = Judge(
        settings, dtype, queries, whitening, edges, weight, bias, DRAWN_BONUS * is_drawn, Scale(bias, bias)
    )
    if boxed:
        edges = fit_edges([(judge.describe(photo), truth) for photo, truth in boxed], settings.EDGE_DECAY)
        judge = replace(judge, edges=edges)
    photos = list(spread(judge.describe, evidence))
    per_drawn = DRAWN_EXAMPLES // max(len(boxed), 1)
    clarities = tag_clarities([photo.tags for photo in photos], num_classes, settings.CLARITY_POWER)

    def examples_of(judge: Judge, trust: Tensor, number: int, row: int) -> Examples:
        photo, truth = photos[row], truths[row]
        logits = judge.logits(photo)
        if truth:
            return drawn_examples(photo, truth, logits, per_drawn)
        levels, rng = judge.levels(photo, logits), np.random.default_rng([seed, number, row])
        examples = tagged_examples(photo, logits, levels, pick(photo.boxes, levels, settings), rng)
        return examples._replace(weights=trust * clarities[row] * examples.weights)

    judge = _rescaled(judge, photos)
    # At first a class learns from its own picks only as far as they agree with its drawn boxes.
    checked = [
        (judge.picks(one), one.tags, truth) for one, truth in zip(photos, truths, strict=True) if truth
    ]
    first_trust = trust_in_picks(checked, num_classes).where(is_drawn, 1)
    for number in progress(range(settings.ROUNDS), "Choosing among the candidates", unit="round"):
        trust = settings.TAGGED_WEIGHT * (torch.ones(num_classes) if number else first_trust)
        examples = [examples_of(judge, trust, number, row) for row in range(len(photos))]
        weight, bias = fit_scores(examples, settings)
        judge = _rescaled(replace(judge, weight=weight, bias=bias), photos)
    return judge


def _rescaled(judge: Judge, photos: Sequence[Described]) -> Judge:
    scores = [judge.logits(photo)[:, list(photo.tags)] for photo in photos]
    return replace(judge, scale=Scale.fit(scores, [photo.tags for photo in photos], len(judge.bias)))
