"""The stage that gives each proposal its context scores, for CAP. It learns from the tags alone."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from torch import Tensor

from casd import format_1
from casd.data.dataset import Dataset, TaggedImage, tag_matrix
from casd.data.sample import send
from casd.data.views import main_view, place_boxes
from casd.engine import checkpoints
from casd.modeling import context
from casd.modeling.regions import block_outputs
from casd.parallel import from_main, gpu_turn, share, spread
from casd.progress import progress
from casd.proposals.store import ProposalStore

CONTEXT_FILE = "context.pth"


def context_scores(cfg: CfgNode, dataset: Dataset, proposals: ProposalStore) -> list[np.ndarray]:
    """For each photo, (N, T). They are kept in the run folder, for its particular proposals."""
    folder, images = Path(cfg.OUTPUT_DIR), dataset.images
    wanted = from_main(lambda: _identity(images, proposals))
    saved = from_main(lambda: _saved(folder, images))
    if saved and all(saved[key] in (value, None) for key, value in wanted.items()):
        return [scores.numpy() for scores in saved["scores"]]
    scores = _score(cfg, dataset, proposals)
    if comm.is_main_process():
        checkpoints.write_tensors(folder / CONTEXT_FILE, wanted | {"scores": scores})
    return [one.numpy() for one in scores]


def _identity(images: Sequence[TaggedImage], proposals: ProposalStore) -> dict[str, Any]:
    digest = hashlib.sha256()
    for image in images:
        digest.update(proposals.get(image).boxes.tobytes())
    # The scores are stored in the order of the photos and their tags, which this fingerprint follows.
    return {"data": format_1.data_fingerprint(images), "proposals": digest.hexdigest()}


def _saved(folder: Path, images: Sequence[TaggedImage]) -> dict[str, Any] | None:
    if (folder / CONTEXT_FILE).is_file():
        return checkpoints.read_tensors(folder / CONTEXT_FILE)
    if (folder / format_1.HINTS_FILE).is_file():
        hints = checkpoints.read_tensors(folder / format_1.HINTS_FILE)
        if format_1.is_for(hints, "context", images):
            return format_1.context_scores(hints)
    return None


def _score(cfg: CfgNode, dataset: Dataset, proposals: ProposalStore) -> list[Tensor]:
    features, images = proposals.features, dataset.images
    backbone, rng = features.backbone.eval(), np.random.default_rng(cfg.SEED)

    @torch.no_grad()
    def surroundings(image: TaggedImage) -> Tensor:
        ((view,),) = features.compute([image], [main_view(cfg)])
        boxes = place_boxes(proposals.get(image).boxes, (image.width, image.height), view.size, False)
        with gpu_turn(backbone.device):
            view = view._replace(data=backbone.send(view.data))
            (last_block,) = block_outputs(backbone, [view], last_only=True)
            cells = send(torch.from_numpy(boxes), backbone.device) / backbone.strides[-1]
            return context.outside_means(last_block[0], cells).cpu()

    def examples(image: TaggedImage) -> Tensor:
        means = surroundings(image)
        return means[np.linspace(0, len(means) - 1, context.BOXES_PER_IMAGE).astype(int)]

    @torch.no_grad()
    def visibility(image: TaggedImage) -> Tensor:
        return classifier(surroundings(image))[:, list(image.tags)].sigmoid()

    sampled = [images[i] for i in rng.permutation(len(images))[: context.MAX_IMAGES]]
    means = torch.stack(_for_each(sampled, "Context features", examples))
    present = torch.from_numpy(tag_matrix(sampled, len(dataset.classes))).float()
    draws = cfg.SOLVER.MAX_ITER * cfg.SOLVER.IMS_PER_BATCH
    classifier = from_main(lambda: context.fit_classifier(means, present, draws, rng))
    return _for_each(images, "Context scores", visibility)


def _for_each[R](images: Sequence[TaggedImage], label: str, function: Callable[[TaggedImage], R]) -> list[R]:
    def work(part: Sequence[TaggedImage]) -> Iterable[R]:
        return progress(spread(function, part), label, len(part))

    return share(work, images)
