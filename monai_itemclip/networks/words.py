"""A small text tower that needs no download: for phantoms, and for findings written from a few templates."""

import functools
import hashlib
import re
import warnings
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..settings import Stored

_WORD = re.compile(r"[^\W\d_]+|\d+")


class WordEncoder(Stored, nn.Module):
    """A bag of words through a small network. It ignores word order and words that training never saw.

    Words are hashed, so the model holds no vocabulary taken from reports.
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

    def forward(self, texts: Sequence[str]) -> Tensor:
        words = [_WORD.findall(text.lower()) for text in texts]
        hashes = torch.tensor([_hashes(word) for text in words for word in text], dtype=torch.int64).view(-1, 2)
        rows = (hashes % len(self.trained)).to(self.trained.device, non_blocking=True)
        ends = torch.tensor([0, *map(len, words)]).cumsum(0)
        if self.training:
            self.trained[rows] = True
        known = self.trained[rows].all(1, keepdim=True)
        if not self.training:
            for text, flags in zip(texts, known.cpu().split(list(map(len, words))), strict=True):
                if not flags.any():
                    warnings.warn(f"no word of {text!r} occurred in training, so its score means nothing", stacklevel=2)
        weights = known.expand(-1, 2).flatten().to(self.words.weight)
        offsets = (2 * ends[:-1]).to(rows.device, non_blocking=True)
        x = self.norm(
            F.embedding_bag(rows.flatten(), self.words.weight, offsets, mode="sum", per_sample_weights=weights)
        )
        return self.projection(x + self.mix(x))


@functools.lru_cache(maxsize=1 << 16)
def _hashes(word: str) -> tuple[int, int]:
    """Two rows a word, so that two words that share one are still told apart."""
    return divmod(int.from_bytes(hashlib.blake2b(word.encode(errors="replace"), digest_size=8).digest()), 2**32)
