"""What the metrics share: a list of small results, one a study, that is combined over ranks at the end."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from monai.metrics import CumulativeIterationMetric
from torch import Tensor

from ..distributed import gathered


class StudyMetric(CumulativeIterationMetric):
    """MONAI's buffers need rows of one shape and some on every rank. These rows may be anything, or none.

    `aggregate` gives the headline figure, NaN if it is undefined. On several ranks, all must call it.
    """

    def reset(self) -> None:
        self._rows: list[Any] = []
        self._everyone: list[Any] | None = None

    def __call__(self, *inputs: Any, **kwargs: Any) -> list[Any]:  # type: ignore[override]
        rows = self._compute_tensor(*inputs, **kwargs)
        self.extend(rows)
        return rows

    def _compute_tensor(self, *inputs: Any, **kwargs: Any) -> list[Any]:  # type: ignore[override]
        raise NotImplementedError

    def extend(self, rows: Iterable[Any]) -> None:  # type: ignore[override]
        self._rows.extend(rows)
        self._everyone = None

    def get_buffer(self) -> list[Any]:
        if self._everyone is None:
            self._everyone = gathered(self._rows)
        return self._everyone

    def __len__(self) -> int:
        return len(self.get_buffer())


class ScoreMetric(StudyMetric):
    """Called with (studies, labels) scores and labels, the latter 1, 0, or NaN for unknown."""

    def _compute_tensor(self, y_pred: Tensor, y: Tensor) -> list[Any]:  # type: ignore[override]
        if y.ndim != 2 or y.shape != y_pred.shape:
            raise ValueError(f"expected a label for each of the {tuple(y_pred.shape)} scores, with NaN where unknown")
        if not y_pred.isfinite().all():
            raise ValueError("expected finite scores, found NaN or infinity")
        return list(np.stack([values.detach().cpu().double().numpy() for values in (y_pred, y)], 1))

    def table(self, labels: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """All the scores and all the labels; `labels` is their width if there are no studies."""
        rows = np.stack(self.get_buffer()) if len(self) else np.empty((0, 2, labels))
        return rows[:, 0], rows[:, 1]


def mean(values: Iterable[float]) -> float:
    """Of the values that are defined; NaN if none is."""
    defined = [float(value) for value in values if not math.isnan(value)]
    return math.fsum(defined) / len(defined) if defined else math.nan
