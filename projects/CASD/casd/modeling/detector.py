"""What the engine asks of a meta-architecture, beyond Detectron2's `forward`."""

import numpy as np
import torch
from torch import nn

from casd.data.dataset import Detections, TaggedImage
from casd.data.records import Record


class Detector(nn.Module):
    """`forward` takes records, and gives losses in training and `[{"instances": ...}]` otherwise."""

    # Above 0: on a CPU, passes of this many photos train at once, a thread each. `forward` must allow that.
    images_per_thread = 0

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def images_per_test_pass(self) -> int:
        return 1

    def test_record(self, image: TaggedImage) -> Record:
        """Decode and resize a photo, on the host."""
        raise NotImplementedError

    def explain(self, image: TaggedImage, label: int) -> dict[str, np.ndarray]:
        """For the report: captioned maps in [0, 1] that cover the photo."""
        return {}

    def last_picks(self) -> list[tuple[TaggedImage, Detections]]:
        """For TensorBoard: what each branch took for the objects of the last training pass's first photo."""
        return []
