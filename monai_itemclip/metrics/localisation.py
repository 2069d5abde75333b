"""Whether an attention map lies on the finding: overlap with its mask, and where its peak points."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from .base import StudyMetric, mean

# Shares of a map's peak. Attention is often sharp, so the low end is finer.
MAP_THRESHOLDS = (0.01, 0.02, *(step / 20 for step in range(1, 20)))


class MapIoUMetric(StudyMetric):
    """Called with one finding's map and mask on one grid. The map is cut at each of `thresholds` times its peak."""

    def __init__(self, thresholds: Sequence[float] = MAP_THRESHOLDS) -> None:
        super().__init__()
        self.thresholds = list(thresholds)

    def _compute_tensor(self, y_pred: Any, y: Any) -> list[np.ndarray]:  # type: ignore[override]
        values, mask = np.asarray(y_pred), np.asarray(y, bool)
        if not (size := np.count_nonzero(mask)):
            return []
        inside, peak = values[mask], values.max()
        ious = np.zeros(len(self.thresholds))
        for index, share in enumerate(self.thresholds if peak > 0 else ()):
            both = np.count_nonzero(inside >= share * peak)
            ious[index] = both / (size + np.count_nonzero(values >= share * peak) - both)
        return [ious]

    def by_threshold(self) -> list[float]:
        return [mean(ious[index] for ious in self.get_buffer()) for index in range(len(self.thresholds))]

    def best_threshold(self) -> float | None:
        """For a validation split only. None if no map overlapped its mask."""
        means = self.by_threshold()
        return self.thresholds[int(np.argmax(means))] if means and max(means) > 0 else None

    def aggregate(self) -> float:
        """The mean over findings, at the one threshold that was given."""
        if len(self.thresholds) > 1:
            raise ValueError("mIoU needs one threshold: choose it on validation with best_threshold, and give that")
        return self.by_threshold()[0] if self.thresholds else math.nan


class PointingMetric(StudyMetric):
    """Called for one finding with three (tokens,) flags: the map's peak, the patches that touch its mask, and those
    that touch the study's other masks, or None if it has no others. Patches that tie for the peak share the point."""

    def _compute_tensor(self, peak: Tensor, own: Tensor, others: Tensor | None = None) -> list[Any]:  # type: ignore[override]
        astray = math.nan if others is None else mean((others & ~own)[peak].tolist())
        return [(mean(own[peak].tolist()), astray)]

    def aggregate(self) -> float:
        return mean(hit for hit, _ in self.get_buffer())

    def among_others(self) -> tuple[float, float, int]:
        """Of findings beside another: the share that point at their own mask, at another's only, and their number."""
        rows = [row for row in self.get_buffer() if not math.isnan(row[1])]
        return mean(hit for hit, _ in rows), mean(astray for _, astray in rows), len(rows)
