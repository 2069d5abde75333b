"""MONAI's trainer, with the exact gradient of a large batch in the memory of a small one."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from ignite.engine import Events
from monai.engines import IterationEvents, SupervisedTrainer
from torch import Tensor

from ..losses import WeightedLoss
from ..networks import ItemCLIP, autocast
from ..networks.itemclip import MAX_LOG_SCALE
from ..records import Record
from ..structures import StudyBatch


class ItemTrainer(SupervisedTrainer):
    """Trains an `ItemCLIP`. An iteration's output holds "loss", each term, "gradient_norm" and "scale".

    Args:
        token_budget: the most patches that go through the network at once. It sets the memory, not the result.
        max_gradient_norm: gradients are clipped to it; None leaves them.
        precision: "bf16", "fp32", or "auto" for bfloat16 where the processor has it.
        check_interval: steps between checks that all losses were finite. On a GPU each check waits for the device.
        kwargs: `SupervisedTrainer`'s; `prepare_batch` must be a `PairSampler`.
    """

    network: ItemCLIP
    loss_function: WeightedLoss

    def __init__(
        self,
        device: torch.device | str,
        max_epochs: int,
        train_data_loader: Iterable,
        network: ItemCLIP,
        optimizer: torch.optim.Optimizer,
        loss_function: torch.nn.Module,
        token_budget: int = 16_384,
        max_gradient_norm: float | None = 1.0,
        precision: str = "auto",
        check_interval: int = 10,
        **kwargs: Any,
    ) -> None:
        if not isinstance(loss_function, WeightedLoss):
            loss_function = WeightedLoss({type(loss_function).__name__: loss_function})
        handlers = kwargs.pop("train_handlers", None) or []
        super().__init__(
            device, max_epochs, train_data_loader, network, optimizer, loss_function, decollate=False, **kwargs
        )
        self.token_budget, self.max_gradient_norm = token_budget, max_gradient_norm
        self.autocast = autocast(device, precision)
        self._unchecked: list[tuple[int, list[Record], Tensor]] = []
        # Before the handlers, so that none of them can save broken weights.
        self.add_event_handler(Events.ITERATION_COMPLETED(every=check_interval) | Events.EPOCH_COMPLETED, self.check)
        self._register_handlers(handlers)

    def _iteration(self, engine: Any, batchdata: Any) -> dict:
        batch, _ = self.prepare_batch(batchdata, self.state.device, True)
        self.network.train()
        self.optimizer.zero_grad()
        self.state.output = output = self.backward(batch)
        self.fire_event(IterationEvents.BACKWARD_COMPLETED)

        parameters = [parameter for parameter in self.network.parameters() if parameter.grad is not None]
        norm = torch.nn.utils.get_total_norm([parameter.grad for parameter in parameters])
        if self.max_gradient_norm is not None:
            torch.nn.utils.clip_grads_with_norm_(parameters, self.max_gradient_norm, norm)
        self.optimizer.step()
        with torch.no_grad():
            output |= {"gradient_norm": norm, "scale": self.network.log_scale.clamp_(0, MAX_LOG_SCALE).exp()}
        self._unchecked.append((self.state.iteration, batch.records, (output["loss"] + norm).isfinite()))
        self.fire_event(IterationEvents.MODEL_COMPLETED)
        return output

    def backward(self, batch: StudyBatch) -> dict[str, Tensor]:
        """Add the batch's gradient to the network's, and return the loss and its terms.

        Only the texts couple the studies. So the studies go forward and backward a few at a time against
        fixed text vectors, and the text tower goes backward once, from the sum of what they sent it.
        """
        assert batch.pairs is not None
        with self.autocast:
            texts = self.network.text(batch.pairs.texts)
        shared = texts.detach().to(self.network.bias.dtype).requires_grad_()
        totals: dict[str, Tensor] = {}
        for part in batch.split(self.token_budget):
            with self.autocast:
                scores = self.network(part, shared)
            terms = self.loss_function.itemized(scores)
            terms["loss"].backward()
            totals = {name: value.detach() + totals.get(name, 0) for name, value in terms.items()}
        self.fire_event(IterationEvents.FORWARD_COMPLETED)
        self.fire_event(IterationEvents.LOSS_COMPLETED)
        if texts.requires_grad:
            texts.backward(shared.grad)
        return totals

    def check(self) -> None:
        """Stop if any step since the last check had a loss or a gradient that was not finite."""
        unchecked, self._unchecked = self._unchecked, []
        for step, records, finite in unchecked:
            if not finite:
                studies = ", ".join(record.study for record in records[:8]) + ", ..." * (len(records) > 8)
                raise FloatingPointError(
                    f"the loss or its gradient is not finite at step {step} (studies {studies}). Nothing has been "
                    "saved since. Lower learning_rate, lengthen warmup_steps, or set precision to fp32."
                )
