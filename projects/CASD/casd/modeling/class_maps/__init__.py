"""Class maps: where an image's tags are, learnt from the tags on a frozen vision transformer.

Shape letters: P patches, D channels, C classes, T tags of an image.
"""

from casd.modeling.class_maps.agreement import agree, likely_classes
from casd.modeling.class_maps.fitting import fit_class_maps
from casd.modeling.class_maps.maps import ClassMaps
from casd.modeling.class_maps.seeds import find_seeds

__all__ = ["ClassMaps", "agree", "find_seeds", "fit_class_maps", "likely_classes"]
