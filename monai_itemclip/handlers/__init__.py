"""Ignite handlers for the trainer and the evaluator."""

from .attributes import Attributes
from .calibration import calibrate
from .checkpointer import Checkpointer, describe_run
from .findings import OwnFindings, Retrieval
from .localisation import Localisation
from .metrics import BalancedAccuracy, ExclusiveClasses, MeanAUROC
from .model_saver import ModelSaver
from .progress import Progress
from .results import ResultsSaver
from .roc import ROCSaver

__all__ = [
    "Attributes",
    "BalancedAccuracy",
    "Checkpointer",
    "ExclusiveClasses",
    "Localisation",
    "MeanAUROC",
    "ModelSaver",
    "OwnFindings",
    "Progress",
    "ROCSaver",
    "ResultsSaver",
    "Retrieval",
    "calibrate",
    "describe_run",
]
