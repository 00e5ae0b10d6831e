"""From class maps to one box for each object, by cutting a map where attention does not flow across it."""

from collections.abc import Iterator

import cv2
import numpy as np
from detectron2.config import CfgNode
from scipy import linalg, ndimage
from torch import Tensor

from casd.modeling.backbones.vit import Patches


def find_objects(
    maps: Tensor, patches: Patches, settings: CfgNode
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The objects in maps (P, T): boxes (n, 4) as fractions of the image, their maps and their weights."""
    attention, tokens = patches.instance_attention().cpu().numpy(), patches.tokens.cpu().numpy()
    boxes, columns, weights = [], [], []
    for column, probability in enumerate(maps.cpu().numpy().T):
        heat = probability / max(probability.max(), 1e-30)
        objects = list(_objects(heat.reshape(patches.grid), attention, tokens, settings))
        masses = np.array([probability[members].sum() for members in objects])
        for members, share in zip(objects, masses / masses.max(initial=1e-30), strict=True):
            if share >= settings.SMALLEST_SHARE:
                own = np.zeros_like(heat)
                own[members] = heat[members]
                boxes.append(_box(own.reshape(patches.grid), settings))
                columns.append(column)
                weights.append(probability[members].max() * np.sqrt(share))
    return (
        np.array(boxes, np.float32).reshape(-1, 4),
        np.array(columns, np.int64),
        np.array(weights, np.float32),
    )


def _objects(
    heat: np.ndarray, attention: np.ndarray, tokens: np.ndarray, settings: CfgNode
) -> Iterator[np.ndarray]:
    """The patches of each object in a map."""
    support = np.flatnonzero(heat > settings.OBJECT_LEVEL)
    blob = ndimage.label(heat > settings.OBJECT_LEVEL)[0].ravel()[support]
    attention = attention[np.ix_(support, support)]
    mutual = (attention + attention.T) / (2 * settings.AFFINITY_TEMPERATURE)
    affinity = np.exp(mutual - settings.GAP_PENALTY * (blob != blob[:, None]))
    np.fill_diagonal(affinity, 0)
    pending = [np.arange(len(support))] if len(support) else []
    while pending:
        members = pending.pop()
        if len(members) >= settings.MIN_PATCHES_TO_CUT:
            cost, side = normalised_cut(affinity[np.ix_(members, members)])
            # Halves that repeat each other's parts are two objects, and may cost more to cut.
            repetition = max(_repetition(tokens[support[members]], side), 0.1)
            if cost * np.sqrt(len(members)) < settings.MAX_CUT_COST * repetition:
                pending += [members[side], members[~side]]
                continue
        yield support[members]


def normalised_cut(affinity: np.ndarray) -> tuple[float, np.ndarray]:
    """The cheapest cut along the Fiedler vector (Shi and Malik): its cost, and its smaller side."""
    nodes, degree = len(affinity), affinity.sum(1) + 1e-30
    scale = degree**-0.5
    vector = linalg.eigh(affinity * scale * scale[:, None], subset_by_index=[nodes - 2, nodes - 2])[1][:, 0]
    order = (vector * scale).argsort()
    volume = degree[order].cumsum()
    cut = (volume - 2 * np.tril(affinity[order][:, order]).sum(1).cumsum())[:-1]
    cost = cut / volume[:-1] + cut / (volume[-1] - volume[:-1] + 1e-30)
    side = order.argsort() <= cost.argmin()
    return float(cost.min()), side if 2 * side.sum() <= nodes else ~side


def _repetition(tokens: np.ndarray, side: np.ndarray) -> float:
    """How well, on average, a patch on `side` is matched by one on the other."""
    centred = tokens - tokens.mean(0)
    directions = centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-12)
    return float((directions[side] @ directions[~side].T).max(1).mean())


def _box(heat: np.ndarray, settings: CfgNode) -> list[float]:
    fine = cv2.resize(
        heat, None, fx=settings.UPSAMPLING, fy=settings.UPSAMPLING, interpolation=cv2.INTER_LINEAR
    )
    pieces = ndimage.label(fine >= min(settings.OBJECT_LEVEL, fine.max()))[0]
    areas = np.bincount(pieces.ravel())[1:]
    ys, xs = np.append(False, areas >= settings.SMALLEST_SHARE * areas.max())[pieces].nonzero()
    height, width = fine.shape
    return [xs.min() / width, ys.min() / height, (xs.max() + 1) / width, (ys.max() + 1) / height]
