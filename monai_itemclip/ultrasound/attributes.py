"""Zero-shot accuracy and recall for each attribute type of a taxonomy, as a handler."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from ..engines.inferer import ZeroShotInferer
from ..engines.scorer import Scorer
from ..handlers.figures import Figures, defined
from ..metrics.base import mean
from ..records import Record
from .captions import with_attributes
from .metric import AttributeMetric
from .taxonomy import Taxonomy


class Attributes(Figures):
    """Scores each label's prompt, and compares with the manifest's attributes of `records`, those of all ranks."""

    def __init__(self, records: Sequence[Record], taxonomy: Taxonomy) -> None:
        self.truth = {record.study: record.attributes for record in with_attributes(records, taxonomy)}
        self.by_type = {kind: AttributeMetric() for kind in taxonomy.types}
        given = {kind for attributes in self.truth.values() for kind in attributes}
        self.prompts = {kind: taxonomy.prompts(kind) for kind in taxonomy.types if kind in given}
        self.inferer = ZeroShotInferer({kind: list(own.values()) for kind, own in self.prompts.items()})
        super().__init__(*self.by_type.values())

    def reset(self) -> None:
        super().reset()
        self.inferer.reset()

    def collect(self, engine: Any, output: dict[str, Any]) -> None:
        if not output["records"] or not self.prompts:
            return
        scores = Scorer(engine.network, self.inferer, engine.scorer.precision).scores(output["embeddings"])
        parts = scores.split([len(labels) for labels in self.prompts.values()], 1)
        for (kind, labels), part in zip(self.prompts.items(), parts, strict=True):
            own = [self.truth[record.study].get(kind, ()) for record in output["records"]]
            self.by_type[kind](part, torch.tensor([[label in has for label in labels] for has in own]))

    def compute(self) -> Any:
        if not self.prompts:
            return defined(math.nan, "no study has attributes")
        figures = {kind: self._figures(kind) for kind in self.by_type}
        means = {f"mean_{name}": mean(each[name] for each in figures.values()) for name in ("accuracy", "recall")}
        return {**means, "types": figures}

    def _figures(self, kind: str) -> dict[str, float]:
        metric, reason = self.by_type[kind], f"no study has a label of {kind}"
        accuracy, recall = (metric.aggregate(), metric.recall()) if len(metric) else (math.nan, math.nan)
        studies = int((metric.table()[1] == 1).any(1).sum())
        return {"studies": studies, "accuracy": defined(accuracy, reason), "recall": defined(recall, reason)}
