"""Labels in place of findings, for training a `Classifier`. Image-text training never sees them."""

import dataclasses
import warnings
from collections.abc import Collection, Sequence
from typing import Any

import torch

from ..distributed import gathered
from ..records import Record
from ..structures import Pairs, StudyBatch
from .pairs import PairSampler


def labelled(records: Sequence[Record], labels: Collection[str]) -> list[Record]:
    """The records for which one of `labels` is known."""
    chosen = [record for record in records if not record.labels.keys().isdisjoint(labels)]
    if not chosen:
        raise ValueError(f'no training study has one of the labels {list(labels)}; give the manifest "labels"')
    if len(chosen) < len(records):
        warnings.warn(f"{len(records) - len(chosen)} training studies have no label and are left out", stacklevel=2)
    for label in labels:
        if not {0, 1} <= {record.labels.get(label) for record in chosen}:
            warnings.warn(f"no two training studies differ in {label!r}, so its scores mean nothing", stacklevel=2)
    return chosen


class LabelSampler(PairSampler):
    """Each study meets the labels that are known for it. `GlobalAlignmentLoss` is then binary cross-entropy."""

    def __init__(self, labels: Sequence[str]) -> None:
        super().__init__(len(labels), 1.0, None)
        self.labels = tuple(labels)

    def __call__(
        self, batchdata: Any, device: torch.device | str | None = None, non_blocking: bool = False, **kwargs: Any
    ) -> tuple[StudyBatch, None]:
        shape = len(batchdata), len(self.labels)
        truth = torch.tensor([[record.labels.get(label, -1) for label in self.labels] for record in batchdata.records])
        truth = truth.view(shape)
        pairs = Pairs(
            texts=self.labels,
            text=torch.arange(shape[1]).repeat(shape[0], 1),
            sign=(truth == 1).long(),
            counts=(shape[1],) * shape[0],
            negatives=(truth == 0).long(),
            batch_size=sum(gathered([len(batchdata)])),
            max_findings=self.max_findings,
        )
        return dataclasses.replace(batchdata, pairs=pairs).to(device, non_blocking), None
