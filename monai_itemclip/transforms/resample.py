"""Reorient, resize, pad and crop in one separable pass that computes only the output."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

_CHUNK_VOXELS = 1 << 20  # keeps the float copies small enough for the processor's cache


@dataclass(frozen=True)
class Axis:
    """An output axis: its voxel n lies at `start + n * step` along the source axis, counted after any flip."""

    source: int
    flipped: bool
    size: int
    start: float
    step: float
    mode: str = "linear"  # or "nearest", or "area", which also averages what a long step passes over
    span: tuple[float, float] | None = None  # beyond it lies padding; by default the source's outer faces

    def taps(self, length: int) -> tuple[Tensor, Tensor, slice]:
        """The source indices and weights of the output voxels that lie in the source, and which those are."""
        at = self.start + self.step * np.arange(self.size)
        low, high = self.span or (-0.5, length - 0.5)
        (inside,) = np.nonzero((at >= low - 1e-6) & (at <= high + 1e-6))
        at = at[inside, None]
        if self.mode == "nearest":
            index, weight = np.floor(at + 0.5 + 1e-6), np.ones_like(at)
        else:
            reach = max(1.0, self.step) if self.mode == "area" else 1.0
            index = np.floor(at - reach) + 1 + np.arange(np.ceil(2 * reach))
            weight = np.maximum(0, 1 - np.abs(index - at) / reach)
            weight /= weight.sum(1, keepdims=True)
        index = index.clip(0, length - 1).astype(np.int64)
        index = length - 1 - index if self.flipped else index
        return torch.from_numpy(index), torch.from_numpy(weight).float(), slice(inside[0], inside[-1] + 1)


def resample(image: Tensor, axes: Sequence[Axis], fill: float) -> tuple[Tensor, np.ndarray]:
    """(channels, i, j, k) of any type -> float (channels, depth, rows, columns), and the map back to (i, j, k)."""
    to_source = np.zeros((4, 4))
    to_source[3, 3] = 1
    for place, axis in enumerate(axes):
        sign, origin = (-1, image.shape[1 + axis.source] - 1) if axis.flipped else (1, 0)
        to_source[axis.source, [place, 3]] = sign * axis.step, origin + sign * axis.start

    image = image.permute(0, *(1 + axis.source for axis in axes))
    depth, rows, columns = (axis.taps(length) for axis, length in zip(axes, image.shape[1:], strict=True))
    out = torch.full((len(image), *(axis.size for axis in axes)), fill, dtype=torch.float32)
    chunk = max(1, _CHUNK_VOXELS // image[0, 0].numel())
    for source, target in zip(image, out[:, depth[2], rows[2], columns[2]], strict=True):
        for index, weight, part in zip(depth[0].split(chunk), depth[1].split(chunk), target.split(chunk), strict=True):
            needed, index = index.unique(return_inverse=True)
            slices = torch.empty(len(needed), *source.shape[1:])
            for row, number in zip(slices, needed.tolist(), strict=True):
                row.copy_(source[number])
            for plane, result in zip(_mix(slices, index, weight), part, strict=True):
                result.copy_(_mix(_mix(plane, *rows[:2]).T.contiguous(), *columns[:2]).T)
    return out, to_source


def _mix(image: Tensor, index: Tensor, weight: Tensor) -> Tensor:
    # A weighted sum of a few rows is an embedding bag, for which torch has one fused kernel.
    return F.embedding_bag(index, image.flatten(1), mode="sum", per_sample_weights=weight).unflatten(1, image.shape[1:])
