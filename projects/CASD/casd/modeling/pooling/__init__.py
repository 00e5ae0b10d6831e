"""Pooling of each proposal's features to a fixed grid."""

from .area import area_pool
from .maximum import max_pool

__all__ = ["area_pool", "max_pool"]
