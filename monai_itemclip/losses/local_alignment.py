"""ILA, item local alignment (Lyu et al., arXiv 2512.11141)."""

import torch
from torch import Tensor

from ..structures import PairScores
from .term import Term, check_shapes, needed, pair_loss, weighted

_TRUSTED = 0.75  # the least weight of a finding that UWP may pick, since the worst one is either rare or false


class LocalAlignmentLoss(Term):
    """What a finding attends to should match it in its own study, and in no other: sum of weight pair_loss / B.

    The `logits` (B, N) are of TCSim, and a `weight` of 0 leaves a pair out. So that no finding is neglected, each
    study's lowest own one, by `local` if that is given, counts `worst_weight` times (UWP).

    >>> LocalAlignmentLoss(1.5)(torch.zeros(2, 3), torch.tensor([[1, 1, 0], [0, 0, 1]]))
    tensor(2.4260)
    """

    def __init__(self, worst_weight: float = 1.5) -> None:
        super().__init__()
        self.worst_weight = worst_weight

    def forward(
        self,
        logits: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        local: Tensor | None = None,
        mixture: Tensor | None = None,
        batch_size: int = 0,
    ) -> Tensor:
        check_shapes("BN", logits=logits, target=target, weight=weight, local=local)
        own, weight = target > 0, weighted(torch.ones_like(logits), weight)
        eligible = own & (weight >= _TRUSTED)
        lowest = (logits if local is None else local).detach().masked_fill(~eligible, torch.inf).argmin(1, keepdim=True)
        worst = eligible & torch.zeros_like(eligible).scatter_(1, lowest, True)
        weight = torch.where(worst, self.worst_weight * weight, weight)
        return (weight * pair_loss(logits, own, mixture)).sum() / (batch_size or len(logits))

    def arguments(self, scores: PairScores) -> tuple:
        pairs, cosines = scores.pairs, self.cosines(scores)
        weight = weighted(pairs.sign.abs().to(cosines), pairs.trust)
        return scores.logits(cosines), pairs.sign, weight, scores.local, pairs.mixture, pairs.batch_size

    def cosines(self, scores: PairScores) -> Tensor:
        return needed(scores.local, "TCSim")
