"""The order of training images: a function of the seed and the step, whatever the number of processes."""

from collections.abc import Callable, Generator, Sequence
from functools import lru_cache

import numpy as np
from detectron2.config import CfgNode
from detectron2.data.samplers import RepeatFactorTrainingSampler
from detectron2.utils import comm

from casd.data.dataset import TaggedImage
from casd.data.records import Record
from casd.parallel import prefetch, spread

VISIT_STEPS = 8  # the photos of this many steps are at hand together
MOST_DRAWS_PER_VISIT = 3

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


def _index_at(seed: int, position: int, num_images: int) -> int:
    epoch, offset = divmod(position, num_images)
    return int(_epoch_order(seed, epoch, num_images)[offset])


@lru_cache(maxsize=4)
def _epoch_order(seed: int, epoch: int, num_images: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(num_images)


def draws_per_visit(cfg: CfgNode, epoch: Sequence[int]) -> int:
    """How often a photo is drawn while its frozen maps are at hand. It leaves about a visit for each."""
    if not 0 < cfg.DATALOADER.REUSE_FROM_PHOTOS <= len(set(epoch)):
        return 1
    epochs = cfg.SOLVER.MAX_ITER * cfg.SOLVER.IMS_PER_BATCH / len(epoch)
    return min(max(round(epochs), 1), MOST_DRAWS_PER_VISIT)


def photos_at_hand(cfg: CfgNode) -> int:
    """How many photos' maps a process must keep for the replays, with some to spare for loading ahead."""
    return (VISIT_STEPS + 2) * cfg.SOLVER.IMS_PER_BATCH // comm.get_world_size()


def batch_indices(seed: int, step: int, batch_size: int, num_images: int, plays: int = 1) -> list[int]:
    """A step's photos, from shuffled epochs. Every VISIT_STEPS are played `plays` times before the next.

    A replay makes other batches of the same photos. Each keeps its slot, and so its process.
    """
    block, offset = divmod(step, plays * VISIT_STEPS)
    play, place = divmod(offset, VISIT_STEPS)
    steps = (block * VISIT_STEPS + (place + play * slot) % VISIT_STEPS for slot in range(batch_size))
    return [_index_at(seed, first * batch_size + slot, num_images) for slot, first in enumerate(steps)]


def training_batches(
    make_record: RecordMaker,
    epoch: Sequence[int],
    batch_size: int,
    seed: int,
    steps: range,
    workers: int,
    plays: int = 1,
    across_cores: bool = False,
) -> Generator[list[Record]]:
    """This process's share of each step's batch. `across_cores` makes a batch's records side by side."""

    def load(step: int) -> list[Record]:
        def record(index: int) -> Record:
            return make_record(epoch[index], np.random.default_rng([seed, step, index, 1]), step / steps.stop)

        indices = batch_indices(seed, step, batch_size, len(epoch), plays)
        share = indices[comm.get_rank() :: comm.get_world_size()]
        return list(spread(record, share) if across_cores else map(record, share))

    return prefetch(load, steps, workers)
