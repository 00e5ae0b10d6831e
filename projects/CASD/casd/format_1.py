"""Reading what a run of checkpoint format 1 left. Its weights and optimiser state need no change."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from detectron2.config import CfgNode

from casd.cache import content_key
from casd.data.dataset import TaggedImage
from casd.data.seeds import Seeds

HINTS_FILE = "hints.pth"  # the class maps and their seeds, or CAP's context scores

Hints = dict[str, Any]


def upgrade_config(cfg: CfgNode) -> None:
    """In place. ClassMapMiner stood for both the labeller and the miner that takes its seeds."""
    miners = cfg.MODEL.REFINE.MINERS
    if "ClassMapMiner" in miners:
        # By item, which a frozen config allows.
        cfg.MODEL.REFINE["MINERS"] = tuple(
            "SeedMiner" if name == "ClassMapMiner" else name for name in miners
        )
        cfg.LABELLER["NAME"] = cfg.LABELLER.NAME or "ClassMapLabeller"


def data_fingerprint(images: Sequence[TaggedImage]) -> str:
    """It depends on the order of the photos and of the classes."""
    return hashlib.sha256(
        repr([(content_key(image.path), image.tags) for image in images]).encode()
    ).hexdigest()


def is_for(hints: Hints, stage: str, images: Sequence[TaggedImage]) -> bool:
    """Whether the hints are those of this stage, "class_maps" or "context", on these photos."""
    return hints["key"].startswith(f"['{stage}', '{data_fingerprint(images)}'")


def seeds(hints: Hints, images: Sequence[TaggedImage]) -> list[Seeds]:
    """Each box has a weight for each of its photo's tags, of which one is above 0."""
    found = []
    for image, (boxes, by_tag) in zip(images, hints["hints"], strict=True):
        rows, columns = by_tag.numpy().nonzero()
        classes = np.array(image.tags, np.int64)[columns]
        found.append(Seeds(boxes.numpy()[rows], classes, by_tag.numpy()[rows, columns], "ClassMapLabeller"))
    return found


def context_scores(hints: Hints) -> dict[str, Any]:
    """As context.pth holds them. None stands for what is not recorded."""
    return {"data": None, "proposals": hints.get("boxes"), "scores": [scores for _, scores in hints["hints"]]}
