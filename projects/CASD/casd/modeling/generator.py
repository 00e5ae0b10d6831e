"""Proposal generators: what the detector calls for the photos whose records bring no proposals."""

from collections.abc import Callable, Sequence

import numpy as np
from detectron2.config import CfgNode
from torch import Tensor, nn

from casd.data.dataset import TaggedImage
from casd.data.sample import Proposals, Sample, ViewInput
from casd.data.views import View
from casd.errors import InputError
from casd.modeling.backbones import SplitBackbone


class ProposalGenerator(nn.Module):
    """A generator with weights, which learns from the seeds. `FixedGenerator` is the other kind."""

    def __init__(self, cfg: CfgNode, backbone: SplitBackbone) -> None:
        super().__init__()
        self.training_limit = cfg.DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TRAIN
        self.test_limit = cfg.DATASETS.PRECOMPUTED_PROPOSAL_TOPK_TEST

    @property
    def limit(self) -> int:
        """The most proposals to give for a photo."""
        return self.training_limit if self.training else self.test_limit

    def forward(
        self, samples: Sequence[Sample], blocks: Sequence[Tensor]
    ) -> tuple[list[Proposals], dict[str, Tensor]]:
        """Each sample's proposals, at least one, in its photo's pixels. In training, the losses too.

        Args:
            samples: their views hold frozen maps. `sample.place(sample.seeds.boxes)` is the seeds in each.
            blocks: each block's output (B * V, D, h, w), padded with zeros at the right and the bottom.
                In training V is all of a sample's views, and otherwise it is the first alone.
        """
        raise NotImplementedError


class FixedGenerator(ProposalGenerator):
    """It has no weights and works on the host, so its boxes are found once and cached."""

    view: View | None = None  # the view whose frozen maps it reads, if any

    def search(self, image: TaggedImage, at_hand: Sequence[ViewInput]) -> np.ndarray:
        """Boxes (n, 4) as fractions of the photo, best first. `at_hand` are views with frozen maps."""
        raise NotImplementedError

    def forward(
        self, samples: Sequence[Sample], blocks: Sequence[Tensor]
    ) -> tuple[list[Proposals], dict[str, Tensor]]:
        found = ((self.search(sample.image, sample.views), sample.image) for sample in samples)
        return [Proposals.from_fractions(fractions[: self.limit], image) for fractions, image in found], {}


GENERATORS: dict[str, type[ProposalGenerator]] = {}


def register_generator(name: str) -> Callable[[type], type]:
    """A class decorator, after which PROPOSALS.GENERATOR can be `name`."""
    return lambda generator: GENERATORS.setdefault(name, generator)


def generator_class(cfg: CfgNode) -> type[ProposalGenerator]:
    name = cfg.PROPOSALS.GENERATOR
    if name not in GENERATORS:
        raise InputError(f"PROPOSALS.GENERATOR is {name!r}, but must be one of: {', '.join(GENERATORS)}.")
    return GENERATORS[name]
