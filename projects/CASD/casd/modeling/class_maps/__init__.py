"""Class maps: where an image's tags are, learnt from the tags on a frozen vision transformer.

labelling/fitting.py learns them. A detector may keep a copy, to agree with at test time.
Shape letters: P patches, D channels, C classes, T tags of an image.
"""

from casd.modeling.class_maps.agreement import Agreement
from casd.modeling.class_maps.maps import ClassMaps, build_class_maps

__all__ = ["Agreement", "ClassMaps", "build_class_maps"]
