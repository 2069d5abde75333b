"""The base of the metric handlers, each of which reports a few related figures."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from ignite.engine import Engine
from monai.handlers import IgniteMetricHandler

from ..metrics.base import StudyMetric
from ..records import Record
from ..structures import Embeddings

NO_MAPS = "the model has no cross-attention, so it gives no maps"


class Undefined(float):
    """A NaN that says why. metrics.json shows it as null, with the reason under "undefined"."""

    reason: str


def defined(value: float, reason: str) -> float:
    if not math.isnan(value):
        return value
    undefined = Undefined(value)
    undefined.reason = reason
    return undefined


class Figures(IgniteMetricHandler):
    """Feeds its metrics from a `StudyEvaluator`. `compute` gives the figure under the handler's own name, and
    `details` the others."""

    def __init__(self, *metrics: StudyMetric) -> None:
        self.metrics = metrics
        super().__init__(metric_fn=metrics[0], save_details=False)

    def reset(self) -> None:
        for metric in self.metrics:
            metric.reset()

    def collect(self, engine: Any, output: dict[str, Any]) -> None:
        self.metric_fn(output["pred"], output["label"])

    def details(self) -> dict[str, Any]:
        return {}

    def iteration_completed(self, engine: Any) -> None:
        output = engine.state.output
        if isinstance(output, list):  # MONAI's own engines deal a batch out into one dictionary a study
            output = {key: torch.stack([study[key] for study in output]) for key in ("pred", "label")}
        self.collect(engine, output)

    def completed(self, engine: Engine, name: str) -> None:
        engine.state.metrics.update({name: self.compute(), **self.details()})


def each_study(output: dict[str, Any]) -> Iterator[tuple[int, Record, Embeddings]]:
    if (embeddings := output["embeddings"]) is not None:
        for index, tokens in enumerate(embeddings.tokens.split(list(embeddings.lengths))):
            yield index, output["records"][index], Embeddings(embeddings.studies[index, None], tokens, [len(tokens)])
