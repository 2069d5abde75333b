"""Ultrasound-CLIP's attribute graph (arXiv 2604.01749), around any text tower."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..registry import Stored
from ..structures import derived_seed
from .captions import Caption
from .tagger import Tagger
from .taxonomy import Taxonomy

FIRST_GATE, MAX_GATE = 0.05, 0.2


class _GraphLayer(nn.Module):
    """A node's own state beside its neighbours' mean. Without the former, each side's nodes would become equal."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.own, self.neighbours, self.norm = nn.Linear(width, width), nn.Linear(width, width), nn.LayerNorm(width)

    def forward(self, nodes: Tensor, edges: Tensor) -> Tensor:
        return self.norm(nodes + nn.functional.gelu(self.own(nodes) + self.neighbours(edges @ nodes)))


class GraphTextEncoder(Stored, nn.Module):
    """t' = LayerNorm(t + gate tanh(linear(what t finds in its graph))). A text with no graph gives LayerNorm(t).

    A graph joins each diagnosis to each other label. In training, a `Caption` brings its study's labels. Any other
    text, and every text outside training, has only the labels that its own words name.

    Args:
        text: the tower that gives t.
        taxonomy: `Taxonomy.types`, which travels in the model file.
        dropout: the share of training texts that go without their graph, so that such texts work too.
    """

    def __init__(
        self,
        text: nn.Module,
        taxonomy: Mapping[str, Mapping[str, Any]],
        width: int = 128,
        layers: int = 2,
        heads: int = 8,
        dropout: float = 0.25,
    ) -> None:
        super().__init__()
        embedding: Any = text.embedding
        if embedding % heads or not 0 <= dropout < 1:
            raise ValueError(
                f"expected an embedding that divides by {heads} and a dropout from 0 to below 1, "
                f"found {embedding} and {dropout}"
            )
        self.text, self.embedding, self.dropout, self.steps = text, embedding, dropout, 0
        self.taxonomy = Taxonomy(taxonomy)
        self.tagger, self.diagnoses = Tagger(self.taxonomy), len(next(iter(taxonomy.values()))["labels"])
        self.nodes = nn.Embedding(len(self.taxonomy.labels), width)
        self.layers = nn.ModuleList(_GraphLayer(width) for _ in range(layers))
        self.pooling = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 1, bias=False))
        self.attention = nn.MultiheadAttention(embedding, heads, kdim=width, vdim=width, batch_first=True)
        self.fusion, self.norm = nn.Linear(embedding, embedding), nn.LayerNorm(embedding)
        self.gate_logit = nn.Parameter(torch.tensor(math.log(FIRST_GATE / (MAX_GATE - FIRST_GATE))))

    @property
    def gate(self) -> Tensor:
        return MAX_GATE * self.gate_logit.sigmoid()

    def forward(self, texts: Sequence[str]) -> Tensor:
        vectors, graphs = self.text(texts), [self._labels(text) for text in texts]
        self.steps += self.training
        size = max([1, *map(len, graphs)])
        labels = torch.tensor([[*graph, *[-1] * (size - len(graph))] for graph in graphs], dtype=torch.int64)
        labels = labels.view(len(texts), size).to(vectors.device, non_blocking=True)
        keys, seen = self.encode(labels)
        found, _ = self.attention(vectors[:, None], keys, keys, key_padding_mask=~seen, need_weights=False)
        return self.norm(vectors + self.gate * self.fusion(found[:, 0]).tanh() * (labels[:, :1] >= 0))

    def encode(self, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Each graph's summary and then its nodes, and which of those are real. `labels` is padded with -1.

        The text attends over the nodes too, since attention over a single key would ignore its query.
        """
        real, diagnosis = labels >= 0, labels < self.diagnoses
        nodes = self.nodes(labels.clamp(min=0))
        edges = ((diagnosis[:, :, None] != diagnosis[:, None]) & real[:, None]).to(nodes)
        edges = edges / edges.sum(2, keepdim=True).clamp(min=1)
        for layer in self.layers:
            nodes = layer(nodes, edges)
        scores = self.pooling(nodes)
        weights = scores.masked_fill(~real[..., None], torch.finfo(scores.dtype).min).softmax(1)
        keys = torch.cat([(weights * nodes).sum(1, keepdim=True), nodes], 1)
        return keys, nn.functional.pad(real, (1, 0), value=True)

    def _labels(self, text: str) -> Sequence[int]:
        # Keyed by the step and the text, so that the draw is the same on whichever rank encodes it.
        if self.training and derived_seed(self.steps, str(text)) % 1000 < 1000 * self.dropout:
            return ()
        if self.training and isinstance(text, Caption):
            if unknown := [label for label in text.labels if label not in self.taxonomy.numbers]:
                raise ValueError(f"the model's taxonomy has no {unknown[0]}; train it with the taxonomy it began with")
            return [self.taxonomy.numbers[label] for label in text.labels]
        return _named(self.tagger, str(text))

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.steps)

    def set_extra_state(self, state: Tensor) -> None:
        self.steps = int(state)


@functools.lru_cache(maxsize=1 << 16)
def _named(tagger: Tagger, text: str) -> tuple[int, ...]:
    return tagger.taxonomy.numbered(tagger(text))
