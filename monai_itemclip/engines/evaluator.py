"""MONAI's evaluator, for packed studies and prompts."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from ignite.engine import Events
from monai.engines import IterationEvents, SupervisedEvaluator

from ..networks import ItemCLIP, autocast
from .inferer import ZeroShotInferer


class StudyEvaluator(SupervisedEvaluator):
    """Scores each study against the inferer's prompts.

    An iteration's output has "pred" and "label", both (studies, labels) with NaN for an unknown label, and the
    batch's "records" and "embeddings". Other arguments are `SupervisedEvaluator`'s.
    """

    network: ItemCLIP
    inferer: ZeroShotInferer

    def __init__(
        self,
        device: torch.device | str,
        val_data_loader: Iterable,
        network: ItemCLIP,
        inferer: ZeroShotInferer,
        precision: str = "fp32",
        **kwargs: Any,
    ) -> None:
        # Decollating would deal a batch's ragged lists out to the wrong studies.
        super().__init__(torch.device(device), val_data_loader, network, inferer=inferer, decollate=False, **kwargs)
        self.autocast = autocast(device, precision)
        self.add_event_handler(Events.STARTED, lambda: inferer.reset())

    def _iteration(self, engine: Any, batchdata: Any) -> dict:
        for record, reason in batchdata.unreadable:
            raise ValueError(f"{record.where}: {reason}")
        with self.mode(self.network), self.autocast:
            embeddings = self.network.vision(batchdata.to(self.state.device, non_blocking=True))
            scores = self.inferer.scores(embeddings, self.network).cpu()
        records = batchdata.records
        for record, own in zip(records, scores, strict=True):
            if not own.isfinite().all():
                raise FloatingPointError(f"{record.where}: its scores are not finite; the model's weights are damaged")
        labels = torch.tensor(
            [[record.labels.get(name, torch.nan) for name in self.inferer.labels] for record in records]
        )
        self.state.output = {"pred": scores, "label": labels.float(), "records": records, "embeddings": embeddings}
        self.fire_event(IterationEvents.FORWARD_COMPLETED)
        self.fire_event(IterationEvents.MODEL_COMPLETED)
        return self.state.output
