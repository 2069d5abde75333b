"""MONAI's trainer, with the exact gradient of a large batch in the memory of a small one, on any number of ranks."""

import contextlib
import gc
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from ignite.engine import Events
from monai.engines import IterationEvents, SupervisedTrainer
from monai.inferers import SimpleInferer
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ..data import PairSampler, StepSampler
from ..distributed import gathered, rank, ranks, summed
from ..losses import WeightedLoss
from ..losses.term import needs_captions
from ..networks import ItemCLIP, autocast
from ..networks.itemclip import MAX_LOG_SCALE, count_words
from ..networks.provenance import LearntScans
from ..records import NORMAL_TEXT
from ..structures import PairScores, StudyBatch, derived_seed
from ..words.vocabulary import MIN_PATIENTS, words
from .method import Method

MAX_UNREADABLE_SHARE, MAX_UNREADABLE_STUDIES = 0.01, 2  # whichever is more
# Arguments of MONAI's that have no meaning in this step, and what to do instead.
_REFUSED = {
    "inferer": "the network scores whole studies against texts, so only a SimpleInferer fits",
    "amp": "set precision, which is bfloat16 by default on a GPU that has it",
    "amp_kwargs": "set precision",
    "accumulation_steps": "it would add no negatives. Raise batch_size; token_budget sets the memory",
    "compile": "set compile_layers, since batches differ in shape",
    "compile_kwargs": "set compile_layers",
    "decollate": "it would move findings to the wrong studies",
    "iteration_update": "add a Method to train_handlers, or use MONAI's SupervisedTrainer",
    "to_kwargs": "set precision",
}


class TooManyUnreadable(ValueError):
    """Raised between steps and on all ranks alike, so the state is whole and can be saved."""


class ItemTrainer(SupervisedTrainer):
    """Trains an `ItemCLIP`. An iteration's output holds "loss", each term, "gradient_norm" and "scale".

    Args:
        token_budget: the most patches that go through the network at once. It sets the memory, not the result.
        max_gradient_norm: gradients are clipped to it; None leaves them.
        precision: "bf16", "fp32", or "auto" for bfloat16 on a GPU that has it.
        check_interval: steps between checks that all losses were finite. On a GPU each check waits for the device.
        epoch_length: by default, that of the loader's `StepSampler`.
        train_handlers: any `Method` among them takes part in each step.
        kwargs: `SupervisedTrainer`'s; `prepare_batch` must be a `PairSampler`. One that cannot be honoured is refused.
    """

    network: ItemCLIP
    loss_function: WeightedLoss
    prepare_batch: PairSampler

    def __init__(
        self,
        device: torch.device | str,
        max_epochs: int,
        train_data_loader: Iterable,
        network: ItemCLIP,
        optimizer: torch.optim.Optimizer,
        loss_function: nn.Module,
        token_budget: int = 16_384,
        max_gradient_norm: float | None = 1.0,
        precision: str = "auto",
        check_interval: int = 10,
        epoch_length: int | None = None,
        train_handlers: Sequence | None = None,
        **kwargs: Any,
    ) -> None:
        _refuse_unused(kwargs)
        if any(each.requires_grad for each in set(loss_function.parameters()) - set(network.parameters())):
            raise ValueError("the loss has parameters, which are neither trained nor saved; put them in the network")
        if not isinstance(loss_function, WeightedLoss):
            loss_function = WeightedLoss({type(loss_function).__name__: loss_function})
        sampler = getattr(train_data_loader, "batch_sampler", None)
        self.sampler = sampler if isinstance(sampler, StepSampler) else None
        if self.sampler is not None:
            epoch_length = epoch_length or self.sampler.epoch_length
            if (steps := max_epochs * epoch_length) > self.sampler.steps:
                raise ValueError(f"the run has {steps} steps and its sampler {self.sampler.steps}; set epochs on both")
        kwargs.setdefault("prepare_batch", PairSampler())
        kwargs = {"decollate": False, "non_blocking": True, "optim_set_to_none": True, **kwargs}
        super().__init__(
            device, max_epochs, train_data_loader, network, optimizer, loss_function, epoch_length, **kwargs
        )
        self.token_budget, self.max_gradient_norm = token_budget, max_gradient_norm
        self.autocast = autocast(device, precision)
        self.unreadable: dict[str, str] = {}
        # Two wrappers, since the two sides go backward at different times.
        self._texts, self._studies = _synchronised(network.text), _synchronised(_StudySide(network, loss_function))
        self._unchecked: list[tuple[int, list[str], Tensor]] = []
        # Before the handlers, so that none of them can save broken weights.
        self.add_event_handler(Events.ITERATION_COMPLETED(every=check_interval) | Events.EPOCH_COMPLETED, self.check)
        self._join(train_handlers or ())
        if self.sampler is not None:
            self._count_words(self.sampler)
            if getattr(train_data_loader, "num_workers", 0):
                gc.freeze()  # as `study_batches` does: the counts, too, lie in pages that the workers will share
            self.add_event_handler(Events.EPOCH_STARTED | Events.DATALOADER_STOP_ITERATION, self._seek, self.sampler)
            # Only if need be, since workers then cannot read ahead into the next epoch.
            if any(type(method).draw_rates is not Method.draw_rates for method in self.methods):
                self.sampler.draw_rates = self._draw_rates

    def _join(self, handlers: Sequence) -> None:
        """Methods come first, so that the other handlers save what those have learnt in the epoch."""
        self.methods = [handler for handler in handlers if isinstance(handler, Method)]
        self.remembered: dict[str, Any] = {}
        for method in self.methods:
            method.attach(self)
            if twice := self.remembered.keys() & method.remembered():
                raise ValueError(f"two methods would save {min(twice)!r} in the checkpoint; list each method once")
            self.remembered |= method.remembered()
            self.add_event_handler(Events.EPOCH_COMPLETED, method.end_epoch)
        for handler in handlers:
            if not isinstance(handler, Method):
                handler.attach(self)
        for method in self.methods:
            self.add_event_handler(Events.COMPLETED, method.end_run)

    def _seek(self, sampler: StepSampler) -> None:
        sampler.start = self.state.iteration

    def _draw_rates(self, epochs_done: int) -> np.ndarray | None:
        given = [rates for method in self.methods if (rates := method.draw_rates(epochs_done)) is not None]
        return np.prod(given, 0) if given else None

    def _count_words(self, sampler: StepSampler) -> None:
        """Over all studies at once, so that every rank and every start of a run learns the same words."""
        normal_text = getattr(self.prepare_batch, "normal_text", NORMAL_TEXT)
        for vocabulary in count_words(self.network.text, sampler.records, normal_text):
            findings = [text for record in sampler.records for text in record.findings]
            if (lost := sum(not any(map(vocabulary.admits, words(text))) for text in findings)) and rank() == 0:
                warnings.warn(
                    f"{lost} of {len(findings)} findings teach nothing: WordEncoder leaves out a word that fewer than "
                    f"{MIN_PATIENTS} patients share, as it may be a name. Add studies, or use a pretrained text tower.",
                    stacklevel=2,
                )

    def _iteration(self, engine: Any, batchdata: Any) -> dict:
        studies = self._note_studies(batchdata)
        batch = self.prepare(batchdata)
        self.network.train()
        self.optimizer.zero_grad(set_to_none=self.optim_set_to_none)
        self.state.output = output = self.backward(batch)
        self.fire_event(IterationEvents.BACKWARD_COMPLETED)

        parameters = [parameter for parameter in self.network.parameters() if parameter.grad is not None]
        norm = nn.utils.get_total_norm([parameter.grad for parameter in parameters if parameter.grad is not None])
        if self.max_gradient_norm is not None:
            nn.utils.clip_grads_with_norm_(parameters, self.max_gradient_norm, norm)
        self.optimizer.step()
        with torch.no_grad():
            output |= {"gradient_norm": norm, "scale": self.network.log_scale.clamp_(0, MAX_LOG_SCALE).exp()}
        self._unchecked.append((self.state.iteration, studies, (output["loss"] + norm).isfinite()))
        self.fire_event(IterationEvents.MODEL_COMPLETED)
        return self.state.output  # which postprocessing may have replaced

    def prepare(self, batchdata: StudyBatch) -> StudyBatch:
        """The batch with its pairs, as the methods leave it, on the device."""
        batch, _ = self.prepare_batch(batchdata, "cpu")
        for method in self.methods:
            batch = method.start_step(batch)
        return batch.to(self.state.device, self.non_blocking)

    def backward(self, batch: StudyBatch) -> dict[str, Tensor]:
        """Add the whole batch's gradient to the network's, and return the loss and its terms.

        Only the texts couple the studies. So the studies go forward and backward a few at a time against
        fixed text vectors, and the text tower goes backward once, from the sum of what they sent it.
        Each rank encodes a share of the texts, and only their vectors and gradients cross between ranks.
        """
        assert batch.pairs is not None
        if self.sampler is not None:  # dropout then follows from the step, and a checkpoint needs no generator
            torch.manual_seed(derived_seed(self.sampler.seed, self.state.iteration, rank()))
        else:
            count_words(self.network.text, gathered(batch.records))
        texts, mine = batch.pairs.texts, slice(rank(), None, ranks())
        with self.autocast:
            # A rank with no text of its own encodes one anyway, since DDP waits for every rank's gradient.
            encoded = self._texts(texts[mine] or texts[:1])[: len(texts[mine])]
        shared = self.network.bias.new_zeros(len(texts), encoded.shape[1])
        shared[mine] = encoded.detach()
        summed(shared).requires_grad_()

        totals = shared.new_zeros(1 + len(self.loss_function.terms))
        parts = list(batch.split(self.token_budget))
        studies = self._study_vectors(parts, shared)
        for part in parts:
            with contextlib.nullcontext() if part is parts[-1] or ranks() == 1 else self._studies.no_sync():
                with self.autocast:
                    values, scores = self._studies(part, shared, studies)
                (values[0] * ranks()).backward()  # DDP takes the mean over the ranks, and we need the sum
            totals += values.detach()
            with torch.no_grad():
                for method in self.methods if scores is not None else ():
                    method.see(scores, shared)
        self.fire_event(IterationEvents.FORWARD_COMPLETED)
        self.fire_event(IterationEvents.LOSS_COMPLETED)

        assert shared.grad is not None
        if encoded.requires_grad:
            encoded.backward(summed(shared.grad)[mine])
        if ranks() > 1:
            for flags in self.network.text.buffers():
                if flags.dtype == torch.bool:  # the words that a WordEncoder has met, on any rank
                    flags.copy_(summed(flags.int()))
        for method in self.methods:
            method.end_step()
        return dict(zip(["loss", *self.loss_function.terms], summed(totals), strict=True))

    def _study_vectors(self, parts: list[StudyBatch], texts: Tensor) -> Tensor | None:
        """Every rank's, from a pass without gradient, if a term such as InfoNCE sets studies against each other."""
        coupled = any(getattr(term, "couples_studies", False) for term in self.loss_function.modules())
        if not coupled or len(parts) == ranks() == 1:
            return None
        pairs = parts[0].pairs
        assert pairs is not None
        vectors = texts.new_zeros(pairs.batch_size, texts.shape[1])
        # The generator is put back, so that the pass with gradient meets the same dropout.
        forked = torch.random.fork_rng([] if texts.is_cpu else [texts.device], device_type=texts.device.type)
        with torch.no_grad(), self.autocast, forked:
            for part in filter(len, parts):
                assert part.pairs is not None
                vectors[needs_captions(part.pairs.places)] = self.network.vision(part).studies.to(vectors)
        return summed(vectors)

    def check(self) -> None:
        """Stop if any step since the last check had a loss or a gradient that was not finite."""
        unchecked, self._unchecked = self._unchecked, []
        for step, studies, finite in unchecked:
            if not finite:
                named = ", ".join(studies[:8]) + ", ..." * (len(studies) > 8)
                raise FloatingPointError(
                    f"the loss or its gradient is not finite at step {step} (studies {named}). Nothing has been "
                    "saved since. Lower learning_rate, lengthen warmup_steps, or set precision to fp32."
                )

    def _note_studies(self, batch: StudyBatch) -> list[str]:
        """Tell all ranks each study's size, or why it is skipped. Returns the studies that were read."""
        read = zip(batch.records, batch.studies, strict=True)
        own: list[tuple[str, int, tuple[int, ...], str]] = [
            *((record.study, layout.length, layout.checksums, "") for record, layout in read),
            *((record.study, 0, (), f"{record.where}: {reason}") for record, reason in batch.unreadable),
        ]
        studies = gathered(own)
        LearntScans.of(self.network).checksums.update(*(checksums for _, _, checksums, _ in studies))
        sizes = {study: length for study, length, _, problem in studies if not problem}
        problems = {study: problem for study, _, _, problem in studies if problem}
        for study, problem in problems.items():
            if study not in self.unreadable and rank() == 0:
                warnings.warn(f"skipping {problem}", stacklevel=2)
        self.unreadable = {
            study: problem for study, problem in self.unreadable.items() if study not in sizes
        } | problems
        limit = max(
            MAX_UNREADABLE_STUDIES, int(MAX_UNREADABLE_SHARE * len(self.sampler.records if self.sampler else ()))
        )
        if len(self.unreadable) > limit or not sizes:
            raise TooManyUnreadable(
                "\n".join(list(self.unreadable.values())[:20])
                + f"\n{len(self.unreadable)} studies cannot be read, and training skips at most {limit}. "
                "`monai-itemclip check` lists them all. Repair their files, then run the same command again."
            )
        if self.sampler is not None:
            self.sampler.note_sizes(sizes, self.state.iteration - 1)
        return list(sizes)


class _StudySide(nn.Module):
    """The network without its text tower, and the loss: gives the total and then each term, and the scores."""

    def __init__(self, network: ItemCLIP, loss: WeightedLoss) -> None:
        super().__init__()
        text = set(network.text.parameters())
        self.own = nn.ParameterList(parameter for parameter in network.parameters() if parameter not in text)
        self.scores, self.loss = network.__call__, loss

    def forward(self, batch: StudyBatch, texts: Tensor, studies: Tensor | None) -> tuple[Tensor, PairScores | None]:
        if not len(batch):  # a rank without studies must still send DDP a gradient for each parameter
            nothing = torch.stack([values.sum() for values in (texts, *self.own)]).sum() * 0
            return nothing.expand(1 + len(self.loss.terms)), None
        scores = self.scores(batch, texts, studies)
        return torch.stack(list(self.loss.itemized(scores).values())), scores


def _refuse_unused(given: dict[str, Any]) -> None:
    for name, remedy in _REFUSED.items():
        value = given.get(name)
        if value and type(value) is not SimpleInferer and (name, value) != ("accumulation_steps", 1):
            raise ValueError(f"ItemTrainer cannot honour {name}={value!r}: {remedy}")


def _synchronised(side: nn.Module) -> Any:
    if ranks() == 1 or not any(parameter.requires_grad for parameter in side.parameters()):
        return side
    return DistributedDataParallel(side, broadcast_buffers=False)
