"""The dense detector: frozen features, a box from every cell of a map, then a head that corrects the best.

Boxes are measured in the transformer's patches. Shape letters: B photos, H x W patches, N cells (four to a
patch), M seeds, R proposals, K classes.
"""

from casd.modeling.dense.meta_arch import DenseDetector

__all__ = ["DenseDetector"]
