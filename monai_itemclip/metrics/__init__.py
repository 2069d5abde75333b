"""MONAI metrics for zero-shot evaluation, and the calibration that some of them need."""

from .accuracy import BalancedAccuracyMetric as BalancedAccuracyMetric, ExclusiveMetric as ExclusiveMetric
from .auroc import (
    AUROCMetric as AUROCMetric,
    auroc as auroc,
    auroc_intervals as auroc_intervals,
    roc_curve as roc_curve,
)
from .calibration import Calibration as Calibration, Fitted as Fitted
from .findings import MAMSMetric as MAMSMetric, MLLMetric as MLLMetric
from .localisation import MapIoUMetric as MapIoUMetric, PointingMetric as PointingMetric
from .masks import Mask as Mask
from .retrieval import RetrievalMetric as RetrievalMetric
