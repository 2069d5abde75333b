"""Area under the ROC curve, where some labels are unknown."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from monai.metrics import CumulativeIterationMetric
from scipy.stats import rankdata
from torch import Tensor


def auroc(scores: np.ndarray, labels: np.ndarray) -> float:
    """A tie counts as half, and a NaN label is unknown. NaN unless both classes occur."""
    known = ~np.isnan(labels)
    positive = labels[known] == 1
    positives, negatives = positive.sum(), (~positive).sum()
    if not positives or not negatives:
        return float("nan")
    return float((rankdata(scores[known])[positive].sum() - positives * (positives + 1) / 2) / (positives * negatives))


class AUROCMetric(CumulativeIterationMetric):
    """AUROC of (studies, labels) scores. Unlike MONAI's ROCAUCMetric, it takes NaN for an unknown label,
    and leaves a label with one class out of the mean."""

    def _compute_tensor(self, y_pred: Tensor, y: Tensor | None = None, **kwargs: Any) -> Any:
        if y is None or y.shape != y_pred.shape:
            raise ValueError(f"expected a label for each of the {tuple(y_pred.shape)} scores, with NaN where unknown")
        return y_pred, y

    def by_label(self) -> Tensor:
        scores, labels = (values.cpu().double().numpy() for values in self.get_buffer())
        return torch.tensor([auroc(*pair) for pair in zip(scores.T, labels.T, strict=True)], dtype=torch.float64)

    def aggregate(self) -> Tensor:
        return self.by_label().nanmean()
