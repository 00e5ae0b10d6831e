"""From class maps to one box for each object, by cutting a map where attention does not flow across it."""

from collections.abc import Iterator

import cv2
import numpy as np
import torch
from scipy import linalg, ndimage

from casd.modeling.backbones.vit import Patches
from casd.modeling.class_maps.maps import ClassMaps

OBJECT_LEVEL = 0.4  # of a map's peak
AFFINITY_TEMPERATURE = 0.6
GAP_PENALTY = 1.0  # on the log-affinity of patches in separate blobs
MAX_CUT_COST = 1.8
MIN_PATCHES_TO_CUT = 8
SMALLEST_SHARE = 0.2  # an object beside its class's largest, and a crumb beside its object
UPSAMPLING = 4


@torch.no_grad()
def find_seeds(model: ClassMaps, patches: Patches, tags: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Boxes (n, 4) as fractions of the image, and their weights (n, T), which are 0 for the other tags."""
    if not tags:
        return np.zeros((0, 4), np.float32), np.zeros((0, 0), np.float32)
    maps = model(patches, tags).cpu().numpy()
    attention, tokens = patches.instance_attention().cpu().numpy(), patches.tokens.cpu().numpy()
    boxes, columns, weights = [], [], []
    for column, probability in enumerate(maps.T):
        heat = probability / max(probability.max(), 1e-30)
        objects = list(_objects(heat.reshape(patches.grid), attention, tokens))
        masses = np.array([probability[members].sum() for members in objects])
        for members, share in zip(objects, masses / masses.max(initial=1e-30), strict=True):
            if share >= SMALLEST_SHARE:
                own = np.zeros_like(heat)
                own[members] = heat[members]
                boxes.append(_box(own.reshape(patches.grid)))
                columns.append(column)
                weights.append(probability[members].max() * np.sqrt(share))
    by_tag = np.eye(len(tags), dtype=np.float32)[columns] * np.array(weights, np.float32)[:, None]
    return np.array(boxes, np.float32).reshape(-1, 4), by_tag


def _objects(heat: np.ndarray, attention: np.ndarray, tokens: np.ndarray) -> Iterator[np.ndarray]:
    """The patches of each object in a map."""
    support = np.flatnonzero(heat > OBJECT_LEVEL)
    blob = ndimage.label(heat > OBJECT_LEVEL)[0].ravel()[support]
    attention = attention[np.ix_(support, support)]
    affinity = np.exp(
        (attention + attention.T) / (2 * AFFINITY_TEMPERATURE) - GAP_PENALTY * (blob != blob[:, None])
    )
    np.fill_diagonal(affinity, 0)
    pending = [np.arange(len(support))] if len(support) else []
    while pending:
        members = pending.pop()
        if len(members) >= MIN_PATCHES_TO_CUT:
            cost, side = normalised_cut(affinity[np.ix_(members, members)])
            # Halves that repeat each other's parts are two objects, and may cost more to cut.
            if cost * np.sqrt(len(members)) < MAX_CUT_COST * max(
                _repetition(tokens[support[members]], side), 0.1
            ):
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


def _box(heat: np.ndarray) -> list[float]:
    fine = cv2.resize(heat, None, fx=UPSAMPLING, fy=UPSAMPLING, interpolation=cv2.INTER_LINEAR)
    pieces = ndimage.label(fine >= min(OBJECT_LEVEL, fine.max()))[0]
    areas = np.bincount(pieces.ravel())[1:]
    ys, xs = np.append(False, areas >= SMALLEST_SHARE * areas.max())[pieces].nonzero()
    height, width = fine.shape
    return [xs.min() / width, ys.min() / height, (xs.max() + 1) / width, (ys.max() + 1) / height]
