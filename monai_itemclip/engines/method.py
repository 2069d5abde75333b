"""The seam at which a way of training joins `ItemTrainer`."""

from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from ..structures import PairScores, StudyBatch

if TYPE_CHECKING:
    from .trainer import ItemTrainer


class Method:
    """Override any of these, and list the method anywhere among the `train_handlers`. Every rank calls them."""

    def attach(self, trainer: ItemTrainer) -> None:
        self.trainer = trainer

    def remembered(self) -> dict[str, Any]:
        """What the checkpoint should hold, by name. Each has a `state_dict` and a `load_state_dict`."""
        return {}

    def draw_rates(self, epochs_done: int) -> np.ndarray | None:
        """How often the next epoch draws each of the sampler's records, in proportion. None draws all alike."""
        return None

    def start_step(self, batch: StudyBatch) -> StudyBatch:
        """This rank's studies with their pairs, still on the CPU. Return them, with other weights if need be."""
        return batch

    def see(self, scores: PairScores, texts: Tensor) -> None:
        """The scores of each micro-batch, and the vectors of `scores.pairs.texts`. Gradients are off."""

    def end_step(self) -> None:
        """The gradients are whole, and are about to be clipped and applied."""

    def end_epoch(self) -> None:
        """Before validation and saving."""

    def end_run(self) -> None:
        """After the model is saved."""
