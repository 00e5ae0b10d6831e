"""The order of training images: a function of the seed and the step, whatever the number of processes."""

from collections.abc import Callable, Generator, Sequence
from functools import lru_cache

import numpy as np
from detectron2.config import CfgNode
from detectron2.data.samplers import RepeatFactorTrainingSampler
from detectron2.utils import comm

from casd.data.dataset import TaggedImage
from casd.data.records import Record
from casd.parallel import prefetch

RecordMaker = Callable[
    [int, np.random.Generator, float], Record
]  # an image's index, its generator, the share done


def epoch_photos(cfg: CfgNode, images: Sequence[TaggedImage]) -> list[int]:
    """The photos of one epoch: each once, unless the sampler repeats those with rare tags."""
    if cfg.DATALOADER.SAMPLER_TRAIN == "TrainingSampler":
        return list(range(len(images)))
    factors = RepeatFactorTrainingSampler.repeat_factors_from_category_frequency(
        list(map(tags_as_annotations, images)), cfg.DATALOADER.REPEAT_THRESHOLD
    )
    rounded_at_random = factors.numpy() + np.random.default_rng(cfg.SEED).random(len(images))
    return np.arange(len(images)).repeat(rounded_at_random.astype(int)).tolist()


def tags_as_annotations(image: TaggedImage) -> Record:
    """Where Detectron2's samplers look for a photo's classes."""
    return {"annotations": [{"category_id": tag} for tag in image.tags]}


def batch_indices(seed: int, step: int, batch_size: int, num_images: int) -> list[int]:
    positions = (divmod(step * batch_size + slot, num_images) for slot in range(batch_size))
    return [int(_epoch_order(seed, epoch, num_images)[offset]) for epoch, offset in positions]


@lru_cache(maxsize=4)
def _epoch_order(seed: int, epoch: int, num_images: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(num_images)


def training_batches(
    make_record: RecordMaker, epoch: Sequence[int], batch_size: int, seed: int, steps: range, workers: int
) -> Generator[list[Record]]:
    """This process's share of each step's batch."""

    def load(step: int) -> list[Record]:
        share = batch_indices(seed, step, batch_size, len(epoch))[comm.get_rank() :: comm.get_world_size()]
        return [
            make_record(epoch[i], np.random.default_rng([seed, step, i, 1]), step / steps.stop) for i in share
        ]

    return prefetch(load, steps, workers)
