"""Training that leans on each report and each finding as far as it can be trusted."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..distributed import rank, summed
from ..engines.method import Method
from ..engines.trainer import ItemTrainer
from ..files import PathLike
from ..records import Record
from ..structures import Pairs, PairScores, StudyBatch
from .alarms import KINDS, Group, alarms, groups
from .ledger import Ledger, tallied
from .writing import check_audit, write_audit

_CHARTED = 20  # sources, and findings, in TensorBoard
_LEAST_TRUST = 0.1  # of a report, so that a true one that was doubted can recover
# Of wrong reports and of false findings. The fitted error rates run low, since a model learns wrong pairs in part.
_MARGINS, _MOST_FALSE = (0.5, 1.5), 0.45


class Confidence(Method):
    """Trains by the `ledger`, and adds each step's scores to it.

    Trusted studies are drawn more often, a doubted finding loses weight, and the loss allows for the chance that a
    statement is false. The scores are those that the loss needs anyway, and the ledger changes only between epochs.
    So it costs no pass, and micro-batches, ranks and resuming change nothing.

    Args:
        ledger: by default, one of the records of the trainer's `StepSampler`.
        warmup_epochs: those that train as usual, while the model learns what findings look like. By default a fifth
            of all, and at least 2.
        tolerance: an epoch also trains as usual if the ledger's two error rates add up to less.
        log_dir, audit_dir: for TensorBoard, and for the audit at the end. By default both lie in `output_dir`.
        manifest, archive: the file that the audit filters, and all its rows. Without them there is no audit.
    """

    ledger: Ledger

    def __init__(
        self,
        ledger: Ledger | None = None,
        warmup_epochs: int | None = None,
        tolerance: float = 0.2,
        log_dir: PathLike | None = None,
        audit_dir: PathLike | None = None,
        output_dir: PathLike | None = None,
        manifest: PathLike | None = None,
        archive: Sequence[Record] = (),
    ) -> None:
        if output_dir is not None:
            log_dir = log_dir or Path(str(output_dir), "tensorboard")
            audit_dir = audit_dir or Path(str(output_dir), "audit")
        if audit_dir and manifest and archive:
            check_audit(audit_dir, manifest)
        elif manifest or archive:
            raise ValueError("the audit needs a manifest, its rows as archive, and an audit_dir or an output_dir")
        self._ledger, self.warmup_epochs, self.tolerance, self.log_dir = ledger, warmup_epochs, tolerance, log_dir
        self.audit_dir, self.manifest, self.archive = audit_dir, manifest, archive
        self._alarms: set[tuple[str, str]] = set()

    def attach(self, trainer: ItemTrainer) -> None:
        super().attach(trainer)
        if self._ledger is not None:
            self.ledger = self._ledger
        elif trainer.sampler is not None:
            self.ledger = Ledger(trainer.sampler.records, trainer.prepare_batch.normal_text)
        else:
            raise ValueError("give Confidence a ledger, or the trainer a loader with a StepSampler")
        self.ledger.tally = self.ledger.tally.to(trainer.state.device)
        self._own_pairs = self.ledger.counts.clip(max=trainer.prepare_batch.max_findings).mean()

    def remembered(self) -> dict[str, Any]:
        return {"confidence": self.ledger}

    def acts(self, epochs_done: int) -> bool:
        """In an archive that looks clean, most of what is doubted is hard and true, and should be trained on."""
        warmup = max(2, self.trainer.state.max_epochs // 5) if self.warmup_epochs is None else self.warmup_epochs
        return epochs_done >= warmup and float(self.ledger.error_rates.sum()) >= self.tolerance

    def draw_rates(self, epochs_done: int) -> np.ndarray | None:
        return _LEAST_TRUST + self.ledger.report.numpy() ** 2 if self.acts(epochs_done) else None

    def start_step(self, batch: StudyBatch) -> StudyBatch:
        ledger, pairs = self.ledger, batch.pairs
        for record in batch.records:
            if len(ledger.texts(record)) != len(ledger.rows(record.study)):
                raise ValueError(
                    f"{record.where}: augmentation changed the number of its findings, so their confidences cannot be "
                    "followed. With confidence on, leave DiverseSamplingd and the like out of the augmentation."
                )
        if pairs is None or pairs.origin is None:
            raise ValueError("confidence is kept for each finding; train with a sampler that draws findings")
        numbers = torch.tensor([ledger.first[study] + place for study, place in pairs.findings])
        self._numbers = numbers.to(ledger.tally.device, non_blocking=True)
        self._tally = ledger.tally.new_zeros(len(numbers), ledger.tally.shape[1])
        return replace(batch, pairs=self._trusted(pairs, numbers)) if self.acts(self.trainer.state.epoch - 1) else batch

    def _trusted(self, pairs: Pairs, numbers: Tensor) -> Pairs:
        assert pairs.origin is not None
        weights, studies = self.ledger.weights[numbers], self.ledger.study[numbers]
        rows = studies.unique_consecutive(return_inverse=True)[1]
        reports = self.ledger.report[studies[pairs.origin[:, 0]]].clamp(min=_LEAST_TRUST)
        true = reports * (1 - (self.ledger.error_rates * torch.tensor(_MARGINS)).sum().clamp(max=_MOST_FALSE))
        # A text drawn without regard to the scan is among a study's own pairs with these odds.
        odds = self._own_pairs / max(1, pairs.batch_size - 1)
        return replace(
            pairs,
            trust=torch.where(_from_own_report(pairs), weights[pairs.origin], 1),
            report_trust=reports,
            caption_trust=rows.bincount(weights) / rows.bincount(),
            mixture=torch.stack([true, (1 - true) * odds], 1).log(),
        )

    def see(self, scores: PairScores, texts: Tensor) -> None:
        pairs = scores.pairs
        assert pairs.origin is not None
        cosines = scores.overall.gather(1, pairs.text) if scores.local is None else scores.local
        own = pairs.sign == 1
        own_texts = pairs.text.where(own, -1)[:, None, : pairs.max_findings]
        other = (pairs.sign == -1) & ~_from_own_report(pairs) & (pairs.text[..., None] != own_texts).all(2)
        vectors = F.normalize(texts, dim=1)[pairs.text]
        likeness = (vectors @ vectors[:, : pairs.max_findings].mT).masked_fill(own_texts < 0, -1).amax(2)
        added = tallied(scores.logits(cosines).sigmoid(), own, other, likeness)
        self._tally.index_add_(0, pairs.origin.flatten(), added.flatten(0, 1))

    def end_step(self) -> None:
        self.ledger.tally.index_add_(0, self._numbers, summed(self._tally))

    def end_epoch(self) -> None:
        epoch, epochs = self.trainer.state.epoch, self.trainer.state.max_epochs
        if epoch == 1 < epochs:
            self.ledger.tally.zero_()  # the model changes too much in its first epoch for two scores to be compared
        self.ledger.end_pass()
        if rank() == 0:
            found = groups(self.ledger)
            if self.log_dir is not None:
                self._chart(found, epoch)
            # Before half time, a model still doubts many findings that it goes on to learn.
            for group in alarms(found) if 2 * epoch >= epochs else ():
                if (group.kind, group.name) not in self._alarms:
                    self._alarms.add((group.kind, group.name))
                    warnings.warn(f"epoch {epoch}: {group.alarm}", stacklevel=2)

    def end_run(self) -> None:
        if self.audit_dir and self.manifest:
            batches: Any = self.trainer.data_loader
            write_audit(self.audit_dir, self.ledger, batches.dataset.loader, self.archive, self.manifest)

    def _chart(self, found: list[Group], epoch: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        with SummaryWriter(str(self.log_dir), filename_suffix=".confidence") as writer:
            if self.ledger.seen.any():
                writer.add_histogram("confidence", self.ledger.confidence[self.ledger.seen], epoch)
            for kind in KINDS:
                largest = sorted((group for group in found if group.kind == kind), key=lambda group: -group.count)
                for group in largest[:_CHARTED]:
                    writer.add_scalar(f"doubted_{kind}/{group.name}", group.doubted, epoch)
                    writer.add_scalar(f"confidence_{kind}/{group.name}", group.mean, epoch)


def _from_own_report(pairs: Pairs) -> Tensor:
    """A study's own findings and their opposite sides. Its findings are numbered in a row, and come first."""
    assert pairs.origin is not None
    places = pairs.origin - pairs.origin[:, :1]
    return (places >= 0) & (places < (pairs.sign == 1).sum(1, keepdim=True))
