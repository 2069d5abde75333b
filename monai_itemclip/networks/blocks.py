"""A transformer layer over packed tokens, and fixed position codes."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def packed_attention(qkv: Tensor, lengths: Sequence[int]) -> Tensor:
    """(tokens, 3, heads, size) -> (tokens, width). Each run of tokens attends within itself."""
    runs = [(len(list(same)), length) for length, same in itertools.groupby(lengths)]
    parts = qkv.split([count * length for count, length in runs]) if len(runs) > 1 else [qkv]
    mixed = []
    for part, run in zip(parts, runs, strict=True):
        q, k, v = (each.transpose(1, 2) for each in part.unflatten(0, run).unbind(2))
        mixed.append(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape(len(part), -1))
    return torch.cat(mixed) if len(mixed) > 1 else mixed[0]


class Block(nn.Module):
    """A pre-norm layer. `layer_scale` adds the learned gains that DINOv2's weights need."""

    def __init__(
        self,
        width: int,
        heads: int,
        hidden: int | None = None,
        eps: float = 1e-6,
        qkv_bias: bool = True,
        layer_scale: bool = False,
    ) -> None:
        super().__init__()
        if width % heads:
            raise ValueError(f"expected a width that divides by the number of heads, found {width} and {heads}")
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width, eps), nn.LayerNorm(width, eps)
        self.qkv, self.proj = nn.Linear(width, 3 * width, bias=qkv_bias), nn.Linear(width, width)
        self.fc1, self.fc2 = nn.Linear(width, hidden or 4 * width), nn.Linear(hidden or 4 * width, width)
        self.gain1, self.gain2 = (nn.Parameter(torch.ones(width)) if layer_scale else None for _ in range(2))

    def forward(self, x: Tensor, lengths: Sequence[int], survival: Tensor | None = None) -> Tensor:
        """`survival` is (2, tokens, 1): drop path's factor for each of the two branches."""
        first, second = (None, None) if survival is None else survival
        qkv = self.qkv(self.norm1(x)).unflatten(1, (3, self.heads, -1))
        x = _add(x, self.proj(packed_attention(qkv, lengths)), self.gain1, first)
        return _add(x, self.fc2(F.gelu(self.fc1(self.norm2(x)))), self.gain2, second)


def _add(x: Tensor, branch: Tensor, gain: Tensor | None, survival: Tensor | None) -> Tensor:
    branch = branch if gain is None else branch * gain
    return x + branch if survival is None else torch.addcmul(x, branch, survival)


def sine_code(length: int, width: int, period: float = 10_000.0) -> Tensor:
    """(length, width): sines and cosines, interleaved, of each position at falling frequencies."""
    angles = torch.arange(length)[:, None] / period ** (torch.arange(0, width, 2) / width)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)[:, :width]
