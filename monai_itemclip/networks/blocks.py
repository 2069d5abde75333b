"""A transformer layer for packed or dense tokens, and fixed position codes."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def attention(qkv: Tensor, bias: Tensor | None = None) -> Tensor:
    """(groups, tokens, 3, heads, size) -> (groups, tokens, width). `bias` is added to the scores."""
    q, k, v = (each.transpose(1, 2) for each in qkv.unbind(2))
    return F.scaled_dot_product_attention(q, k, v, bias).transpose(1, 2).flatten(2)


def packed_attention(qkv: Tensor, lengths: Sequence[int]) -> Tensor:
    """(tokens, 3, heads, size) -> (tokens, width). Each run of tokens attends within itself."""
    runs = [(len(list(same)), length) for length, same in itertools.groupby(lengths)]
    parts = qkv.split([count * length for count, length in runs]) if len(runs) > 1 else [qkv]
    mixed = [attention(part.unflatten(0, run)).flatten(0, 1) for part, run in zip(parts, runs, strict=True)]
    return torch.cat(mixed) if len(mixed) > 1 else mixed[0]


def varlen_attention(qkv: Tensor, lengths: Sequence[int]) -> Tensor:
    """The same in one call of FlashAttention, which needs a GPU and 16 bits."""
    from torch.nn.attention.varlen import varlen_attn

    if not qkv.is_cuda or qkv.element_size() != 2:
        raise ValueError("packed_kernel needs a GPU and bf16 precision; set it to false")
    ends = torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32).to(qkv.device, non_blocking=True)
    q, k, v = qkv.unbind(1)
    return varlen_attn(q, k, v, ends, ends, max(lengths), max(lengths)).flatten(1)  # type: ignore[union-attr]


# Which tokens attend together. For packed tokens, the lengths of their runs. For (groups, tokens, width), a bias for
# `attention` that hides the absent ones.
Runs = Sequence[int] | Tensor


class Survivors(NamedTuple):
    """The tokens that take a branch under drop path. The others skip its arithmetic."""

    runs: Runs
    rows: Tensor | None = None  # None: all of them
    factor: float = 1.0


class Block(nn.Module):
    """A pre-norm layer. `layer_scale` adds the learned gains that DINOv2's weights need.

    `compiled` and `packed_kernel` choose how it trains, not what it computes; `engines.speed_up` sets them.
    """

    compiled = packed_kernel = False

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

    def forward(self, x: Tensor, runs: Runs, survivors: Sequence[Survivors] | None = None) -> Tensor:
        """`survivors` has one for each of the two branches."""
        first, second = survivors or (Survivors(runs), Survivors(runs))
        qkv = self._tokenwise(_qkv, _taken(x, first)).unflatten(x.ndim - 1, (3, self.heads, -1))
        x = _add(x, self.proj(self._attend(qkv, first.runs)), self.gain1, first)
        return _add(x, self._tokenwise(_mlp, _taken(x, second)), self.gain2, second)

    def _attend(self, qkv: Tensor, runs: Runs) -> Tensor:
        if isinstance(runs, Tensor):
            return attention(qkv, runs)
        if not runs:  # the maps still run, so that DDP and the optimizer get a gradient for each parameter
            return qkv[:, 0].flatten(1)
        return (varlen_attention if self.packed_kernel and self.training else packed_attention)(qkv, runs)

    def _tokenwise(self, part: Callable[[Block, Tensor], Tensor], x: Tensor) -> Tensor:
        """Only these parts are compiled. They see no layout, so one graph serves every layer and batch."""
        if not (self.compiled and self.training and len(x) > 1):
            return part(self, x)
        torch._dynamo.mark_dynamic(x, 0)
        return _compiled(part)(self, x)


def _qkv(block: Block, x: Tensor) -> Tensor:
    return block.qkv(block.norm1(x))


def _mlp(block: Block, x: Tensor) -> Tensor:
    return block.fc2(F.gelu(block.fc1(block.norm2(x))))


@functools.cache
def _compiled(part: Callable[[Block, Tensor], Tensor]) -> Callable[[Block, Tensor], Tensor]:
    return torch.compile(part, fullgraph=True)


def _taken(x: Tensor, taken: Survivors) -> Tensor:
    return x if taken.rows is None else x.index_select(0, taken.rows)


def _add(x: Tensor, branch: Tensor, gain: Tensor | None, taken: Survivors) -> Tensor:
    branch = branch if gain is None else branch * gain
    if taken.rows is None:
        return x.add(branch, alpha=taken.factor)
    return x.index_add(0, taken.rows, branch.to(x.dtype), alpha=taken.factor)


def sine_code(length: int, width: int, period: float = 10_000.0) -> Tensor:
    """(length, width): sines and cosines, interleaved, of each position at falling frequencies."""
    angles = torch.arange(length)[:, None] / period ** (torch.arange(0, width, 2) / width)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)[:, :width]
