"""A small text tower that needs no download: for phantoms, and for findings written from a few templates."""

import functools
import hashlib
import warnings
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..records import Record
from ..registry import Stored
from .vocabulary import Vocabulary, words


class WordEncoder(Stored, nn.Module):
    """A bag of words through a small network. It ignores word order and words that it has not learnt.

    Its flags and rows show which words it learnt. So it learns only those that its `Vocabulary` admits, and any other
    word leaves no trace.
    """

    trained: Tensor

    def __init__(self, embedding: int = 64, width: int = 64, buckets: int = 4096) -> None:
        super().__init__()
        self.embedding = embedding
        self.words = nn.Embedding(buckets, width)
        self.register_buffer("trained", torch.zeros(buckets, dtype=torch.bool))
        self.norm = nn.LayerNorm(width)
        self.mix = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        self.projection = nn.Linear(width, embedding, bias=False)
        nn.init.normal_(self.words.weight, std=0.02)
        self.vocabulary, self.characters = Vocabulary(), True
        self.register_load_state_dict_pre_hook(_whole_words_unless_stated)

    def forward(self, texts: Sequence[str]) -> Tensor:
        bags = [words(text, self.characters) for text in texts]
        if self.training:
            bags = [list(filter(self.vocabulary.admits, bag)) for bag in bags]
        hashes = torch.tensor([_hashes(word) for bag in bags for word in bag], dtype=torch.int64).view(-1, 2)
        rows = (hashes % len(self.trained)).to(self.trained.device, non_blocking=True)
        ends = torch.tensor([0, *map(len, bags)]).cumsum(0)
        if self.training:
            self.trained[rows] = True
        known = self.trained[rows].all(1, keepdim=True)
        if not self.training:
            for text, flags in zip(texts, known.cpu().split(list(map(len, bags))), strict=True):
                if not flags.any():
                    warnings.warn(
                        f"no word of {text!r} is known to the model, so its score means nothing", stacklevel=2
                    )
        weights = known.expand(-1, 2).flatten().to(self.words.weight)
        offsets = (2 * ends[:-1]).to(rows.device, non_blocking=True)
        x = self.norm(
            F.embedding_bag(rows.flatten(), self.words.weight, offsets, mode="sum", per_sample_weights=weights)
        )
        return self.projection(x + self.mix(x))

    def count_words(self, records: Sequence[Record], normal_text: str) -> Vocabulary:
        self.vocabulary.count(records, normal_text)
        return self.vocabulary

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.characters)

    def set_extra_state(self, state: Tensor) -> None:
        self.characters = bool(state)


def _whole_words_unless_stated(_: WordEncoder, state: dict[str, Any], prefix: str, *__: object) -> None:
    state.setdefault(f"{prefix}_extra_state", torch.tensor(False))  # files of the first release


@functools.lru_cache(maxsize=1 << 16)
def _hashes(word: str) -> tuple[int, int]:
    """Two rows a word, so that two words that share one are still told apart."""
    return divmod(int.from_bytes(hashlib.blake2b(word.encode(errors="replace"), digest_size=8).digest()), 2**32)
