"""The network: two towers, a cross-attention between them, and the scale and bias of the pair loss."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..records import NORMAL_TEXT, Record
from ..registry import Stored
from ..structures import Embeddings, Pairs, PairScores, StudyBatch
from .cross_attention import CrossAttention, attention_weights
from .precision import at_least_float32

MAX_LOG_SCALE = math.log(100)
_SCORES_A_CALL = 1 << 23  # bounds the memory of many prompts on a large study


class ItemCLIP(Stored, nn.Module):
    """ItemizedCLIP's network (Lyu et al., arXiv 2512.11141).

    Args:
        vision: turns a `StudyBatch` into `Embeddings`.
        text: turns a list of texts into (texts, embedding).
        attention: None scores by the study's one vector, as CLIP does, and gives no maps.
        estimator: gives `ConfidenceScaledLoss` a confidence for each study and its caption.
    """

    def __init__(
        self,
        vision: nn.Module,
        text: nn.Module,
        attention: CrossAttention | None,
        log_scale: float = 2.65926,
        bias: float = -10.0,
        estimator: nn.Module | None = None,
    ) -> None:
        super().__init__()
        sizes = {type(part).__name__: getattr(part, "embedding", None) for part in (vision, text, attention, estimator)}
        if len({size for size in sizes.values() if isinstance(size, int)}) > 1:
            raise ValueError(f"expected one embedding size in all parts of the network, found {sizes}")
        self.vision, self.text, self.attention, self.estimator = vision, text, attention, estimator
        self.log_scale, self.bias = (
            nn.Parameter(torch.tensor(float(log_scale))),
            nn.Parameter(torch.tensor(float(bias))),
        )

    def forward(self, batch: StudyBatch, texts: Tensor | None = None, studies: Tensor | None = None) -> PairScores:
        """Score the batch's pairs. `texts` are the vectors of `batch.pairs.texts`, if they are known already.

        `studies` are the vectors of the whole batch's studies, if this is a part of one and the loss needs them.
        """
        if batch.pairs is None:
            raise ValueError("the batch has no pairs; use a PairSampler as the trainer's prepare_batch")
        if texts is None and self.training:
            count_words(self.text, batch.records)
        texts = self.text(batch.pairs.texts) if texts is None else texts
        embeddings = self.vision(batch)
        scores = self.pair_scores(embeddings, texts, batch.pairs)
        if self.estimator is not None and (captions := batch.pairs.captions) is not None:
            places, known = batch.pairs.places, texts[captions]
            confidence = self.estimator(_unit(embeddings.studies), _unit(known[places]))
            if studies is not None:
                others = self.estimator(_unit(studies), _unit(known)).detach()
            else:
                others = confidence.new_zeros(len(captions))
            scores = replace(scores, log_confidence=others.index_put((places,), confidence))
        return scores if studies is None else replace(scores, whole=_products(_unit(studies), _unit(texts.detach())))

    def pair_scores(self, embeddings: Embeddings, texts: Tensor, pairs: Pairs) -> PairScores:
        unit = _unit(texts)
        cosines: dict[str, Any] = {"overall": _products(_unit(embeddings.studies), unit)}
        if self.attention is not None:
            local, key = self._attend(self.attention, embeddings, texts, pairs)
            paired = F.embedding(pairs.text, unit)
            cosines["local"] = (local * paired).sum(2)
            cosines["key"] = None if key is None else (key * paired).sum(2)
            cosines["within"] = _products(local[:, : pairs.max_findings], paired[:, : pairs.max_findings])
        # The value is held in range, and the gradient passes, so that a plain loop needs no clamp of its own.
        log_scale = self.log_scale + (self.log_scale.clamp(0, MAX_LOG_SCALE) - self.log_scale).detach()
        return PairScores(pairs, log_scale.exp(), self.bias, **cosines)

    def similarity(self, embeddings: Embeddings, texts: Tensor) -> Tensor:
        """TCSim of every study with every text: (studies, texts)."""
        if self.attention is None:
            return _products(_unit(embeddings.studies), _unit(texts))
        return torch.stack([scores for scores, _ in self.attend(embeddings, texts, maps=False)])

    def attend(self, embeddings: Embeddings, texts: Tensor, maps: bool = True) -> Iterator[tuple[Tensor, Tensor]]:
        """For each study, its TCSim with each text, and the attention maps (texts, tokens); empty without `maps`."""
        if (attention := self.attention) is None:
            raise ValueError("this model has no cross-attention, so it gives no attention maps")
        queries, unit = attention.queries(texts), _unit(texts)
        memories = attention.memories(embeddings.tokens, embeddings.lengths, len(texts))
        for memory, length in zip(memories, embeddings.lengths, strict=True):
            read, averaged = [], []
            for some in queries.split(max(1, _SCORES_A_CALL // (attention.heads * length)), 1):
                weights = attention_weights(memory.scores(some)) if maps else None
                read.append(memory.found(some) if weights is None else memory.read(weights))
                averaged.append(unit.new_empty(0) if weights is None else weights.mean(0))
            yield (_unit(attention.merge(torch.cat(read, 1))) * unit).sum(1), torch.cat(averaged)

    @staticmethod
    def _attend(
        attention: CrossAttention, embeddings: Embeddings, texts: Tensor, pairs: Pairs
    ) -> tuple[Tensor, Tensor | None]:
        """What each pair finds under its random mask, and among its key tokens. One score matrix serves both."""
        real = np.arange(pairs.text.shape[1]) < np.array(pairs.counts)[:, None]
        places = torch.from_numpy(np.flatnonzero(real)).to(texts.device, non_blocking=True)
        queries = attention.queries(texts).index_select(1, pairs.text.flatten()[places]).split(list(pairs.counts), 1)
        memories = attention.memories(embeddings.tokens, embeddings.lengths, max(pairs.counts))
        local, key = [], []
        for study, (memory, length) in enumerate(zip(memories, embeddings.lengths, strict=True)):
            scores = memory.scores(queries[study])
            weights = attention_weights(scores, pairs.hidden(study, attention.heads, length))
            local.append(memory.read(weights))
            if pairs.key_fraction is not None:
                count = max(1, int(pairs.key_fraction * length))
                at = weights.detach().sum(0).topk(count, sorted=False).indices
                key.append(memory.read(attention_weights(scores.gather(2, at.expand(attention.heads, -1, -1))), at))

        def by_study(read: list[Tensor]) -> Tensor:
            found = _unit(attention.merge(torch.cat(read, 1)))
            return found.new_zeros(real.size, found.shape[1]).index_copy(0, places, found).unflatten(0, real.shape)

        return by_study(local), by_study(key) if key else None


def count_words(text: Any, records: Sequence[Record], normal_text: str = NORMAL_TEXT) -> list[Any]:
    """Show training studies to each part of a text tower that has `count_words`, and give their vocabularies."""
    return [part.count_words(records, normal_text) for part in text.modules() if hasattr(part, "count_words")]


def _unit(vectors: Tensor) -> Tensor:
    return F.normalize(at_least_float32(vectors), dim=-1)


def _products(left: Tensor, right: Tensor) -> Tensor:
    # Outside autocast: the loss multiplies a cosine's rounding error by up to 100.
    with torch.autocast(left.device.type, enabled=False):
        return left @ right.mT
