"""MONAI's evaluator, for packed studies and prompts."""

import warnings
from collections.abc import Iterable, Sized
from typing import Any

import torch
from ignite.engine import Events
from monai.engines import IterationEvents, SupervisedEvaluator

from ..data.manifest import listing
from ..distributed import gathered
from ..networks import ItemCLIP
from ..networks.provenance import LearntScans
from ..records import Record
from ..structures import StudyBatch
from .inferer import ZeroShotInferer
from .scorer import Scorer


class StudyEvaluator(SupervisedEvaluator):
    """Scores each study against the inferer's prompts, and carries on past those that cannot be read.

    An iteration's output has:
        pred, label: (studies, labels), with NaN for an unknown label. There may be no studies.
        prompt_scores: (studies, prompts), before each label's ensemble is averaged.
        batch, records, embeddings: the last is None if there are no studies.
        unreadable: (record, reason) for each study that is missing from the batch.

    From the end of the epoch on, `state.unreadable` lists those of all ranks. Once the handlers have finished they
    raise a ValueError, or without `strict` a warning. Other arguments are `SupervisedEvaluator`'s.

    With metrics, a study that the network has learnt from is left out, and listed in `state.left_out`. Only a strict
    evaluation keeps those of the "train" split, which was asked for knowingly; they are listed in `state.learnt`.

    With no prompts or no studies it is not `active`: `run` is an error or, without `strict`, does nothing.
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
        strict: bool = True,
        **kwargs: Any,
    ) -> None:
        handlers = kwargs.pop("val_handlers", None) or []
        # Decollating would deal a batch's ragged lists out to the wrong studies.
        super().__init__(torch.device(device), val_data_loader, network, inferer=inferer, decollate=False, **kwargs)
        self.scorer, self.strict = Scorer(network, inferer, precision), strict
        self.inference = self.scorer.inference  # for a handler that asks the network more about a batch
        studies = getattr(val_data_loader, "dataset", val_data_loader)  # of all ranks, so that they agree
        self.active = bool(inferer.texts) and (not isinstance(studies, Sized) or len(studies) > 0)
        self.add_event_handler(Events.STARTED, self._start)
        self.add_event_handler(Events.EPOCH_COMPLETED, self._gather)
        for handler in handlers:
            handler.attach(self)

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        if not self.active:
            if self.strict:
                raise ValueError("there is nothing to score; give at least one prompt, and a split that has studies")
            return
        super().run(global_epoch)
        if left_out := [record.where for record in self.state.left_out]:
            heading = (
                "studies are left out, since the model was trained on their scans. Use studies that it has not met"
            )
            self._report(f"{len(left_out)} {heading}:", left_out, self.strict and not self.state.scored)
        if failures := [f"{record.where}: {reason}" for record, reason in self.state.unreadable]:
            heading = f"{len(failures)} could not be read; all the other studies were finished:"
            self._report(heading, failures, self.strict)

    @staticmethod
    def _report(heading: str, lines: list[str], fatal: bool) -> None:
        message = f"{heading}\n{listing(lines)}"
        if fatal:
            raise ValueError(message)
        warnings.warn(message, stacklevel=3)

    def skip(self, record: Record, reason: str) -> None:
        """List a study as unreadable: for a handler that cannot read one of its files, such as a mask."""
        self.state.unreadable.append((record, reason))

    def _start(self) -> None:
        self.inferer.reset()
        self.state.unreadable, self.state.left_out, self.state.learnt, self.state.scored = [], [], [], []

    def _gather(self) -> None:
        for name in ("unreadable", "left_out", "learnt", "scored"):
            setattr(self.state, name, gathered(getattr(self.state, name)))

    def _held_out(self, batch: StudyBatch) -> StudyBatch:
        scans, kept = LearntScans.of(self.network), []
        for index, (study, record) in enumerate(zip(batch.studies, batch.records, strict=True)):
            if learnt := scans.include(study.checksums):
                knowingly = self.strict and record.split == "train"
                (self.state.learnt if knowingly else self.state.left_out).append(record)
            if not learnt or knowingly:
                kept.append(batch[index : index + 1])
        return batch if len(kept) == len(batch) else StudyBatch.join([StudyBatch.empty(*batch.unreadable), *kept])

    def _iteration(self, engine: Any, batchdata: Any) -> dict:
        self.state.unreadable += batchdata.unreadable
        batchdata = self._held_out(batchdata) if self.state.key_metric_name else batchdata
        self.state.scored += {(record.manifest, record.split) for record in batchdata.records} - {*self.state.scored}
        records, names = batchdata.records, self.inferer.labels
        embeddings, scores = self.scorer(batchdata) if records else (None, torch.empty(0, len(self.inferer.texts)))
        labels = torch.tensor([[record.labels.get(name, torch.nan) for name in names] for record in records])
        self.state.output = {
            "pred": self.inferer.by_label(scores.T).T,
            "label": labels.float().view(len(records), len(names)),
            "prompt_scores": scores,
            "batch": batchdata,
            "records": records,
            "embeddings": embeddings,
            "unreadable": batchdata.unreadable,
        }
        self.fire_event(IterationEvents.FORWARD_COMPLETED)
        self.fire_event(IterationEvents.MODEL_COMPLETED)
        return self.state.output
