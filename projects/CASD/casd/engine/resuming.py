"""Checking that a checkpoint belongs to this data, and putting the data in the checkpoint's order."""

import logging
from collections import defaultdict

from detectron2.config import CfgNode

from casd import format_1
from casd.config import flatten
from casd.data.catalog import same_classes, with_classes
from casd.data.dataset import Dataset
from casd.data.seeds import Drawn
from casd.engine.checkpoints import Checkpoint, config_of
from casd.engine.fingerprint import content_keys, data_fingerprint
from casd.errors import InputError, listing

logger = logging.getLogger(__name__)


def as_before(dataset: Dataset, drawn: Drawn, checkpoint: Checkpoint) -> tuple[Dataset, Drawn]:
    """The data with its classes and photos in the order in which the run began. Other data is refused."""
    path, classes = checkpoint["path"], checkpoint["classes"]
    if not same_classes(dataset.classes, classes):
        raise InputError(
            f"{path} was trained on {listing(classes, 20)}, but the data has {listing(dataset.classes, 20)}."
        )
    boxed = [image for image in dataset.images if image.path in drawn]
    objects = with_classes(Dataset(dataset.classes, boxed, [drawn[i.path] for i in boxed]), classes).objects
    drawn = dict(zip((image.path for image in boxed), objects or [], strict=True))
    dataset = with_classes(dataset, classes)

    if checkpoint["format"] == 1:
        is_same = not drawn and checkpoint["data"] == format_1.data_fingerprint(dataset.images)
    else:
        is_same = checkpoint["data"] == data_fingerprint(dataset, drawn)
    if not is_same:
        raise InputError(
            f"{path} was trained on other photos or tags, or drawn boxes. Start a run in another folder."
        )
    return _in_order(dataset, checkpoint["photos"]) if "photos" in checkpoint else dataset, drawn


def _in_order(dataset: Dataset, photos: list[str]) -> Dataset:
    dataset = dataset.in_name_order()  # which settles the order among copies of one photo
    rows = defaultdict(list)
    for row, key in enumerate(content_keys(dataset.images)):
        rows[key].append(row)
    return dataset.subset([rows[key].pop(0) for key in photos])


def check_settings(cfg: CfgNode, checkpoint: Checkpoint) -> None:
    done = checkpoint["iteration"] + 1
    if done > cfg.SOLVER.MAX_ITER:
        raise InputError(f"{checkpoint['path']} has had {done} steps, which is more than SOLVER.MAX_ITER.")
    # Through YAML, which makes tuples and lists alike.
    before, now = (dict(flatten(CfgNode.load_cfg(one.dump()))) for one in (config_of(checkpoint), cfg))
    if changed := [key for key, value in now.items() if before.get(key) != value]:
        logger.warning(f"Resuming with other settings than before: {listing(changed)}")
