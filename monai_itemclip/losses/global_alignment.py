"""MPS, multi-positive SigLIP (Lyu et al., arXiv 2512.11141)."""

import torch
from torch import Tensor

from ..structures import PairScores
from .term import Term, check_shapes, pair_loss, weighted


class GlobalAlignmentLoss(Term):
    """A study's one vector should match its own findings, and no other in the batch: sum of weight pair_loss / (B K).

    >>> GlobalAlignmentLoss()(torch.zeros(2, 3), torch.tensor([[1, 1, 0], [0, 0, 1]]), max_findings=2)
    tensor(1.0397)
    """

    def forward(
        self, logits: Tensor, target: Tensor, weight: Tensor | None = None, max_findings: int = 7, batch_size: int = 0
    ) -> Tensor:
        check_shapes("BN", logits=logits, target=target, weight=weight)
        return weighted(pair_loss(logits, target > 0), weight).sum() / ((batch_size or len(logits)) * max_findings)

    def arguments(self, scores: PairScores) -> tuple:
        # The pairs' columns and then the texts', since a study's own text may be another study's too.
        pairs, overall = scores.pairs, scores.overall
        logits = torch.cat([scores.logits(overall.gather(1, pairs.text)), scores.logits(overall)], 1)
        own = weighted((pairs.sign == 1).to(logits), pairs.trust)
        others = weighted(pairs.negatives.T.to(logits), pairs.report_trust).T
        target, weight = torch.cat([own, -others], 1), torch.cat([own, others], 1)
        return logits, target, weight, pairs.max_findings, pairs.batch_size
