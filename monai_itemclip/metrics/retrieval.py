"""Retrieval between studies and the texts of their findings."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from .base import StudyMetric, mean


class RetrievalMetric(StudyMetric):
    """Called with (studies, texts) scores against one list of distinct texts, and each study's own texts' places.

    A query may have several right answers. A wrong answer that ties with a right one ranks above it.
    """

    def __init__(self, ks: Sequence[int] = (1, 5, 10)) -> None:
        super().__init__()
        self.ks = ks

    def _compute_tensor(self, y_pred: Tensor, y: Iterable[Sequence[int]]) -> list[Any]:  # type: ignore[override]
        return list(zip(y_pred.detach().float().cpu().numpy(), map(list, y), strict=True))

    def study_to_text(self) -> dict[str, float]:
        """Recall is of any own finding, and complete recall of all. The rank is the best own finding's."""
        ranks = [_ranks(scores, own) for scores, own in self.get_buffer() if own]
        complete = {f"complete_recall@{k}": mean(last <= k for _, last in ranks) for k in self.ks}
        return self._figures(ranks) | complete

    def text_to_study(self) -> dict[str, float]:
        """Any study with that very text is a right answer."""
        rows = self.get_buffer()
        owners: dict[int, list[int]] = {}
        for study, (_, own) in enumerate(rows):
            for text in own:
                owners.setdefault(text, []).append(study)
        table = np.array([scores for scores, _ in rows])
        return self._figures([_ranks(table[:, text], studies) for text, studies in owners.items()])

    def aggregate(self) -> float:
        return self.study_to_text()[f"recall@{self.ks[0]}"]

    def _figures(self, ranks: Sequence[tuple[int, int]]) -> dict[str, float]:
        recalls = {f"recall@{k}": mean(first <= k for first, _ in ranks) for k in self.ks}
        return {"queries": len(ranks), **recalls, "mean_rank": mean(first for first, _ in ranks)}


def _ranks(scores: np.ndarray, right: Sequence[int]) -> tuple[int, int]:
    """Of the first and the last right answer, from 1."""
    own, wrong = scores[np.unique(right)], np.delete(scores, right)
    return 1 + int((wrong >= own.max()).sum()), len(own) + int((wrong >= own.min()).sum())
