"""A dense detector as one ONNX file, from a photo's pixels to its detections."""

from casd.exporting.check import check_model
from casd.exporting.model_file import build_model

__all__ = ["build_model", "check_model"]
