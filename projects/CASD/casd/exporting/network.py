"""The rest of the file, which PyTorch exports: from the view to the detections."""

import logging
import warnings

import onnx
import torch
from torch import Tensor, nn
from torchvision.ops import nms

from casd.exporting.resizing import OPSET
from casd.modeling.dense import DenseDetector

OUTPUTS = ["boxes", "scores", "labels"]
EXAMPLE_PATCHES = 23, 31  # sizes that nothing else has, so that the exporter takes neither for a constant


class _Network(nn.Module):
    def __init__(self, detector: DenseDetector) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, view: Tensor, extent: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        backbone, postprocessor = self.detector.backbone, self.detector.postprocessor
        maps = backbone.prefix((view.float() - backbone.mean) / backbone.std)
        fractions, scores = self.detector.scored_boxes(maps)
        candidates = postprocessor.candidates(fractions[:, :, None], scores)
        rank, fractions, labels, scores = (batch[0] for batch in candidates)
        # Each class has a place of its own, so that one NMS serves all.
        kept = nms(fractions + 2 * labels[:, None], rank, postprocessor.nms_iou)
        kept = kept[rank[kept] > 0][: postprocessor.max_detections]
        return fractions[kept] * extent, scores[kept], labels[kept]


def export_network(detector: DenseDetector) -> onnx.ModelProto:
    """It takes the `view` and `extent` of resizing.py. `detector` is in float32, on the CPU."""
    patch = detector.patch
    example = torch.zeros(1, 3, *(patch * count for count in EXAMPLE_PATCHES), dtype=torch.uint8)
    any_size = {2: torch.export.Dim.DYNAMIC, 3: torch.export.Dim.DYNAMIC}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():  # they are about PyTorch's own code
        program = torch.onnx.export(
            _Network(detector).eval(),
            (example, torch.ones(4)),
            input_names=["view", "extent"],
            output_names=OUTPUTS,
            dynamic_shapes=(any_size, None),
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    return program.model_proto
