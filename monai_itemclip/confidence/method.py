"""Training that leans on each report and each finding as far as it can be trusted."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from ignite.engine import Events
from monai.engines import IterationEvents
from torch import Tensor, nn

from ..distributed import rank, summed
from ..files import PathLike
from ..structures import Pairs, PairScores, StudyBatch
from .alarms import Group, alarms, groups
from .ledger import Ledger, tallied

_CHARTED = 20  # sources, and findings, in TensorBoard
_LEAST_TRUST = 0.1  # of a report, so that a true one that was doubted can recover
# Of wrong reports and of false findings. The fitted shares run low, since a model learns wrong pairs in part.
_MARGINS, _MOST_FALSE = (0.5, 1.5), 0.45


class Confidence:
    """Trains by the `ledger`, and adds each step's scores to it.

    Trusted studies are drawn more often, a doubted finding loses weight, and the loss allows for the chance that a
    statement is false. The scores are those that the loss needs anyway, and the ledger changes only between epochs.
    So it costs no pass, and micro-batches, ranks and resuming change nothing. Attach it before the Checkpointer.

    Args:
        warmup_epochs: those that train as usual, while the model learns what findings look like.
        tolerance: an epoch also trains as usual if the fitted shares of wrong reports and findings add up to less.
        log_dir: for TensorBoard.
    """

    def __init__(
        self, ledger: Ledger, warmup_epochs: int = 2, tolerance: float = 0.2, log_dir: PathLike | None = None
    ) -> None:
        self.ledger, self.warmup_epochs, self.tolerance, self.log_dir = ledger, warmup_epochs, tolerance, log_dir
        self._alarms: set[tuple[str, str]] = set()

    def attach(self, trainer: Any) -> None:
        self.state, self.pair_sampler = trainer.state, trainer.prepare_batch
        self.ledger.to(trainer.state.device)
        self._own_pairs = self.ledger.counts.clip(max=self.pair_sampler.max_findings).mean()
        trainer.prepare_batch, trainer.remembered["confidence"] = self.prepare, self.ledger
        if trainer.sampler is not None:
            trainer.sampler.shares = self.shares
        trainer.network.register_forward_hook(self.note)
        trainer.add_event_handler(IterationEvents.LOSS_COMPLETED, self.end_step)
        trainer.add_event_handler(Events.EPOCH_COMPLETED, self.end_epoch)

    def acts(self, epochs_done: int) -> bool:
        """In an archive that looks clean, most of what is doubted is hard and true, and should be trained on."""
        return epochs_done >= self.warmup_epochs and float(self.ledger.shares.sum()) >= self.tolerance

    def shares(self, epochs_done: int) -> np.ndarray | None:
        """How often each study is drawn, in proportion."""
        return _LEAST_TRUST + self.ledger.report.numpy() ** 2 if self.acts(epochs_done) else None

    def prepare(self, batchdata: StudyBatch, device: Any = None, non_blocking: bool = False) -> tuple[StudyBatch, None]:
        ledger = self.ledger
        for record in batchdata.records:
            if len(ledger.texts(record)) != ledger.counts[ledger.study[ledger.first[record.study]]]:
                raise ValueError(
                    f"{record.where}: augmentation changed the number of its findings, so their confidences cannot be "
                    "followed. With confidence on, leave DiverseSamplingd and the like out of the augmentation."
                )
        batch, _ = self.pair_sampler(batchdata, "cpu")
        if batch.pairs.origin is None:
            raise ValueError("confidence is kept for each finding; train with a sampler that draws findings")
        numbers = torch.tensor([ledger.first[study] + place for study, place in batch.pairs.findings])
        self._numbers = numbers.to(device, non_blocking=True)
        self._tally = ledger.tally.new_zeros(len(numbers), ledger.tally.shape[1])
        if self.acts(self.state.epoch - 1):
            batch = replace(batch, pairs=self._trusted(batch.pairs, numbers))
        return batch.to(device, non_blocking), None

    def _trusted(self, pairs: Pairs, numbers: Tensor) -> Pairs:
        assert pairs.origin is not None
        weights, studies = self.ledger.weights[numbers], self.ledger.study[numbers]
        rows = studies.unique_consecutive(return_inverse=True)[1]
        reports = self.ledger.report[studies[pairs.origin[:, 0]]].clamp(min=_LEAST_TRUST)
        true = reports * (1 - (self.ledger.shares * torch.tensor(_MARGINS)).sum().clamp(max=_MOST_FALSE))
        # A text drawn without regard to the scan is among a study's own pairs with these odds.
        odds = self._own_pairs / max(1, pairs.batch_size - 1)
        return replace(
            pairs,
            trust=torch.where(_from_own_report(pairs), weights[pairs.origin], 1),
            report_trust=reports,
            caption_trust=rows.bincount(weights) / rows.bincount(),
            mixture=torch.stack([true, (1 - true) * odds], 1).log(),
        )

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
        if trainer.sampler is not None:
            trainer.sampler.start = trainer.state.iteration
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
