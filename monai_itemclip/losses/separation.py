"""IIS, inter-item separation."""

import torch
from torch import Tensor
from torch.nn.modules.loss import _Loss

from ..structures import PairScores
from .pair import needed, pair_loss, trusted


class SeparationLoss(_Loss):
    """Within a study, what one finding attends to should match that finding and none of the others.

    Example: `SeparationLoss()(network(batch)).backward()`
    """

    def forward(self, input: PairScores, target: None = None) -> Tensor:
        within, pairs = needed(input.within, "TCSim"), input.pairs
        own = trusted((pairs.sign == 1).to(within), pairs.trust)[:, : within.shape[1]]
        sign = 2 * torch.eye(within.shape[1], dtype=within.dtype, device=within.device) - 1
        losses = pair_loss(input, within, sign) * torch.minimum(own[:, :, None], own[:, None, :])
        return losses.sum() / (pairs.batch_size * pairs.max_findings)
