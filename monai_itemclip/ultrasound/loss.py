"""Ultrasound-CLIP's semantic loss (arXiv 2604.01749), and its sum with InfoNCE."""

import torch.nn.functional as F
from torch import Tensor

from ..losses.contrastive import ContrastiveLoss
from ..losses.term import Term, check_shapes, needs_captions, weighted
from ..losses.weighted import ItemizedLoss, WeightedLoss
from ..structures import PairScores


class SemanticLoss(Term):
    """The `cosines` P of studies and captions should follow the soft `target` Y, in value and in order along each row.

    0.6 MSE(P, Y) + 0.4 KL(softmax(Y / 0.07) || softmax(P / 0.07)). Both are (B, N), and a `weight` is (B,).

    >>> SemanticLoss()(torch.zeros(2, 2), torch.eye(2))
    tensor(0.5773)
    """

    def __init__(self, squared_share: float = 0.6, temperature: float = 0.07) -> None:
        super().__init__()
        self.squared_share, self.temperature = squared_share, temperature

    def forward(self, cosines: Tensor, target: Tensor, weight: Tensor | None = None, batch_size: int = 0) -> Tensor:
        check_shapes("B", check_shapes("BN", cosines=cosines, target=target), weight=weight)
        target = target.to(cosines)
        squared = (cosines - target).square().mean(1)
        ours, theirs = ((values / self.temperature).log_softmax(1) for values in (cosines, target))
        divergence = F.kl_div(ours, theirs, reduction="none", log_target=True).sum(1)
        rows = self.squared_share * squared + (1 - self.squared_share) * divergence
        return weighted(rows, weight).sum() / (batch_size or len(rows))

    def arguments(self, scores: PairScores) -> tuple:
        pairs = scores.pairs
        cosines = scores.overall[:, needs_captions(pairs.captions)]
        return cosines, needs_captions(pairs.target), pairs.report_trust, pairs.batch_size


class UltrasoundLoss(WeightedLoss):
    """contrastive_weight InfoNCE + semantic_weight semantic + itemized_weight times the terms of `itemized`."""

    def __init__(
        self,
        contrastive_weight: float = 1.0,
        semantic_weight: float = 1.0,
        itemized_weight: float = 0.0,
        itemized: WeightedLoss | None = None,
    ) -> None:
        itemized = itemized or ItemizedLoss()
        terms = {"infonce": ContrastiveLoss(), "semantic": SemanticLoss(), **dict(itemized.terms.items())}
        weights = {name: itemized_weight * itemized.weights[name] for name in itemized.terms}
        super().__init__(terms, {"infonce": contrastive_weight, "semantic": semantic_weight, **weights})
