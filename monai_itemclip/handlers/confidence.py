"""Training that weights each finding by how far it can be trusted."""

from __future__ import annotations

import warnings
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from ignite.engine import Events
from monai.engines import IterationEvents
from torch import Tensor, nn

from ..data.ledger import Ledger, tallied
from ..distributed import rank, summed
from ..files import PathLike
from ..metrics.confidence import Group, alarms, groups
from ..structures import Pairs, PairScores, StudyBatch

_CHARTED = 20  # sources, and findings, in TensorBoard


class Confidence:
    """Gives each step's pairs their weights from the `ledger`, and adds their scores to it.

    The scores are those that the loss needs anyway, and the weights change only between epochs. So it costs no pass,
    and micro-batches, ranks and resuming change nothing. Attach it before the Checkpointer.

    Args:
        warmup_epochs: those that train on every pair in full, while the model learns what findings look like.
        log_dir: for TensorBoard.
    """

    def __init__(self, ledger: Ledger, warmup_epochs: int = 2, log_dir: PathLike | None = None) -> None:
        self.ledger, self.warmup_epochs, self.log_dir = ledger, warmup_epochs, log_dir
        self._alarms: set[tuple[str, str]] = set()

    def attach(self, trainer: Any) -> None:
        self.state, self.sampler = trainer.state, trainer.prepare_batch
        self.ledger.to(trainer.state.device)
        self._counts = dict(zip(self.ledger.first, self.ledger.counts.tolist(), strict=True))
        trainer.prepare_batch, trainer.remembered["confidence"] = self.prepare, self.ledger
        trainer.network.register_forward_hook(self.note)
        trainer.add_event_handler(IterationEvents.LOSS_COMPLETED, self.end_step)
        trainer.add_event_handler(Events.EPOCH_COMPLETED, self.end_epoch)

    def prepare(self, batchdata: StudyBatch, device: Any = None, non_blocking: bool = False) -> tuple[StudyBatch, None]:
        for record in batchdata.records:
            if len(self.ledger.texts(record)) != self._counts[record.study]:
                raise ValueError(
                    f"{record.where}: augmentation changed the number of its findings, so their confidences cannot be "
                    "followed. With confidence on, leave DiverseSamplingd and the like out of the augmentation."
                )
        batch, _ = self.sampler(batchdata, device, non_blocking)
        pairs = batch.pairs
        if pairs.origin is None:
            raise ValueError("confidence is kept for each finding; train with a sampler that draws findings")
        numbers = torch.tensor([self.ledger.first[study] + place for study, place in pairs.findings])
        studies = self.ledger.study[numbers].unique_consecutive(return_inverse=True)[1]
        self._numbers = numbers.to(device, non_blocking=True)
        self._tally = self.ledger.tally.new_zeros(len(numbers), self.ledger.tally.shape[1])
        if self.state.epoch <= self.warmup_epochs:
            return batch, None
        finding, report = self.ledger.weights[self._numbers].unbind(1)
        members = (studies == torch.arange(pairs.batch_size)[:, None]).to(finding, non_blocking=True)
        # A wrong report is as wrong about what it leaves out, so its study's negatives lose weight too.
        reports = report[pairs.origin[:, 0]]
        trust = torch.where(_from_own_report(pairs), finding[pairs.origin], reports[:, None])
        captions = members @ finding / members.sum(1)
        return replace(batch, pairs=replace(pairs, trust=trust, report_trust=reports, caption_trust=captions)), None

    @torch.no_grad()
    def note(self, network: nn.Module, inputs: Any, scores: PairScores) -> None:
        """A forward hook. The trainer gives the network the batch and then the texts' vectors."""
        pairs = scores.pairs
        assert pairs.origin is not None
        cosines = scores.overall.gather(1, pairs.text) if scores.local is None else scores.local
        own = pairs.sign == 1
        own_texts = pairs.text.where(own, -1)[:, None, : pairs.max_findings]
        other = (pairs.sign == -1) & ~_from_own_report(pairs) & (pairs.text[..., None] != own_texts).all(2)
        vectors = F.normalize(inputs[1], dim=1)[pairs.text]
        with torch.autocast(vectors.device.type, enabled=False):
            likeness = (vectors @ vectors[:, : pairs.max_findings].mT).masked_fill(own_texts < 0, -1).amax(2)
        added = tallied((scores.scale * cosines + scores.bias).sigmoid(), own, other, likeness)
        self._tally.index_add_(0, pairs.origin.flatten(), added.flatten(0, 1))

    def end_step(self) -> None:
        self.ledger.tally.index_add_(0, self._numbers, summed(self._tally))

    def end_epoch(self, trainer: Any) -> None:
        if trainer.state.epoch == 1 < trainer.state.max_epochs:
            self.ledger.tally.zero_()  # the model changes too much in its first epoch for two scores to be compared
        self.ledger.end_pass()
        if rank() == 0:
            found = groups(self.ledger)
            if self.log_dir is not None:
                self._chart(found, trainer.state.epoch)
            # Before half time, a model still doubts many findings that it goes on to learn.
            for group in alarms(found) if 2 * trainer.state.epoch >= trainer.state.max_epochs else ():
                if (group.kind, group.name) not in self._alarms:
                    self._alarms.add((group.kind, group.name))
                    warnings.warn(f"epoch {trainer.state.epoch}: {group.alarm}", stacklevel=2)

    def _chart(self, found: list[Group], epoch: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        with SummaryWriter(str(self.log_dir), filename_suffix=".confidence") as writer:
            if self.ledger.seen.any():
                writer.add_histogram("confidence", self.ledger.confidence[self.ledger.seen], epoch)
            for kind in ("overall", "source", "finding"):
                largest = sorted((group for group in found if group.kind == kind), key=lambda group: -group.count)
                for group in largest[:_CHARTED]:
                    writer.add_scalar(f"doubted_{kind}/{group.name}", group.doubted, epoch)
                    writer.add_scalar(f"confidence_{kind}/{group.name}", group.mean, epoch)


def _from_own_report(pairs: Pairs) -> Tensor:
    """A study's own findings and their opposite sides. Its findings are numbered in a row, and come first."""
    assert pairs.origin is not None
    places = pairs.origin - pairs.origin[:, :1]
    return (places >= 0) & (places < (pairs.sign == 1).sum(1, keepdim=True))
