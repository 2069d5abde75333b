"""Area under the ROC curve, where some labels are unknown."""

from collections.abc import Sequence

import numpy as np

from .base import ScoreMetric, mean

_WEIGHTS_A_CALL = 1 << 18  # resamples x studies: enough to hide numpy's overhead, and still in the processor's cache


def auroc(scores: np.ndarray, labels: np.ndarray) -> float:
    """A tie counts as half, and a NaN label is unknown. NaN unless both classes occur."""
    return float(weighted_auroc(scores, labels, np.ones((len(scores), 1), int))[0])


class AUROCMetric(ScoreMetric):
    """Unlike MONAI's ROCAUCMetric, it takes NaN for an unknown label, and leaves a one-class label out of the mean."""

    def by_label(self, labels: int = 0) -> list[float]:
        scores, truth = self.table(labels)
        return [auroc(*pair) for pair in zip(scores.T, truth.T, strict=True)]

    def aggregate(self) -> float:
        return mean(self.by_label())


def roc_curve(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """(points, 2) false and true positive rates, from (0, 0) to (1, 1). Both classes must occur."""
    values, place = np.unique(-scores, return_inverse=True)
    counts = np.stack([np.bincount(place[labels == truth], minlength=len(values)).cumsum() for truth in (0, 1)], 1)
    return np.concatenate([np.zeros((1, 2)), counts / counts[-1]])


def weighted_auroc(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """An AUROC for each column of (studies, resamples) counts; NaN for one that lacks a class, or for a NaN score."""
    positives, negatives = np.flatnonzero(labels == 1), np.flatnonzero(labels == 0)
    negatives = negatives[scores[negatives].argsort()]
    below = np.zeros((1 + len(negatives), weights.shape[1]), weights.dtype)
    weights[negatives].cumsum(0, out=below[1:])
    first, last = (scores[negatives].searchsorted(scores[positives], side) for side in ("left", "right"))
    own = weights[positives]
    beaten, pairs = (own * (below[first] + below[last])).sum(0), 2 * own.sum(0) * below[-1]
    defined = (pairs > 0) & ~np.isnan(scores[~np.isnan(labels)]).any()
    return np.divide(beaten, pairs, np.full(len(pairs), np.nan), where=defined)


def auroc_intervals(
    scores: np.ndarray, labels: np.ndarray, patients: Sequence[str], resamples: int = 1000, seed: int = 0
) -> np.ndarray:
    """(labels + 1, 2): 95% percentile intervals from resampling whole patients; the last is of the mean AUROC.

    A label needs two patients in each class: with one, no resample can show how much that class varies.
    """
    names, patient = np.unique(np.array(patients, str), return_inverse=True)  # sorted, so that order has no effect
    enough = [all(len(np.unique(patient[truth == value])) > 1 for value in (0, 1)) for truth in labels.T]
    intervals = np.full((len(enough) + 1, 2), np.nan)
    if not any(enough):
        return intervals
    random, rows, most = np.random.default_rng(seed), [], max(25, _WEIGHTS_A_CALL // len(patient))
    for start in range(0, resamples, most):
        draws = random.integers(len(names), size=(min(most, resamples - start), len(names)))
        weights = np.stack([np.bincount(drawn, minlength=len(names)) for drawn in draws], 1)[patient]
        rows.append(np.stack([weighted_auroc(*pair, weights) for pair in zip(scores.T, labels.T, strict=True)], 1))
    values = np.concatenate(rows)
    for index, column in enumerate([*values.T, np.array([mean(row) for row in values.tolist()])]):
        if (index == len(enough) or enough[index]) and not np.isnan(column).all():
            intervals[index] = np.nanpercentile(column, [2.5, 97.5])
    return intervals
