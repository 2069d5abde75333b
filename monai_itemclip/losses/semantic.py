"""Ultrasound-CLIP's semantic loss (arXiv 2604.01749)."""

import torch.nn.functional as F
from torch import Tensor
from torch.nn.modules.loss import _Loss

from ..structures import PairScores
from .pair import needs_captions, trusted


class SemanticLoss(_Loss):
    """The cosines P of studies and captions should follow the soft target Y, in value and in order along each row.

    0.6 MSE(P, Y) + 0.4 KL(softmax(Y / 0.07) || softmax(P / 0.07))

    Example: `SemanticLoss()(network(batch)).backward()`
    """

    def __init__(self, squared_share: float = 0.6, temperature: float = 0.07) -> None:
        super().__init__()
        self.squared_share, self.temperature = squared_share, temperature

    def forward(self, input: PairScores, target: None = None) -> Tensor:
        cosines = input.overall[:, needs_captions(input.pairs.captions)]
        wanted = needs_captions(input.pairs.target).to(cosines)
        squared = (cosines - wanted).square().mean(1)
        ours, theirs = ((values / self.temperature).log_softmax(1) for values in (cosines, wanted))
        divergence = F.kl_div(ours, theirs, reduction="none", log_target=True).sum(1)
        rows = self.squared_share * squared + (1 - self.squared_share) * divergence
        return trusted(rows, input.pairs.report_trust).sum() / input.pairs.batch_size
