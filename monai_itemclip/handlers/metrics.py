"""The metrics of labels as handlers, for an evaluator's `key_val_metric` and `additional_metrics`."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from ..distributed import gathered, rank
from ..metrics import AUROCMetric, BalancedAccuracyMetric, Calibration, ExclusiveMetric, auroc_intervals
from .figures import Figures, defined

_ONE_CLASS = "it needs studies with the label and studies without"
_UNFITTED = (
    "the model has no threshold for these prompts; `monai-itemclip calibrate` fits one where the validation split "
    "has both classes and scores above chance"
)


class MeanAUROC(Figures):
    """The mean over the labels that have both classes.

    Given their names it also reports "auroc" by label, and with `resamples` their 95% intervals by patient.
    """

    metric_fn: AUROCMetric

    def __init__(self, labels: Sequence[str] = (), resamples: int = 0, seed: int = 0) -> None:
        super().__init__(AUROCMetric())
        self.labels, self.resamples, self.seed = list(labels), resamples, seed

    def reset(self) -> None:
        super().reset()
        self.patients: list[str] = []

    def collect(self, engine: Any, output: dict[str, Any]) -> None:
        super().collect(engine, output)
        if "records" in output:
            self.patients += [f"patient {r.patient}" if r.patient else f"study {r.study}" for r in output["records"]]
        else:  # another engine names no patients, so each row is one
            self.patients += [f"row {rank()} {len(self.patients) + row}" for row in range(len(output["pred"]))]

    def compute(self) -> float:
        return defined(self.metric_fn.aggregate(), "no label has both classes")

    def details(self) -> dict[str, Any]:
        if not self.labels:
            return {}
        values = [defined(value, _ONE_CLASS) for value in self.metric_fn.by_label(len(self.labels))]
        figures: dict[str, Any] = {"auroc": dict(zip(self.labels, values, strict=True))}
        if self.resamples:
            scores, labels = self.metric_fn.table(len(self.labels))
            *intervals, figures["mean_auroc_interval"] = (
                defined(low, "it needs two patients in each class") if math.isnan(low) else [low, high]
                for low, high in auroc_intervals(
                    scores, labels, gathered(self.patients), self.resamples, self.seed
                ).tolist()
            )
            figures["auroc_interval"] = dict(zip(self.labels, intervals, strict=True))
        return figures


class BalancedAccuracy(Figures):
    """The mean, and "balanced_accuracy" by label, at the thresholds in a model's `notes`."""

    metric_fn: BalancedAccuracyMetric

    def __init__(self, prompts: Mapping[str, Sequence[str]], notes: Mapping[str, Any]) -> None:
        self.calibration = Calibration.from_notes(notes)
        fits = map(self.calibration.lookup, prompts.values())
        super().__init__(BalancedAccuracyMetric([None if fit is None else fit.threshold for fit in fits]))
        self.labels = list(prompts)

    def compute(self) -> float:
        """Undefined unless every label with both classes has a threshold. Those without tend to be the worst."""
        _, labels = self.metric_fn.table(len(self.labels))
        testable = (labels == 1).any(0) & (labels == 0).any(0)
        rows = zip(self.labels, self.metric_fn.thresholds, testable, strict=True)
        if unfitted := [label for label, threshold, both in rows if both and threshold is None]:
            return defined(math.nan, f"{', '.join(unfitted)}: {_UNFITTED}")
        return defined(self.metric_fn.aggregate(), "no label has both classes")

    def details(self) -> dict[str, Any]:
        rows = zip(self.labels, self.metric_fn.by_label(), self.metric_fn.thresholds, strict=True)
        values = {label: defined(value, _UNFITTED if cut is None else _ONE_CLASS) for label, value, cut in rows}
        return {"balanced_accuracy": values, "calibration": self.calibration.hash()}


class ExclusiveClasses(Figures):
    """Balanced accuracy, top-k and mean rank for {task: [label, ...]}, or for one list of labels."""

    def __init__(
        self,
        labels: Sequence[str],
        tasks: Mapping[str, Sequence[str]] | Sequence[str],
        ks: Sequence[int] = (1, 2, 3, 5),
    ) -> None:
        tasks = tasks if isinstance(tasks, Mapping) else {"classes": tasks}
        for task, classes in tasks.items():
            if not 1 < len(classes) == len(set(classes) & set(labels)):
                raise ValueError(
                    f"expected exclusive {task!r} to list two or more of {list(labels)}, found {classes!r}"
                )
        self.tasks = {task: ([*map(list(labels).index, classes)], ExclusiveMetric()) for task, classes in tasks.items()}
        super().__init__(*(metric for _, metric in self.tasks.values()))
        self.ks = ks

    def collect(self, engine: Any, output: dict[str, Any]) -> None:
        for columns, metric in self.tasks.values():
            metric(output["pred"][:, columns], output["label"][:, columns])

    def compute(self) -> dict[str, Any]:
        results = {}
        for task, (columns, metric) in self.tasks.items():
            if several := int(((metric.table()[1] == 1).sum(1) > 1).sum()):
                warnings.warn(f"{several} studies have several classes of {task!r} and are left out", stacklevel=2)
            figures = {f"top_{k}": metric.top(k) for k in self.ks if k < len(columns)}
            figures["mean_rank"] = metric.mean_rank()
            results[task] = {
                "studies": len(metric.ranks()[0]),
                "balanced_accuracy": defined(metric.aggregate(), "it needs studies of two of the classes"),
                **{name: defined(value, "no study has one of the classes") for name, value in figures.items()},
            }
        return results
