"""Ignite handlers for the trainer and the evaluator."""

from .metrics import MeanAUROC
from .model_saver import ModelSaver
from .progress import Progress
from .results import ResultsSaver

__all__ = ["MeanAUROC", "ModelSaver", "Progress", "ResultsSaver"]
