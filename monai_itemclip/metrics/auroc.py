"""Area under the ROC curve, where some labels are unknown."""

from __future__ import annotations

import numpy as np
from scipy.stats import rankdata

from .base import ScoreMetric, mean


def auroc(scores: np.ndarray, labels: np.ndarray) -> float:
    """A tie counts as half, and a NaN label is unknown. NaN unless both classes occur."""
    known = ~np.isnan(labels)
    positive = labels[known] == 1
    positives, negatives = positive.sum(), (~positive).sum()
    if not positives or not negatives:
        return float("nan")
    return float((rankdata(scores[known])[positive].sum() - positives * (positives + 1) / 2) / (positives * negatives))


class AUROCMetric(ScoreMetric):
    """Unlike MONAI's ROCAUCMetric, it takes NaN for an unknown label, and leaves a one-class label out of the mean."""

    def by_label(self, labels: int = 0) -> list[float]:
        scores, truth = self.table(labels)
        return [auroc(*pair) for pair in zip(scores.T, truth.T, strict=True)]

    def aggregate(self) -> float:
        return mean(self.by_label())
