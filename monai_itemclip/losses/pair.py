"""What the terms share: the sigmoid loss of a pair, and the weights of a study's pairs."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..structures import PairScores

_TRUSTED = 0.75  # the least weight of a finding that UWP may pick


def pair_loss(scores: PairScores, cosines: Tensor, sign: Tensor | int) -> Tensor:
    """softplus(-z (scale c + bias)), with z = +1 for a match and -1 otherwise."""
    return -F.logsigmoid(sign * (scores.scale * cosines + scores.bias))


def reported_loss(scores: PairScores, cosines: Tensor) -> Tensor:
    """`pair_loss` of each pair by its sign. With a mixture, a match has the odds of a true statement or a false one.

    A finding that the scan clearly lacks then pulls at nothing, whether the report states it or not.
    """
    logits = scores.scale * cosines + scores.bias
    if (mixture := scores.pairs.mixture) is not None:
        true, chance = mixture.to(logits).T[..., None]
        logits = torch.logaddexp(logits + true, chance)
    return -F.logsigmoid(scores.pairs.sign * logits)


def pair_weights(scores: PairScores, worst_weight: float) -> Tensor:
    """Each pair's trust, times `worst_weight` for the own finding with the lowest TCSim in each study (UWP).

    The worst finding is either a rare lesion or a false one, so it is sought only among those that are trusted.
    """
    local, sign = needed(scores.local, "TCSim").detach(), scores.pairs.sign
    weights = trusted(sign.abs().to(local), scores.pairs.trust)
    eligible = (sign == 1) & (weights >= _TRUSTED)
    worst = local.masked_fill(~eligible, torch.inf).argmin(1, keepdim=True)
    return torch.where(eligible & torch.zeros_like(eligible).scatter_(1, worst, True), worst_weight * weights, weights)


def trusted(values: Tensor, trust: Tensor | None) -> Tensor:
    """`values` times their `trust`, if training keeps one."""
    return values if trust is None else values * trust.to(values)


def needed(cosines: Tensor | None, name: str) -> Tensor:
    if cosines is None:
        raise ValueError(
            f"this loss needs {name}, which the network did not compute. "
            "Give the network a CrossAttention and the PairSampler a key_fraction, or leave the term out."
        )
    return cosines


def needs_captions(values: Tensor | None) -> Tensor:
    if values is None:
        raise ValueError("this loss needs each study's caption; use a CaptionSampler as the trainer's prepare_batch")
    return values
