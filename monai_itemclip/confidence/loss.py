"""CS-CLIP's loss and its two penalties, as its informal write-up gives them. It has no paper."""

import torch
from torch import Tensor

from ..losses.contrastive import ContrastiveLoss, caption_logits, checked_places
from ..losses.term import Term
from ..structures import PairScores

_NEAR_ONE = -1e-6  # the largest log a, since 1 - a has a logarithm too


class ConfidenceScaledLoss(Term):
    """-a_i log(e_ii / (a_i e_ii + sum over j != i of (1 - a_j) e_ij)) + centre (a - 0.5)^2 + odds log(a / (1 - a))^2

    Here e = exp(`logits`) and a = exp(`log_confidence`), of shape (N,); the rest is as in `ContrastiveLoss`.
    At a = 1 the formula is 0, so while `plain` is set, as in the first of the `Phases`, it is InfoNCE instead.

    >>> ConfidenceScaledLoss()(torch.zeros(3, 3), torch.full((3,), 0.5).log())
    tensor(0.2027)
    """

    couples_studies = True

    def __init__(self, centre_weight: float = 0.1, odds_weight: float = 0.01) -> None:
        super().__init__()
        self.centre_weight, self.odds_weight, self.plain = centre_weight, odds_weight, False
        self.infonce = ContrastiveLoss()

    def forward(
        self, logits: Tensor, log_confidence: Tensor, places: Tensor | None = None, whole: Tensor | None = None
    ) -> Tensor:
        places = checked_places(logits, places, whole, log_confidence=log_confidence)
        log_a = log_confidence.clamp(max=_NEAR_ONE)
        if self.plain:
            return self.infonce(logits, places, whole) + 0 * log_a.sum()  # DDP waits for every parameter's gradient
        if whole is None:
            total = _scaled(logits, log_a, places)
        else:  # a study's confidence enters every row, so this part also owes the gradient through all the rows
            through = _scaled(whole.detach(), log_a, torch.arange(len(log_a), device=places.device))
            total = _scaled(logits, log_a.detach(), places) + (through - through.detach())
        own = log_a[places]
        penalty = self.centre_weight * (own.exp() - 0.5).square() + self.odds_weight * (own - _log_rest(own)).square()
        return (total + penalty.sum()) / len(log_a)

    def arguments(self, scores: PairScores) -> tuple:
        if scores.log_confidence is None:
            raise ValueError("this loss needs a confidence for each study; give the network a TwoBranchEstimator")
        logits, places, whole = caption_logits(scores)
        return logits, scores.log_confidence, places, whole


def _scaled(logits: Tensor, log_a: Tensor, places: Tensor) -> Tensor:
    own = places[:, None] == torch.arange(len(log_a), device=places.device)
    below = (logits + torch.where(own, log_a, _log_rest(log_a))).logsumexp(1)
    return (log_a[places].exp() * (below - logits.gather(1, places[:, None])[:, 0])).sum()


def _log_rest(log_a: Tensor) -> Tensor:
    """log(1 - a)."""
    return (-log_a.expm1()).log()
