"""IIS, inter-item separation (Lyu et al., arXiv 2512.11141)."""

import torch
from torch import Tensor

from ..structures import PairScores
from .term import Term, check_shapes, needed, pair_loss, weighted


class SeparationLoss(Term):
    """Within a study, what own finding j attends to should match j and no other own k: sum of pair_loss / (B K).

    The `logits` are (B, N, N), by study, j and k. K is `max_findings`, a constant of the recipe.

    >>> SeparationLoss()(torch.zeros(2, 3, 3), torch.tensor([[1, 1, 0], [0, 0, 1]]), max_findings=2)
    tensor(0.8664)
    """

    def forward(
        self, logits: Tensor, target: Tensor, weight: Tensor | None = None, max_findings: int = 7, batch_size: int = 0
    ) -> Tensor:
        check_shapes("BN", check_shapes("BNN", logits=logits), target=target, weight=weight)
        own = weighted((target > 0).to(logits), weight)
        same = torch.eye(own.shape[1], dtype=torch.bool, device=own.device)
        losses = pair_loss(logits, same) * torch.minimum(own[:, :, None], own[:, None, :])
        return losses.sum() / ((batch_size or len(logits)) * max_findings)

    def arguments(self, scores: PairScores) -> tuple:
        pairs, logits = scores.pairs, scores.logits(needed(scores.within, "TCSim"))
        own = weighted((pairs.sign == 1).to(logits), pairs.trust)[:, : logits.shape[1]]
        return logits, own, own, pairs.max_findings, pairs.batch_size
