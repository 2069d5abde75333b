"""KTA, key token alignment."""

from torch import Tensor

from ..structures import PairScores
from .local_alignment import LocalAlignmentLoss
from .pair import needed


class KeyTokenLoss(LocalAlignmentLoss):
    """ILA's pairs and weights again, with each finding seeing only the few tokens that it attended to most.

    Example: `KeyTokenLoss(1.5)(network(batch)).backward()`
    """

    def cosines(self, scores: PairScores) -> Tensor:
        return needed(scores.key, "TCSim over key tokens")
