"""Scoring detections: AP and CorLoc against boxes, tag AP against tags."""

from casd.evaluation.evaluator import evaluate
from casd.evaluation.results import ClassResult, Evaluation

__all__ = ["ClassResult", "Evaluation", "evaluate"]
