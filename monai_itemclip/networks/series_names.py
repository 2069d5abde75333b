"""A vector for a series' name, such as "AX_FLAIR", read character by character."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..registry import Stored
from .blocks import Block, sine_code

# The alphabet, the length and the defaults are those of the published models, so that their weights load.
_IDS = {character: number for number, character in enumerate("abcdefghijklmnopqrstuvwxyz_+-0123456789.*(),", 1)}
_OTHER, _END, _LENGTH, _POSITION_WIDTH = 45, 46, 109, 10


class SeriesNameEncoder(Stored, nn.Module):
    position: Tensor

    def __init__(self, width: int = 256, depth: int = 3, heads: int = 4, hidden: int | None = None) -> None:
        super().__init__()
        self.width = width
        self.characters = nn.Embedding(_END + 1, width - _POSITION_WIDTH)
        self.register_buffer("position", sine_code(_LENGTH + 1, _POSITION_WIDTH), persistent=False)
        self.blocks = nn.ModuleList(Block(width, heads, hidden, eps=1e-5, qkv_bias=False) for _ in range(depth))

    def forward(self, names: Sequence[str]) -> Tensor:
        device = self.position.device
        spelled = {name: [*(_IDS.get(c, _OTHER) for c in name.lower()[:_LENGTH]), _END] for name in names}
        lengths = [len(ids) for ids in spelled.values()]
        last = dict(zip(spelled, itertools.accumulate(lengths), strict=True))
        ids = torch.tensor([number for ids in spelled.values() for number in ids]).to(device, non_blocking=True)
        x = torch.cat([self.characters(ids), torch.cat([self.position[:length] for length in lengths])], 1)
        for block in self.blocks:
            x = block(x, lengths)
        return x.index_select(0, torch.tensor([last[name] - 1 for name in names]).to(device, non_blocking=True))
