"""CS-CLIP's loss and its two penalties, as its write-up gives them."""

import torch
from torch import Tensor
from torch.nn.modules.loss import _Loss

from ..structures import PairScores
from .contrastive import ContrastiveLoss
from .pair import needs_captions

_NEAR_ONE = -1e-6  # the largest log a, since 1 - a has a logarithm too


class ConfidenceScaledLoss(_Loss):
    """-a_i log(e_ii / (a_i e_ii + sum over j != i of (1 - a_j) e_ij)) + centre (a - 0.5)^2 + odds log(a / (1 - a))^2

    Here e_ij = exp(scale cos(study i, caption j)), and a comes from the network's `TwoBranchEstimator`.
    At a = 1 the formula is 0, so while `plain` is set, as in the first of the `Phases`, it is InfoNCE instead.

    Example: `ConfidenceScaledLoss()(network(batch)).backward()`
    """

    couples_studies = True

    def __init__(self, centre_weight: float = 0.1, odds_weight: float = 0.01) -> None:
        super().__init__()
        self.centre_weight, self.odds_weight, self.plain = centre_weight, odds_weight, False
        self.infonce = ContrastiveLoss()

    def forward(self, input: PairScores, target: None = None) -> Tensor:
        if input.log_confidence is None:
            raise ValueError("this loss needs a confidence for each study; give the network a TwoBranchEstimator")
        log_a = input.log_confidence.clamp(max=_NEAR_ONE)
        if self.plain:
            return self.infonce(input) + 0 * log_a.sum()  # DDP waits for every parameter's gradient
        captions, places = needs_captions(input.pairs.captions), needs_captions(input.pairs.places)
        logits = input.scale * input.overall[:, captions] + 0 * input.bias
        if input.whole is None:
            total = _scaled(logits, log_a, places)
        else:  # a study's confidence enters every row, so this part also owes the gradient through all the rows
            rows = torch.arange(len(log_a), device=places.device)
            through = _scaled((input.scale * input.whole[:, captions]).detach(), log_a, rows)
            total = _scaled(logits, log_a.detach(), places) + (through - through.detach())
        own = log_a[places]
        penalty = self.centre_weight * (own.exp() - 0.5).square() + self.odds_weight * (own - _log_rest(own)).square()
        return (total + penalty.sum()) / input.pairs.batch_size


def _scaled(logits: Tensor, log_a: Tensor, places: Tensor) -> Tensor:
    own = places[:, None] == torch.arange(len(log_a), device=places.device)
    below = (logits + torch.where(own, log_a, _log_rest(log_a))).logsumexp(1)
    return (log_a[places].exp() * (below - logits.gather(1, places[:, None])[:, 0])).sum()


def _log_rest(log_a: Tensor) -> Tensor:
    """log(1 - a)."""
    return (-log_a.expm1()).log()
