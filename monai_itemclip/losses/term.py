"""What the terms share: the two ways to call one, its checks, and the sigmoid loss of a pair."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.modules.loss import _Loss

from ..structures import PairScores


class Term(_Loss):
    """`forward` is the equation, on plain tensors. A call on `PairScores` goes to it through `arguments`."""

    def __call__(self, *args: Any, **kwargs: Any) -> Tensor:
        if args and isinstance(args[0], PairScores):  # they carry their pairs, so an engine's target is not used
            args = self.arguments(args[0])
        return super().__call__(*args, **kwargs)

    def arguments(self, scores: PairScores) -> tuple:
        """Those of `forward`, such that the values of a batch's parts add up to the batch's."""
        raise NotImplementedError


def pair_loss(logits: Tensor, own: Tensor, mixture: Tensor | None = None) -> Tensor:
    """softplus(-z logit), with z = +1 for an `own` finding and -1 otherwise.

    With a `Pairs.mixture`, a match has the odds of a true statement or a false one.
    A finding that the scan clearly lacks then pulls at nothing, whether the report states it or not.
    """
    if mixture is not None:
        true, chance = mixture.to(logits).T[..., None]
        logits = torch.logaddexp(logits + true, chance)
    return -F.logsigmoid(torch.where(own, 1, -1) * logits)


def weighted(values: Tensor, weight: Tensor | None) -> Tensor:
    return values if weight is None else values * weight.to(values)


def check_shapes(axes: str, sizes: dict[str, int] | None = None, **tensors: Tensor | None) -> dict[str, int]:
    """Each tensor given must have these `axes`, a letter each. Returns their sizes, for the next check."""
    sizes = dict(sizes or {})
    for name, shape in ((name, tuple(values.shape)) for name, values in tensors.items() if values is not None):
        expected = ", ".join(f"{axis}={sizes[axis]}" if axis in sizes else axis for axis in axes)
        if len(shape) != len(axes) or shape != tuple(map(sizes.setdefault, axes, shape, strict=True)):
            raise ValueError(f"expected {name} of shape ({expected}), found {shape}")
    return sizes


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
