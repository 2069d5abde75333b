"""How well a study's own findings are represented: all of them, and each in its own place."""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor

from .base import StudyMetric, mean


class MLLMetric(StudyMetric):
    """Completeness. Called with each study's scores for its own findings; the mean of the lowest."""

    def _compute_tensor(self, y_pred: Iterable[Tensor]) -> list[float]:  # type: ignore[override]
        return [scores.min().item() for scores in y_pred if len(scores)]

    def aggregate(self) -> float:
        return mean(self.get_buffer())


class MAMSMetric(StudyMetric):
    """Independence, lower being better. Called with each study's (findings, tokens) attention maps.

    The cosine between two findings' maps, averaged over pairs and then over the studies that have a pair.
    """

    def _compute_tensor(self, y_pred: Iterable[Tensor]) -> list[float]:  # type: ignore[override]
        # A finding that attends to nothing has a map of tiny values, which still has a direction.
        units = [F.normalize(maps.double(), dim=1, eps=1e-300) for maps in y_pred if len(maps) > 1]
        return [(unit @ unit.T)[*torch.triu_indices(len(unit), len(unit), 1)].mean().item() for unit in units]

    def aggregate(self) -> float:
        return mean(self.get_buffer())
