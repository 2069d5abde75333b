"""MONAI metrics for zero-shot evaluation, and the calibration that some of them need."""

from .accuracy import BalancedAccuracyMetric, ExclusiveMetric
from .auroc import AUROCMetric, auroc, auroc_intervals, roc_curve
from .calibration import Calibration, Fitted
from .findings import MAMSMetric, MLLMetric
from .localisation import MapIoUMetric, PointingMetric
from .masks import Mask
from .retrieval import RetrievalMetric

__all__ = [
    "AUROCMetric",
    "BalancedAccuracyMetric",
    "Calibration",
    "ExclusiveMetric",
    "Fitted",
    "MAMSMetric",
    "MLLMetric",
    "MapIoUMetric",
    "Mask",
    "PointingMetric",
    "RetrievalMetric",
    "auroc",
    "auroc_intervals",
    "roc_curve",
]
