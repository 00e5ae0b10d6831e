"""The resumable stages before training: frozen features, proposals, then what the miners need."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from detectron2.utils import comm

from casd.cache import content_key
from casd.data.dataset import TaggedImage
from casd.data.sample import Hints
from casd.data.views import View
from casd.engine import checkpoints
from casd.engine.distributed import from_main
from casd.engine.hints import STAGES, StageInputs
from casd.parallel import spread
from casd.progress import progress
from casd.proposals.store import ProposalStore

HINTS_FILE = "hints.pth"


def data_fingerprint(images: Sequence[TaggedImage]) -> str:
    """Changes with the photos, their order or their tags, and not with where they are kept."""
    keys = progress(spread(lambda image: content_key(image.path), images), "Reading photos", len(images))
    return hashlib.sha256(
        repr([(key, image.tags) for key, image in zip(keys, images, strict=True)]).encode()
    ).hexdigest()


def fill_caches(images: Sequence[TaggedImage], views: Sequence[View], proposals: ProposalStore) -> None:
    """Compute what is missing. The processes of a machine share the work, as they share its disk."""
    features = proposals.features
    features.reserve(images, views)
    comm.synchronize()  # so that no process makes room while another writes

    def fill(batch: Sequence[TaggedImage]) -> Sequence[TaggedImage]:
        needed = [view for view in views if any(features.missing(image, [view]) for image in batch)]
        if proposals.view and proposals.view not in needed and not all(map(proposals.has, batch)):
            needed.append(proposals.view)
        for image, inputs in zip(batch, features.compute(batch, needed), strict=True):
            proposals.get(image, inputs)
        return batch

    mine = images[comm.get_local_rank() :: comm.get_local_size()]
    todo = [image for image in mine if features.missing(image, views) or not proposals.has(image)]
    done = (image for batch in spread(fill, features.batches(todo, views)) for image in batch)
    for _ in progress(done, "Features and proposals", len(todo)):
        pass
    comm.synchronize()


def prepare_hints(folder: Path, inputs: StageInputs, data: str) -> Sequence[Hints | None]:
    """Run the stage that the miners ask for, unless the run folder holds its result."""
    model = inputs.model
    stage = next((miner.hints for miner in model.roi_heads.miners if miner.hints), None)
    if stage is None:
        return [None] * len(inputs.images)
    path = folder / HINTS_FILE
    key = repr([stage, data, inputs.seed, inputs.draws, inputs.view, inputs.proposals.features.fingerprint])
    boxes = from_main(lambda: _proposals_fingerprint(inputs)) if stage == "context" else None
    saved = from_main(lambda: _saved_hints(path, key, boxes))
    if saved is None:
        hints = STAGES[stage](inputs)
        if comm.is_main_process():
            tensors = [[torch.from_numpy(array) for array in one] for one in hints]
            state = model.class_maps.state_dict() if model.class_maps else {}
            checkpoints.write_tensors(
                path, {"key": key, "boxes": boxes, "hints": tensors, "class_maps": state}
            )
        return hints
    if model.class_maps:
        model.class_maps.load_state_dict(saved["class_maps"])
    return [Hints(*map(np.asarray, one)) for one in saved["hints"]]


def _proposals_fingerprint(inputs: StageInputs) -> str:
    """Context scores belong to particular boxes."""
    digest = hashlib.sha256()
    for image in inputs.images:
        digest.update(inputs.proposals.get(image).boxes.tobytes())
    return digest.hexdigest()


def _saved_hints(path: Path, key: str, boxes: str | None) -> dict | None:
    saved = checkpoints.read_tensors(path) if path.is_file() else None
    return saved if saved and saved["key"] == key and saved.get("boxes", boxes) == boxes else None
