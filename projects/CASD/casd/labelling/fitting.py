"""Learning the class maps: a classifier of tags labels patches, and a classifier of patches refines that."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from torch import Tensor

from casd.data.dataset import TaggedImage, tag_matrix
from casd.modeling.backbones.vit import Patches
from casd.modeling.class_maps.maps import ClassMaps, to_unit_peak
from casd.parallel import gpu_turn, operator_threads, spread
from casd.progress import progress

PatchReader = Callable[[TaggedImage], Patches]
TokenSampler = Callable[[TaggedImage, int, np.random.Generator], Tensor]  # that many of its patches' tokens
MapMaker = Callable[[Patches, tuple[int, ...], Tensor], Tensor]  # patches, tags and smoother to (P, T)
# Classes; their patch counts and key sums; the keys' Gram matrix.
Moments = tuple[list[int], Tensor, Tensor, Tensor]


def clarity(tags: Sequence[int], power: float) -> float:
    """A photo's weight. One with a single tag shows what that tag means, and one with ten hardly does."""
    return max(len(tags), 1) ** -power


def balanced_sample(
    images: Sequence[TaggedImage],
    num_classes: int,
    count: int,
    rng: np.random.Generator,
    clarity_power: float = 0.0,
) -> tuple[np.ndarray, np.ndarray]:
    """Up to `count` rows, and the chance to draw each with. Half of it is shared among the classes."""
    weights = np.array([clarity(image.tags, clarity_power) for image in images])
    present = (tag_matrix(images, num_classes) * weights[:, None]).astype(np.float32)
    chance = weights / weights.sum() + (present / present.sum(0).clip(1e-9)).mean(1, dtype=np.float64)
    clock = rng.exponential(size=len(images)) / chance  # the earliest are a weighted draw
    rows = np.sort(np.argsort(clock)[:count])
    return rows, chance[rows] / chance[rows].sum()


class Lesson(NamedTuple):
    """What the class maps are fitted on. A very short run gets a short one."""

    images: list[TaggedImage]
    chance: np.ndarray  # of drawing each
    steps: int  # of the tag classifier
    rng: np.random.Generator

    @classmethod
    def plan(cls, cfg: CfgNode, images: Sequence[TaggedImage], num_classes: int) -> Self:
        settings, draws = cfg.LABELLER.CLASS_MAPS, cfg.SOLVER.MAX_ITER * cfg.SOLVER.IMS_PER_BATCH
        rng, count = np.random.default_rng(cfg.SEED), min(settings.MAX_IMAGES, draws)
        rows, chance = balanced_sample(images, num_classes, count, rng, settings.CLARITY_POWER)
        return cls([images[row] for row in rows], chance, min(settings.TAG_STEPS, draws), rng)


@torch.no_grad()
def fit_class_maps(model: ClassMaps, lesson: Lesson, read: PatchReader, sample_tokens: TokenSampler) -> None:
    images, chance, steps, rng = lesson
    settings, num_classes = model.settings, len(model.bias) - 1
    present = tag_matrix(images, num_classes).astype(np.float32)

    def draw() -> tuple[Tensor, Tensor]:
        drawn = rng.choice(len(images), settings.TAG_BATCH, p=chance)
        sampled = torch.stack([sample_tokens(images[row], settings.TAG_PATCHES, rng) for row in drawn])
        sampled = sampled.to(model.weight.device).float()
        return sampled, torch.from_numpy(present[drawn]).to(sampled.device)

    def tag_maps(patches: Patches, tags: tuple[int, ...], smooth: Tensor) -> Tensor:
        logits = (patches.tokens @ weight + bias)[:, tags]
        floor = logits.quantile(0.9, 0).clamp(max=0)  # so that every tag keeps some patches
        return smooth @ (logits - floor).relu()

    def own_maps(patches: Patches, tags: tuple[int, ...], smooth: Tensor) -> Tensor:
        return model.posterior(patches, tags)

    def moments_of(make_maps: MapMaker, image: TaggedImage) -> Moments:
        with gpu_turn(model.weight.device):
            return _moments(model, read, make_maps, image)

    with operator_threads(1):  # so that the number of cores does not change the rounding
        weight, bias = _fit_tag_classifier(draw, steps, settings)
    for number, make_maps in enumerate([tag_maps] + [own_maps] * (settings.ROUNDS - 1), 1):
        moments = spread(partial(moments_of, make_maps), images)
        label = f"Class maps, round {number} of {settings.ROUNDS}"
        _fit_discriminant(model, progress(moments, label, len(images)))


@torch.enable_grad()
def _fit_tag_classifier(
    draw: Callable[[], tuple[Tensor, Tensor]], steps: int, settings: CfgNode
) -> tuple[Tensor, Tensor]:
    """A linear layer on the tokens, with an image's logit the mean of its top patches' logits."""
    tokens, present = draw()
    mean, scale = tokens.mean((0, 1)), tokens.std((0, 1)).mean().clamp(min=1e-6)
    weight = tokens.new_zeros(tokens.shape[-1], present.shape[-1], requires_grad=True)
    bias = tokens.new_full(present.shape[-1:], -2.0, requires_grad=True)
    optimizer = torch.optim.AdamW([weight, bias])
    for step in progress(range(steps), "Tag classifier", steps, "step"):
        optimizer.param_groups[0]["lr"] = settings.TAG_RATE * (1 - step / steps)
        tokens, present = draw()
        top = (tokens @ weight).mT.topk(settings.TOP_PATCHES).values.mean(-1)
        optimizer.zero_grad()
        F.binary_cross_entropy_with_logits((top - mean @ weight) / scale + bias, present).backward()
        optimizer.step()
    return (weight / scale).detach(), (bias - mean @ weight / scale).detach()


def fade_scenery(maps: Tensor, saliency: Tensor) -> Tensor:
    """Fade the patches of each map (P, T) that draw less of the class token's attention than its others do.

    Water predicts "boat" as well as a boat does, but the class token looks at the boat.
    """
    mass = to_unit_peak(maps) ** 2 * saliency
    typical = (mass * saliency).sum(0) / mass.sum(0).clamp(min=1e-12)
    return to_unit_peak(maps * (saliency / typical.clamp(min=1e-12)).clamp(max=1))


def _moments(model: ClassMaps, read: PatchReader, make_maps: MapMaker, image: TaggedImage) -> Moments:
    """Label an image's patches by its maps, and sum up what a discriminant needs of them."""
    patches = read(image)
    members = torch.ones_like(patches.saliency)
    if image.tags:
        smooth = model.smoother(patches.tokens)
        maps = fade_scenery(smooth @ make_maps(patches, image.tags, smooth), smooth @ patches.saliency)
        peak, tag = maps.max(1, keepdim=True)
        objects = torch.zeros_like(maps).scatter_(1, tag, (peak > model.settings.SURE_LEVEL).float())
        members = torch.cat([objects, peak < model.settings.BACKGROUND_LEVEL], 1)
    labelled = patches.keys * members.sum(1, keepdim=True)
    weight = clarity(image.tags, model.settings.CLARITY_POWER)
    members = weight * members
    return [*image.tags, -1], members.sum(0), members.T @ patches.keys, weight * (labelled.T @ labelled)


def _fit_discriminant(model: ClassMaps, moments: Iterable[Moments]) -> None:
    """Linear discriminant analysis, with equal priors."""
    channels, classes = model.weight.shape
    counts, sums, gram = (
        model.weight.new_zeros(shape, dtype=torch.float64)
        for shape in (classes, (classes, channels), (channels, channels))
    )
    for labels, image_counts, image_sums, image_gram in moments:
        counts[labels] += image_counts
        sums[labels] += image_sums
        gram += image_gram
    total = counts.sum().clamp(min=1)
    means, centre = sums / counts.clamp(min=1e-9)[:, None], sums.sum(0) / total
    covariance = (gram - sums.T @ means) / total
    with operator_threads(1):
        weight = torch.linalg.solve(
            covariance + torch.diag(model.settings.SHRINKAGE * covariance.diag() + 1e-6), (means - centre).T
        )
    model.weight.copy_(weight / model.settings.TEMPERATURE)
    model.bias.copy_(-(weight.T * (means + centre)).sum(1) / (2 * model.settings.TEMPERATURE))
