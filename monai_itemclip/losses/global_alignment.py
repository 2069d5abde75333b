"""MPS, multi-positive SigLIP."""

from torch import Tensor
from torch.nn.modules.loss import _Loss

from ..structures import PairScores
from .pair import pair_loss, trusted


class GlobalAlignmentLoss(_Loss):
    """A study's one vector should match each of its own findings, and no other finding in the batch.

    Example: `GlobalAlignmentLoss()(network(batch)).backward()`
    """

    def forward(self, input: PairScores, target: None = None) -> Tensor:
        pairs = input.pairs
        own = trusted(pair_loss(input, input.overall.gather(1, pairs.text), 1) * (pairs.sign == 1), pairs.trust)
        others = trusted((pair_loss(input, input.overall, -1) * pairs.negatives).sum(1), pairs.report_trust)
        return (own.sum() + others.sum()) / (pairs.batch_size * pairs.max_findings)
