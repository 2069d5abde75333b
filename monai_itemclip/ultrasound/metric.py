"""Accuracy and recall among the labels of one attribute type, of which a study may have several."""

import numpy as np

from ..metrics.base import ScoreMetric, mean


class AttributeMetric(ScoreMetric):
    """Called with (studies, labels) scores, and 1 for each label that a study has. Studies with none are left out.

    A wrong label that ties with a right one ranks above it.
    """

    def ranked(self) -> tuple[np.ndarray, np.ndarray]:
        """Which labels each study has, and each label's rank among the study's scores, from 0."""
        scores, labels = self.table()
        known = (labels == 1).any(1)
        own = labels[known] == 1
        return own, np.lexsort((own, -scores[known])).argsort(1)

    def aggregate(self) -> float:
        """Accuracy: the share of studies whose best-scoring label is one of their own."""
        own, ranks = self.ranked()
        return mean((own & (ranks == 0)).any(1))

    def recall(self) -> float:
        """The mean over the labels that occur. A study with n labels recalls those among its n best-scoring."""
        own, ranks = self.ranked()
        recalled = ranks < own.sum(1, keepdims=True)
        return mean(mean(hits[has]) for hits, has in zip(recalled.T, own.T, strict=True))
