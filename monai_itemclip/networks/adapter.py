"""One of MONAI's dense networks as the vision tower."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from monai.networks import nets
from torch import Tensor, nn

from ..settings import Stored
from ..structures import Embeddings, StudyBatch
from .vit import normalised, repeated


class BackboneAdapter(Stored, nn.Module):
    """Runs a MONAI backbone on each series, and gives a token for each patch of the batch.

    Dropped patches are black to the backbone and give no token. A study's vector is the mean of its tokens.

    Args:
        backbone: the class in `monai.networks.nets`; "ViT".
        arguments: for that class, apart from the sizes that follow from `shape`, `patch` and `channels`.
    """

    def __init__(
        self,
        backbone: str,
        shape: Sequence[int],
        patch: Sequence[int],
        channels: int = 1,
        embedding: int = 512,
        arguments: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        if backbone != "ViT":
            raise ValueError(f"expected the backbone to be ViT, found {backbone!r}")
        self.embedding = embedding
        self.backbone = nets.ViT(channels, tuple(shape), tuple(patch), classification=False, **(arguments or {}))
        for block in self.backbone.blocks:  # never used, and DDP stops at a parameter without a gradient
            for name in ("norm_cross_attn", "cross_attn"):
                setattr(block, name, None)
        self.projection = nn.Linear(self.backbone.norm.normalized_shape[0], embedding, bias=False)

    def forward(self, batch: StudyBatch) -> Embeddings:
        series = [series.length for series in batch.series]
        places = batch.cells + math.prod(batch.grid) * repeated(torch.arange(len(series)).to(batch.cells), series)
        features, _ = self.backbone(normalised(_dense(batch, places), self.projection.weight.dtype))
        tokens = self.projection(features.flatten(0, 1)[places])
        return Embeddings(torch.stack([own.mean(0) for own in tokens.split(batch.lengths)]), tokens, batch.lengths)


def _dense(batch: StudyBatch, places: Tensor) -> Tensor:
    """(series, channels, depth, rows, columns)."""
    blocks = batch.patches.new_zeros(len(batch.series) * math.prod(batch.grid), *batch.patches.shape[1:])
    blocks[places] = batch.patches
    blocks = blocks.unflatten(0, (-1, *batch.grid)).permute(0, 4, 1, 5, 2, 6, 3, 7)
    return blocks.flatten(6, 7).flatten(4, 5).flatten(2, 3)
