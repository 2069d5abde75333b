"""Ignite handlers for the trainer and the evaluator."""

from .attributes import Attributes
from .calibration import calibrate
from .checkpointer import Checkpointer, describe_run
from .confidence import Confidence
from .findings import OwnFindings, Retrieval
from .localisation import Localisation
from .metrics import BalancedAccuracy, ExclusiveClasses, MeanAUROC
from .model_saver import ModelSaver
from .phases import Phases
from .progress import Progress
from .results import ResultsSaver
from .roc import ROCSaver

__all__ = [
    "Attributes",
    "BalancedAccuracy",
    "Checkpointer",
    "Confidence",
    "ExclusiveClasses",
    "Localisation",
    "MeanAUROC",
    "ModelSaver",
    "OwnFindings",
    "Phases",
    "Progress",
    "ROCSaver",
    "ResultsSaver",
    "Retrieval",
    "calibrate",
    "describe_run",
]
