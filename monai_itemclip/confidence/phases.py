"""CS-CLIP's three phases of training."""

from typing import Any

from ignite.engine import Events
from monai.engines import IterationEvents

from ..losses import ConfidenceScaledLoss


class Phases:
    """Plain CLIP for `plain_epochs`, then everything jointly for `joint_epochs`, then the estimator alone.

    It keeps no state: each step's phase follows from the epoch, so it resumes, and all ranks agree.

    Args:
        rate: the learning rate after the first phase; None keeps the schedule's.
    """

    def __init__(self, plain_epochs: int = 5, joint_epochs: int = 15, rate: float | None = 1e-6) -> None:
        self.ends, self.rate = (plain_epochs, plain_epochs + joint_epochs), rate

    def attach(self, trainer: Any) -> None:
        self.terms = [term for term in trainer.loss_function.modules() if isinstance(term, ConfidenceScaledLoss)]
        if not self.terms or trainer.network.estimator is None:
            raise ValueError("the phases need a ConfidenceScaledLoss, and a network with a TwoBranchEstimator")
        trainer.add_event_handler(Events.ITERATION_STARTED, self.choose_loss)
        trainer.add_event_handler(IterationEvents.BACKWARD_COMPLETED, self.choose_parameters)

    def phase(self, epoch: int) -> int:
        return 1 + sum(epoch > end for end in self.ends)

    def choose_loss(self, trainer: Any) -> None:
        for term in self.terms:
            term.plain = self.phase(trainer.state.epoch) == 1

    def choose_parameters(self, trainer: Any) -> None:
        """An optimizer neither moves nor decays a parameter without a gradient, and DDP never notices."""
        phase, estimator = self.phase(trainer.state.epoch), set(trainer.network.estimator.parameters())
        for parameter in trainer.network.parameters():
            if phase == (1 if parameter in estimator else 3):
                parameter.grad = None
        for group in trainer.optimizer.param_groups if phase > 1 and self.rate is not None else ():
            group["lr"] = self.rate
