"""MONAI metrics for zero-shot evaluation."""

from .auroc import AUROCMetric, auroc

__all__ = ["AUROCMetric", "auroc"]
