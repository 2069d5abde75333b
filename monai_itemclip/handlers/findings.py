"""The metrics that read a study's own findings, as handlers."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..metrics import MAMSMetric, MLLMetric, RetrievalMetric
from ..records import Record
from ..structures import derived_seed
from .figures import NO_MAPS, Figures, defined, each_study

_NO_FINDINGS = "no study has findings"
_TEXTS_A_CALL = 512  # so that the working memory does not follow the number of texts


class OwnFindings(Figures):
    """MLL, and "mams"."""

    def __init__(self) -> None:
        self.mll, self.mams, self.has_maps = MLLMetric(), MAMSMetric(), True
        super().__init__(self.mll, self.mams)

    def collect(self, engine: Any, output: dict[str, Any]) -> None:
        network = engine.network
        self.has_maps = network.attention is not None
        if not (texts := [text for record in output["records"] for text in record.findings]):
            return
        with engine.inference():
            vectors = network.text(texts).split([len(record.findings) for record in output["records"]])
            for index, record, embeddings in each_study(output):
                if record.findings and self.has_maps:
                    ((scores, maps),) = network.attend(embeddings, vectors[index])
                    self.mll([scores])
                    self.mams([maps])
                elif record.findings:
                    self.mll(network.similarity(embeddings, vectors[index]))

    def compute(self) -> float:
        return defined(self.mll.aggregate(), _NO_FINDINGS)

    def details(self) -> dict[str, Any]:
        return {"mams": defined(self.mams.aggregate(), "no study has two findings" if self.has_maps else NO_MAPS)}


class Retrieval(Figures):
    """Retrieval both ways among `records`, which are those of all ranks, and their distinct findings.

    Every study meets every text, so the cost is quadratic. Past `limit` studies, that many are drawn by a hash of
    their ids, whatever their order.
    """

    metric_fn: RetrievalMetric

    def __init__(self, records: Sequence[Record], limit: int = 500, ks: Sequence[int] = (1, 5, 10)) -> None:
        super().__init__(RetrievalMetric(ks))
        if limit < 0:
            raise ValueError(f"expected retrieval_studies to be 0 or more, found {limit}")
        chosen = sorted(records, key=lambda record: derived_seed(record.study))[:limit]
        self.places: dict[str, int] = {}
        self.own = {
            record.study: [self.places.setdefault(text, len(self.places)) for text in record.findings]
            for record in chosen
        }

    def reset(self) -> None:
        super().reset()
        self._vectors: list[Tensor] = []

    def collect(self, engine: Any, output: dict[str, Any]) -> None:
        chosen = [(record, embeddings) for _, record, embeddings in each_study(output) if record.study in self.own]
        if not chosen or not self.places:
            return
        with engine.inference():
            if not self._vectors:
                texts, starts = list(self.places), range(0, len(self.places), _TEXTS_A_CALL)
                self._vectors = [engine.network.text(texts[start : start + _TEXTS_A_CALL]) for start in starts]
            for record, embeddings in chosen:
                scores = torch.cat([engine.network.similarity(embeddings, some) for some in self._vectors], 1)
                self.metric_fn(scores, [self.own[record.study]])

    def compute(self) -> Any:
        to_text, to_study = self.metric_fn.study_to_text(), self.metric_fn.text_to_study()
        if not to_text["queries"]:
            return defined(math.nan, _NO_FINDINGS)
        sizes = {"studies": len(self.metric_fn), "texts": len(self.places)}
        return {**sizes, "study_to_text": to_text, "text_to_study": to_study}
