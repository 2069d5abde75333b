"""CS-CLIP's three phases of training."""

from ..engines.method import Method
from ..engines.trainer import ItemTrainer
from ..structures import StudyBatch
from .loss import ConfidenceScaledLoss


class Phases(Method):
    """Plain CLIP for `plain_epochs`, then everything jointly for `joint_epochs`, then the estimator alone.

    It keeps no state: each step's phase follows from the epoch, so it resumes, and all ranks agree.

    Args:
        rate: the learning rate after the first phase; None keeps the schedule's.
    """

    def __init__(self, plain_epochs: int = 5, joint_epochs: int = 15, rate: float | None = 1e-6) -> None:
        self.ends, self.rate = (plain_epochs, plain_epochs + joint_epochs), rate

    def attach(self, trainer: ItemTrainer) -> None:
        super().attach(trainer)
        self.terms = [term for term in trainer.loss_function.modules() if isinstance(term, ConfidenceScaledLoss)]
        if not self.terms or trainer.network.estimator is None:
            raise ValueError("the phases need a ConfidenceScaledLoss, and a network with a TwoBranchEstimator")
        self.estimator = set(trainer.network.estimator.parameters())

    @property
    def phase(self) -> int:
        return 1 + sum(self.trainer.state.epoch > end for end in self.ends)

    def start_step(self, batch: StudyBatch) -> StudyBatch:
        for term in self.terms:
            term.plain = self.phase == 1
        return batch

    def end_step(self) -> None:
        """An optimizer neither moves nor decays a parameter without a gradient, and DDP never notices."""
        for parameter in self.trainer.network.parameters():
            if self.phase == (1 if parameter in self.estimator else 3):
                parameter.grad = None
        for group in self.trainer.optimizer.param_groups if self.phase > 1 and self.rate is not None else ():
            group["lr"] = self.rate
