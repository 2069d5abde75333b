"""Each text looks at a study's tokens, and gives back what it found there."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..registry import Stored
from .precision import at_least_float32


class _Map(NamedTuple):
    """A LayerNorm's gain and offset folded into the linear map after it, by head."""

    weight: Tensor  # (heads, size, embedding)
    bias: Tensor  # (heads, size)


class Memory:
    """One study's keys and values. Queries are (heads, texts, size); scores and weights (heads, texts, tokens)."""

    def scores(self, queries: Tensor) -> Tensor:
        raise NotImplementedError

    def read(self, weights: Tensor, at: Tensor | None = None) -> Tensor:
        """The weighted sum of the values: of all tokens, or of each text's tokens `at` (texts, count)."""
        raise NotImplementedError

    def found(self, queries: Tensor) -> Tensor:
        """What the queries read, where their weights are not wanted."""
        return self.read(attention_weights(self.scores(queries)))


class _Projected(Memory):
    """Maps every token once. The cheaper order for many texts."""

    def __init__(self, keys: Tensor, values: Tensor) -> None:
        self.keys, self.values = keys.transpose(-3, -2).transpose(-2, -1), values.transpose(-3, -2)

    def scores(self, queries: Tensor) -> Tensor:
        return queries @ self.keys

    def read(self, weights: Tensor, at: Tensor | None = None) -> Tensor:
        if at is not None:
            dense = weights.new_zeros(*weights.shape[:2], self.values.shape[1])
            weights = dense.scatter_(2, at.expand_as(weights), weights)
        return weights @ self.values

    def found(self, queries: Tensor) -> Tensor:
        keys, values = (F.pad(each, (0, 0, 0, 1))[None] for each in (self.keys.mT, self.values))
        return F.scaled_dot_product_attention(queries[None], keys.contiguous(), values, scale=1.0)[0]


class _Absorbed(Memory):
    """The same products in the other order: maps the queries and the sums, and never a token. For few texts."""

    def __init__(self, tokens: Tensor, key: _Map, value: _Map) -> None:
        self.tokens, self.key, self.value = tokens, key, value

    def scores(self, queries: Tensor) -> Tensor:
        offsets = torch.bmm(queries, self.key.bias[..., None]).flatten(0, 1)
        scores = torch.addmm(offsets, torch.bmm(queries, self.key.weight).flatten(0, 1), self.tokens.T)
        return scores.unflatten(0, queries.shape[:2])

    def read(self, weights: Tensor, at: Tensor | None = None) -> Tensor:
        if at is None:
            sums = (weights.flatten(0, 1) @ self.tokens).unflatten(0, weights.shape[:2])
        else:
            chosen = self.tokens.index_select(0, at.flatten()).unflatten(0, at.shape)
            sums = torch.bmm(weights.transpose(0, 1), chosen).transpose(0, 1)
        return torch.baddbmm(weights.sum(2, keepdim=True) * self.value.bias[:, None], sums, self.value.weight.mT)


def absorbing_pays(texts: int, tokens: float, heads: int, embedding: int) -> bool:
    """Compares the multiplications of the two orders for one study."""
    return texts * (embedding + heads * tokens) < tokens * (embedding + texts)


def attention_weights(scores: Tensor, hidden: Tensor | None = None) -> Tensor:
    """A softmax with one more key, which scores 0 and is never hidden, so that a text may attend to nothing."""
    scores = scores if hidden is None else torch.where(hidden, -torch.inf, scores)
    return F.pad(at_least_float32(scores), (0, 1)).softmax(-1)[..., :-1]


class CrossAttention(Stored, nn.Module):
    """Multi-head attention from texts to tokens, with a LayerNorm before each of query, key and value."""

    def __init__(self, embedding: int = 512, heads: int = 8) -> None:
        super().__init__()
        if embedding % heads:
            raise ValueError(f"expected an embedding that divides by the heads, found {embedding} and {heads}")
        self.embedding, self.heads = embedding, heads
        self.query_norm, self.key_norm, self.value_norm = (nn.LayerNorm(embedding) for _ in range(3))
        self.query, self.key, self.value, self.out = (nn.Linear(embedding, embedding) for _ in range(4))
        for linear in (self.query, self.key, self.value, self.out):
            nn.init.xavier_uniform_(linear.weight, gain=0.5**0.5)
            nn.init.zeros_(linear.bias)

    def forward(self, texts: Tensor, tokens: Tensor, hidden: Tensor) -> Tensor:
        """For dense (studies, tokens, embedding), of which some are `hidden`: (studies, texts, embedding)."""
        memory = _Projected(*self._keys_and_values(tokens))
        return self.merge(memory.read(attention_weights(memory.scores(self.queries(texts)), hidden[:, None, None])))

    def queries(self, texts: Tensor) -> Tensor:
        """(texts, embedding) -> (heads, texts, size)."""
        queries = self.query(self.query_norm(texts)).unflatten(1, (self.heads, -1)).transpose(0, 1)
        return queries * queries.shape[2] ** -0.5

    def memories(self, tokens: Tensor, lengths: Sequence[int], texts: int) -> Iterator[Memory]:
        """Each study's memory, in the order that costs less for this many texts a study."""
        if absorbing_pays(texts, sum(lengths) / len(lengths), self.heads, self.embedding):
            key, value = self._maps()
            return (_Absorbed(self._standardised(own), key, value) for own in tokens.split(list(lengths)))
        return map(_Projected, *(each.split(list(lengths)) for each in self._keys_and_values(tokens)), strict=True)

    def merge(self, read: Tensor) -> Tensor:
        """(..., heads, texts, size) -> (..., texts, embedding)."""
        return self.out(read.transpose(-3, -2).flatten(read.ndim - 2))

    def _standardised(self, tokens: Tensor) -> Tensor:
        """The part that the two LayerNorms share."""
        return F.layer_norm(tokens, (self.embedding,), eps=self.key_norm.eps).to(tokens.dtype)

    def _maps(self) -> list[_Map]:
        maps = []
        for norm, linear in ((self.key_norm, self.key), (self.value_norm, self.value)):
            weight, bias = linear.weight * norm.weight, linear.bias + (linear.weight * norm.bias).sum(1)
            maps.append(_Map(weight.unflatten(0, (self.heads, -1)), bias.unflatten(0, (self.heads, -1))))
        return maps

    def _keys_and_values(self, tokens: Tensor) -> list[Tensor]:
        """Each (..., tokens, heads, size)."""
        maps, tokens = self._maps(), self._standardised(tokens)
        mapped = (F.linear(tokens, weight.flatten(0, 1), bias.flatten()) for weight, bias in maps)
        return [each.unflatten(tokens.ndim - 1, (self.heads, -1)) for each in mapped]
