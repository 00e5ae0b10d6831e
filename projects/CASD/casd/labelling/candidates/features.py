"""A candidate as the short vector that the judge reads: how it looks, its size and its shape."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

from casd.labelling.candidates.evidence import Evidence

SAMPLED_BOXES = 12_000
LOG_SIZES, LOG_ASPECTS = torch.linspace(-4.5, 0, 10), torch.linspace(-2, 2, 7)


class Whitening(NamedTuple):
    """Keeps the looks' main directions, and shrinks the strongest so that none drowns the rest."""

    projection: Tensor
    centre: Tensor

    @classmethod
    def fit(cls, photos: Sequence[Evidence], count: int, generator: torch.Generator) -> Self:
        per_photo = SAMPLED_BOXES // len(photos) + 1
        rows = (torch.randperm(len(photo.pooled), generator=generator)[:per_photo] for photo in photos)
        looks = torch.cat([photo.looks()[some] for photo, some in zip(photos, rows, strict=True)]).float()
        mean, deviation = looks.mean(0), looks.std(0).clamp(min=1e-4)
        standard = (looks - mean) / deviation
        variances, directions = torch.linalg.eigh(standard.T @ standard / len(looks))
        projection = (directions / (variances + 1).sqrt() / deviation[:, None])[:, -count:].contiguous()
        return cls(projection, mean @ projection)

    def features(self, photo: Evidence, dtype: torch.dtype) -> Tensor:
        """(N, F)."""
        looks = (photo.looks().to(dtype) @ self.projection.to(dtype)).float() - self.centre
        return torch.cat([looks, _geometry(photo.candidates.boxes)], 1).to(dtype)


def _geometry(boxes: Tensor) -> Tensor:
    """Soft bins, so that a linear judge can prefer a middling size or shape."""
    log_width, log_height = (boxes[:, 2:] - boxes[:, :2]).clamp(min=1e-3).log().split(1, 1)
    distances = [
        ((log_width + log_height) / 2 - LOG_SIZES) / 0.5,
        (log_width - log_height - LOG_ASPECTS) / 0.6,
    ]
    return 2 * (-torch.cat(distances, 1).square() / 2).exp()
