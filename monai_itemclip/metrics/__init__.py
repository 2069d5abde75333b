"""MONAI metrics for zero-shot evaluation."""

from .auroc import AUROCMetric, auroc
from .calibration import Calibration, Fitted

__all__ = ["AUROCMetric", "Calibration", "Fitted", "auroc"]
