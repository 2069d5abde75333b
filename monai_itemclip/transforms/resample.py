"""Reorient, resize, pad and crop in one separable pass that computes only the output."""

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
        beyond = np.abs(at - at.clip(low, high))
        (inside,) = np.nonzero(beyond <= beyond.min() + 1e-6)  # a slab thinner than a voxel goes into the nearest
        at = at[inside, None].clip(low, high)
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
    # Only the box that the output draws on is ever converted.
    box = [slice(int(index.min()), int(index.max()) + 1) for index, _, _ in (rows, columns)]
    image = image[:, :, box[0], box[1]]
    row_taps, column_taps = (rows[0] - box[0].start, rows[1]), (columns[0] - box[1].start, columns[1])
    out = torch.from_numpy(np.full((len(image), *(axis.size for axis in axes)), fill, np.float32))
    chunk = max(1, _CHUNK_VOXELS // image[0, 0].numel())
    for source, target in zip(image, out[:, depth[2], rows[2], columns[2]], strict=True):
        for index, weight, part in zip(depth[0].split(chunk), depth[1].split(chunk), target.split(chunk), strict=True):
            needed, index = index.unique(return_inverse=True)
            slices = torch.empty(len(needed), *source.shape[1:])
            for row, number in zip(slices, needed.tolist(), strict=True):
                row.copy_(source[number])
            planes = _mix(_mix(slices, index, weight), *row_taps, stacked=True)
            part.copy_(_mix_columns(planes, *column_taps))
    return out, to_source


def _mix(image: Tensor, index: Tensor, weight: Tensor, stacked: bool = False) -> Tensor:
    """Weighted sums along the first axis or, if `stacked`, the second: an embedding bag, which is one fused kernel."""
    if stacked:
        index = (index + image.shape[1] * torch.arange(len(image))[:, None, None]).flatten(0, 1)
        return _mix(image.flatten(0, 1), index, weight.repeat(len(image), 1)).unflatten(0, (len(image), -1))
    return F.embedding_bag(index, image.flatten(1), mode="sum", per_sample_weights=weight).unflatten(1, image.shape[1:])


def _mix_columns(image: Tensor, index: Tensor, weight: Tensor) -> Tensor:
    taps = (image.gather(2, tap.expand(*image.shape[:2], -1)) for tap in index.T.contiguous())
    total = next(taps).mul_(weight[:, 0].contiguous())
    for values, share in zip(taps, weight.T[1:].contiguous(), strict=True):
        total.addcmul_(values, share)
    return total
