"""KTA, key token alignment (Lyu et al., arXiv 2512.11141)."""

from torch import Tensor

from ..structures import PairScores
from .local_alignment import LocalAlignmentLoss
from .term import needed


class KeyTokenLoss(LocalAlignmentLoss):
    """ILA again, with each finding seeing only the few tokens that it attended to most. `local` is ILA's logits.

    >>> KeyTokenLoss(1.5)(torch.zeros(2, 2), torch.eye(2), local=torch.zeros(2, 2))
    tensor(1.7329)
    """

    def cosines(self, scores: PairScores) -> Tensor:
        return needed(scores.key, "TCSim over key tokens")
