"""Pooling of each proposal's features to a fixed grid."""

from .area import area_pool

__all__ = ["area_pool"]
