"""The preparation stages that miners can ask for. Each learns from the tags alone."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from casd.data.dataset import TaggedImage, tag_matrix
from casd.data.sample import Hints, ViewInput, send
from casd.data.views import View, place_boxes
from casd.engine.distributed import from_main, share
from casd.modeling import context
from casd.modeling.class_maps import fit_class_maps
from casd.modeling.meta_arch import WeaklySupervisedDetector
from casd.modeling.precision import autocast
from casd.parallel import spread
from casd.progress import progress
from casd.proposals.store import ProposalStore

R = TypeVar("R")


class StageInputs(NamedTuple):
    model: WeaklySupervisedDetector
    images: Sequence[TaggedImage]
    view: View
    proposals: ProposalStore
    seed: int
    draws: int  # images that the main training will see: a stage's length follows it

    def features_of(self, image: TaggedImage) -> ViewInput:
        return self.proposals.features.compute([image], [self.view])[0][0]


def _for_each(images: Sequence[TaggedImage], label: str, function: Callable[[TaggedImage], R]) -> list[R]:
    def work(part: Sequence[TaggedImage]) -> Iterable[R]:
        return progress(spread(function, part), label, len(part))

    return share(work, images)


def class_map_hints(inputs: StageInputs) -> list[Hints]:
    model, class_maps = inputs.model, inputs.model.class_maps
    assert class_maps is not None

    def fit() -> dict[str, Tensor]:
        fit_class_maps(
            class_maps,
            inputs.images,
            lambda image: model.patches(inputs.features_of(image)),
            inputs.draws,
            inputs.seed,
        )
        return {name: tensor.cpu() for name, tensor in class_maps.state_dict().items()}

    class_maps.load_state_dict(from_main(fit))
    return _for_each(
        inputs.images, "Seeds", lambda image: model.map_objects(image, inputs.features_of(image), image.tags)
    )


def context_hints(inputs: StageInputs) -> list[Hints]:
    backbone, device = inputs.model.backbone.eval(), inputs.model.device
    rng = np.random.default_rng(inputs.seed)

    @torch.no_grad()
    def surroundings(image: TaggedImage) -> Tensor:
        view = inputs.features_of(image)
        boxes = place_boxes(inputs.proposals.get(image).boxes, (image.width, image.height), view.size, False)
        with autocast(device, backbone.dtype):
            features = backbone(view.data[None])[-1]
        return context.outside_means(
            features[0], send(torch.from_numpy(boxes), device) / backbone.strides[-1]
        ).cpu()

    def examples(image: TaggedImage) -> Tensor:
        means = surroundings(image)
        return means[np.linspace(0, len(means) - 1, context.BOXES_PER_IMAGE).astype(int)]

    def hints(image: TaggedImage) -> Hints:
        with torch.no_grad():
            visible = classifier(surroundings(image))[:, list(image.tags)].sigmoid()
        return Hints(np.zeros((0, 4), np.float32), visible.numpy())

    sampled = [inputs.images[i] for i in rng.permutation(len(inputs.images))[: context.MAX_IMAGES]]
    means = torch.stack(_for_each(sampled, "Context features", examples))
    present = torch.from_numpy(tag_matrix(sampled, inputs.model.roi_heads.num_classes)).float()
    classifier = from_main(lambda: context.fit_classifier(means, present, inputs.draws, rng))
    return _for_each(inputs.images, "Context scores", hints)


STAGES: dict[str, Callable[[StageInputs], list[Hints]]] = {
    "class_maps": class_map_hints,
    "context": context_hints,
}
