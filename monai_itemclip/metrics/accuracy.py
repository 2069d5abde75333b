"""Accuracy of verdicts: by a threshold for each label, or by the highest score among exclusive classes."""

import math
from collections.abc import Sequence

import numpy as np

from .base import ScoreMetric, mean


class BalancedAccuracyMetric(ScoreMetric):
    """The mean of sensitivity and specificity at each label's threshold. NaN without one, or with one class."""

    def __init__(self, thresholds: Sequence[float | None]) -> None:
        super().__init__()
        self.thresholds = list(thresholds)

    def by_label(self) -> list[float]:
        scores, labels = self.table(len(self.thresholds))
        return [
            math.nan
            if threshold is None
            else (mean(own[truth == 1] >= threshold) + mean(own[truth == 0] < threshold)) / 2
            for own, truth, threshold in zip(scores.T, labels.T, self.thresholds, strict=True)
        ]

    def aggregate(self) -> float:
        return mean(self.by_label())


class ExclusiveMetric(ScoreMetric):
    """For labels of which a study has one. Studies with none or several are left out. A tie counts against."""

    def ranks(self) -> tuple[np.ndarray, np.ndarray]:
        """Each study's class, and that class's rank among the scores, from 1."""
        scores, labels = self.table()
        single = (labels == 1).sum(1) == 1
        studies, classes = np.nonzero(labels[single] == 1)
        return classes, (scores[single] >= scores[single][studies, classes, None]).sum(1)

    def top(self, k: int) -> float:
        return mean(self.ranks()[1] <= k)

    def mean_rank(self) -> float:
        return mean(self.ranks()[1])

    def aggregate(self) -> float:
        """Balanced accuracy: the mean recall of the classes that occur, which must be at least two."""
        classes, ranks = self.ranks()
        recalls = [mean(ranks[classes == each] == 1) for each in np.unique(classes)]
        return mean(recalls) if len(recalls) > 1 else math.nan
