"""Labellers say where the tagged objects of the training photos are."""

from casd.data.seeds import Drawn, Seeds
from casd.labelling.base import LABELLER_REGISTRY, Labeller, build_labeller, check_labeller
from casd.labelling.candidates.labeller import CandidateLabeller
from casd.labelling.class_maps import ClassMapLabeller

__all__ = [
    "LABELLER_REGISTRY",
    "CandidateLabeller",
    "ClassMapLabeller",
    "Drawn",
    "Labeller",
    "Seeds",
    "build_labeller",
    "check_labeller",
]
