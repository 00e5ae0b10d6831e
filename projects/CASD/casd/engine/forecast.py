"""Before the long work starts: about how much time and disk a run will take on this machine."""

import time
from collections.abc import Sequence
from functools import partial
from statistics import fmean
from typing import NamedTuple

import torch
from detectron2.config import CfgNode

from casd.data.dataset import TaggedImage
from casd.data.views import View, main_view
from casd.features import FeatureStore
from casd.labelling import LABELLER_REGISTRY
from casd.modeling.backbones import SplitBackbone
from casd.parallel import MAX_WORKERS, spread

SAMPLED_PHOTOS = 200
TIMED_SIDE = 28  # patches
LABELLER_BYTES = 1100  # for a patch of the main view, and each byte of a value


class Workload(NamedTuple):
    """Time is counted in patches that the frozen backbone could have read in it."""

    views: Sequence[View]  # of each training photo
    patches_per_draw: float  # the rest of a step, for each of its photos
    own_labeller_maps: bool  # whether the labeller caches maps apart from these


class Cost(NamedTuple):
    patches: float
    bytes: float


def forecast(
    cfg: CfgNode,
    images: Sequence[TaggedImage],
    features: FeatureStore,
    workloads: Sequence[Workload],
    visits: float,
) -> str:
    """`visits` is how often a photo is computed if the cache has no room for it."""
    capacity = features.room.capacity()
    costs = [cost_of(cfg, images, features, workload, visits, capacity) for workload in workloads]
    disk = f"{_span([f'{cost.bytes / 1e9:.1f}' for cost in costs])} GB of disk for the cache"
    if features.backbone.device.type != "cpu":  # where reading the photos, not the backbone, sets the pace
        return f"This will take {disk}."
    pace = seconds_per_patch(features.backbone)
    duration = _duration([pace * cost.patches for cost in costs])
    return f"From an empty cache, this will take about {duration}, and {disk}."


def cost_of(
    cfg: CfgNode,
    images: Sequence[TaggedImage],
    features: FeatureStore,
    workload: Workload,
    visits: float,
    capacity: float,
) -> Cost:
    sample, patch = images[:: len(images) // SAMPLED_PHOTOS + 1], features.backbone.size_multiple

    def patches_in(view: View) -> float:
        sizes = (view.size(image.width, image.height, patch) for image in sample)
        return len(images) * fmean(width * height for width, height in sizes) / patch**2

    wanted = len(images) * sum(fmean(map(partial(features.bytes_of, view=v), sample)) for v in workload.views)
    cached = min(1, capacity / wanted)
    patches = sum(map(patches_in, workload.views)) * (cached + (1 - cached) * visits)
    patches += workload.patches_per_draw * cfg.SOLVER.MAX_ITER * cfg.SOLVER.IMS_PER_BATCH
    labelled = patches_in(main_view(cfg))
    patches += labelled * (LABELLER_REGISTRY.get(cfg.LABELLER.NAME).passes - (not workload.own_labeller_maps))
    wanted += labelled * workload.own_labeller_maps * LABELLER_BYTES * features.backbone.dtype.itemsize
    return Cost(patches, min(wanted, capacity))


def seconds_per_patch(backbone: SplitBackbone) -> float:
    """With a photo on each core."""
    side = TIMED_SIDE * backbone.size_multiple
    photos = [[torch.zeros(3, side, side, dtype=torch.uint8)]] * min(torch.get_num_threads(), MAX_WORKERS)
    backbone.host_maps(photos[0])  # warms up
    started = time.perf_counter()
    list(spread(backbone.host_maps, photos))
    return (time.perf_counter() - started) / len(photos) / TIMED_SIDE**2


def _duration(seconds: Sequence[float]) -> str:
    if max(seconds) > 2 * 3600:
        return f"{_span([f'{each / 3600:.1f}' for each in seconds])} hours"
    minutes = _span([str(max(1, round(each / 60))) for each in seconds])
    return "a minute" if minutes == "1" else f"{minutes} minutes"


def _span(figures: Sequence[str]) -> str:
    return " to ".join(dict.fromkeys(figures))
