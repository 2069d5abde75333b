"""The metrics that read a study's own findings, as handlers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from ..metrics import MAMSMetric, MLLMetric, RetrievalMetric
from ..records import Record
from ..structures import derived_seed
from .figures import NO_MAPS, Figures, defined, each_study

_NO_FINDINGS = "no study has findings"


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
        self._vectors: Tensor | None = None

    def collect(self, engine: Any, output: dict[str, Any]) -> None:
        rows = [index for index, record in enumerate(output["records"]) if record.study in self.own]
        if rows and self.places:
            with engine.inference():
                if self._vectors is None:
                    self._vectors = engine.network.text(list(self.places))
                scores = engine.network.similarity(output["embeddings"], self._vectors)
            self.metric_fn(scores[rows], [self.own[output["records"][index].study] for index in rows])

    def compute(self) -> Any:
        to_text, to_study = self.metric_fn.study_to_text(), self.metric_fn.text_to_study()
        if not to_text["queries"]:
            return defined(math.nan, _NO_FINDINGS)
        sizes = {"studies": len(self.metric_fn), "texts": len(self.places)}
        return {**sizes, "study_to_text": to_text, "text_to_study": to_study}
