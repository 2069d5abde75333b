"""ILA, item local alignment."""

from torch import Tensor
from torch.nn.modules.loss import _Loss

from ..structures import PairScores
from .pair import needed, pair_weights, reported_loss


class LocalAlignmentLoss(_Loss):
    """What a finding attends to should match it in its own study, and in no other.

    The study's worst-matched own finding counts `worst_weight` times, so that none is neglected.

    Example: `LocalAlignmentLoss(1.5)(network(batch)).backward()`
    """

    def __init__(self, worst_weight: float = 1.5) -> None:
        super().__init__()
        self.worst_weight = worst_weight

    def forward(self, input: PairScores, target: None = None) -> Tensor:
        losses = reported_loss(input, self.cosines(input))
        return (pair_weights(input, self.worst_weight) * losses).sum() / input.pairs.batch_size

    def cosines(self, scores: PairScores) -> Tensor:
        return needed(scores.local, "TCSim")
