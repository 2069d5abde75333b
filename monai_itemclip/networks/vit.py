"""The hierarchical ViT of HLIP (Zhao et al., arXiv 2505.21862), on packed studies."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ..registry import Stored
from ..structures import Embeddings, Shape, StudyBatch, derived_seed
from .blocks import Block, Survivors, sine_code
from .histograms import Atlas, histograms
from .series_names import SeriesNameEncoder

MEAN, STD = 0.449, 0.226
_STEM_SHARE = 0.3  # beside a histogram; edges at random offsets would drown it at the start

Groups = list[list[int]]  # for each study, the number of patches in each group that attends together


def normalised(voxels: Tensor, dtype: torch.dtype) -> Tensor:
    return voxels.to(dtype, copy=True).mul_(1 / (255 * STD)).sub_(MEAN / STD)


def repeated(rows: Tensor, counts: Sequence[int]) -> Tensor:
    index = torch.from_numpy(np.repeat(np.arange(len(counts)), counts))
    return rows.index_select(0, index.to(rows.device, non_blocking=True))


def check_patches(batch: StudyBatch, grid: Shape, patch_shape: Shape) -> None:
    if (batch.grid, batch.patches.shape[1:]) != (grid, patch_shape):
        raise ValueError(
            f"expected a grid of {grid} patches of {patch_shape} (channels first), found {batch.grid} of "
            f"{tuple(batch.patches.shape[1:])}. Give the network and the loader the same shape, patch and channels."
        )


class StudyEncoder(Stored, nn.Module):
    """Encodes any number of series a study, in 3D or, with a depth of 1, in 2D.

    Args:
        shape, patch: depth, rows and columns of a series and of a patch.
        local: what most layers attend within: "slab" (one depth of a series), "series" or "study".
        study_layers: the layers that attend over the whole study; by default every third, ending with the last.
        drop_path: its rate at the last layer, rising from 0 at the first.
        series_names: adds a vector of each series' name to its patches.
        histogram_bins: also embeds how many of a patch's voxels lie in each of this many ranges of value. Without
            pretrained weights, a small network otherwise spends most of its training on finding what is blood or air.
        recompute: activation checkpointing, for a study that is too large on its own.
        atlas: the histograms go through an `Atlas`, which `fit_atlas` fits before training.
    """

    position: Tensor

    def __init__(
        self,
        shape: Sequence[int],
        patch: Sequence[int],
        channels: int = 1,
        width: int = 768,
        depth: int = 12,
        heads: int = 12,
        embedding: int = 512,
        local: str = "series",
        study_layers: Sequence[int] | None = None,
        drop_path: float = 0.0,
        series_names: SeriesNameEncoder | None = None,
        hidden: int | None = None,
        eps: float = 1e-6,
        layer_scale: bool = False,
        histogram_bins: int = 0,
        recompute: bool = False,
        atlas: bool = False,
    ) -> None:
        super().__init__()
        if local not in ("slab", "series", "study"):
            raise ValueError(f"expected local to be slab, series or study, found {local!r}")
        self.grid = tuple(n // p for n, p in zip(shape, patch, strict=True))
        self.patch_shape, self.embedding, self.recompute = (channels, *patch), embedding, recompute
        study_layers = range(depth - 1, -1, -3) if study_layers is None else study_layers
        self.scopes = ["study" if layer in study_layers else local for layer in range(depth)]
        self.drop_rates = np.linspace(0, drop_path, depth)

        self.stem = nn.Linear(math.prod(self.patch_shape), width)
        self.histogram = nn.Linear(channels * histogram_bins, width, bias=False) if histogram_bins else None
        self.bins = histogram_bins
        self.atlas = Atlas(math.prod(self.grid), channels, histogram_bins) if atlas and histogram_bins else None
        self.register_buffer("position", sine_grid(self.grid, width))
        self.summary = nn.Parameter(torch.zeros(width))
        self.series_names = series_names
        self.name_projection = None if series_names is None else nn.Linear(series_names.width, width)
        self.blocks = nn.ModuleList(Block(width, heads, hidden, eps, layer_scale=layer_scale) for _ in range(depth))
        self.norm = nn.LayerNorm(width, eps)
        self.projection = nn.Linear(width, embedding, bias=False)
        nn.init.normal_(self.summary, std=0.02)

    def forward(self, batch: StudyBatch) -> Embeddings:
        check_patches(batch, self.grid, self.patch_shape)
        x = self.embed(batch.patches, batch.cells)
        if (names := self.name_vectors([series.name for series in batch.series])) is not None:
            x = x + repeated(names, [series.length for series in batch.series])

        scopes: dict[str, Groups] = {
            "slab": [[slab for series in study.series for slab in series.slabs] for study in batch.studies],
            "series": [[series.length for series in study.series] for study in batch.studies],
            "study": [[length] for length in batch.lengths],
        }
        groups = scopes[self.scopes[0]]
        x = _joined([self.summary[None]] * len(batch), x.split(_flat(groups)), groups)
        survival = self._survival(batch)
        for layer, (block, scope) in enumerate(zip(self.blocks, self.scopes, strict=True)):
            x, groups = _regrouped(x, groups, scopes[scope]), scopes[scope]
            lengths = [1 + length for length in _flat(groups)]
            taken = None
            if survival is not None and (rate := float(self.drop_rates[layer])):
                taken = [_survivors(kept, groups, 1 / (1 - rate), x.device) for kept in survival[layer].T]
            recompute = self.recompute and torch.is_grad_enabled()
            x = checkpoint(block, x, lengths, taken, use_reentrant=False) if recompute else block(x, lengths, taken)

        summaries, patches = _parted(x, groups)
        studies, tokens = self.head(torch.cat([*summaries, *patches])).split([len(batch), len(batch.patches)])
        return Embeddings(studies, tokens, batch.lengths)

    def embed(self, patches: Tensor, cells: Tensor) -> Tensor:
        """(..., *patch_shape) on 0 to 255, each at its cell of the grid -> (..., width)."""
        x = self.stem(normalised(patches, self.position.dtype).flatten(patches.ndim - 4))
        if self.histogram is not None:
            counts = histograms(patches, self.bins).to(self.position.dtype)
            x = _STEM_SHARE * x + self.histogram(counts if self.atlas is None else self.atlas(counts, cells))
        return x + self.position[cells]

    def name_vectors(self, names: Sequence[str]) -> Tensor | None:
        """What is added to the patches of each series."""
        if self.series_names is None or self.name_projection is None:
            return None
        return self.name_projection(self.series_names(names))

    def head(self, x: Tensor) -> Tensor:
        return self.projection(self.norm(x))

    def layer_outputs(self, patches: Tensor, cells: Tensor) -> Iterator[Tensor]:
        """For one series alone: its summary and then its patches, after each layer in turn."""
        x = torch.cat([self.summary[None], self.embed(patches, cells)])
        for block in self.blocks:
            yield (x := block(x, [len(x)]))

    def _survival(self, batch: StudyBatch) -> np.ndarray | None:
        """Which branches each study takes under drop path, (layers, studies, 2), drawn from each study's own seed."""
        if not self.training or not self.drop_rates.any():
            return None
        seeds = [study.step_seed() for study in batch.studies]
        draws = [np.random.default_rng(derived_seed(seed, "path")).random((len(self.blocks), 2)) for seed in seeds]
        return np.stack(draws, 1) >= self.drop_rates[:, None, None]


def _survivors(kept: np.ndarray, groups: Groups, factor: float, device: torch.device) -> Survivors:
    lengths = [1 + length for study, taken in zip(groups, kept, strict=True) if taken for length in study]
    if kept.all():
        return Survivors(lengths, None, factor)
    rows = np.flatnonzero(np.repeat(kept, [sum(study) + len(study) for study in groups]))
    return Survivors(lengths, torch.from_numpy(rows).to(device, non_blocking=True), factor)


def _flat(groups: Groups) -> list[int]:
    return [length for study in groups for length in study]


def _joined(summaries: Sequence[Tensor], patches: Sequence[Tensor], groups: Groups) -> Tensor:
    """Each group's patches behind a copy of its study's summary."""
    copies = [summary for summary, study in zip(summaries, groups, strict=True) for _ in study]
    return torch.cat([piece for pair in zip(copies, patches, strict=True) for piece in pair])


def _parted(x: Tensor, groups: Groups) -> tuple[list[Tensor], Sequence[Tensor]]:
    """Each study's mean summary, and each group's patches."""
    pieces = x.split([size for length in _flat(groups) for size in (1, length)])
    copies = iter(pieces[::2])
    return [torch.cat(list(itertools.islice(copies, len(study)))).mean(0, True) for study in groups], pieces[1::2]


def _regrouped(x: Tensor, old: Groups, new: Groups) -> Tensor:
    if old == new:
        return x
    summaries, patches = _parted(x, old)
    return _joined(summaries, torch.cat(list(patches)).split(_flat(new)), new)


def sine_grid(grid: Sequence[int], width: int) -> Tensor:
    """A position table for training from scratch: a share of the width for each axis."""
    shares = [len(part) for part in np.array_split(np.arange(width), len(grid))]
    cells = torch.cartesian_prod(*map(torch.arange, grid))
    # A period near the grid's size, so that every feature varies over it.
    codes = [sine_code(length, share, period=length) for length, share in zip(grid, shares, strict=True)]
    return torch.cat([code[index] for code, index in zip(codes, cells.T, strict=True)], 1)
