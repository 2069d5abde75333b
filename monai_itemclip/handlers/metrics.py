"""The metrics as handlers, for an evaluator's `key_val_metric` and `additional_metrics`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ignite.engine import Engine
from monai.handlers import IgniteMetricHandler, from_engine

from ..metrics import AUROCMetric

_PRED_AND_LABEL = from_engine(["pred", "label"])


class MeanAUROC(IgniteMetricHandler):
    """The mean over the labels that have both classes. Given their names, it also reports "auroc" by label."""

    metric_fn: AUROCMetric

    def __init__(self, labels: Sequence[str] = (), output_transform: Callable = _PRED_AND_LABEL) -> None:
        super().__init__(metric_fn=AUROCMetric(), output_transform=output_transform, save_details=False)
        self.labels = list(labels)

    def completed(self, engine: Engine, name: str) -> None:
        super().completed(engine, name)
        if self.labels:
            values = [None if math.isnan(value) else value for value in self.metric_fn.by_label(len(self.labels))]
            engine.state.metrics["auroc"] = dict(zip(self.labels, values, strict=True))
