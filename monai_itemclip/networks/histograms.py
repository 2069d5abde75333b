"""How many of a patch's voxels lie in each range of value, and how unusual that is at its place."""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..structures import StudyBatch

_FLOOR = 0.1  # of a variance, so that a count that never varied is not infinitely unusual
_UNUSUAL, _STEP = 2.5, 5.0  # past this many deviations, a value is raised by up to this many more


def histograms(patches: Tensor, bins: int) -> Tensor:
    """(..., channels, depth, rows, columns) on 0 to 255 -> (..., channels x bins): the log of 1 + each count."""
    voxels = patches.flatten(patches.ndim - 3)
    if voxels.is_floating_point():
        index = (voxels.clamp(0, 255) * bins / 256).long()
    else:
        index = voxels.long().mul_(bins).bitwise_right_shift_(8)
    zero = index[..., :1] * 0.0  # not made afresh, or a trace would keep its device
    counts = F.pad(zero, (0, bins - 1)).scatter_add(index.ndim - 1, index, (zero + 1).expand_as(index))
    return counts.flatten(index.ndim - 2).log1p()


class Atlas(nn.Module):
    """Standardises each patch's histogram by the training scans' mean and spread at the same place.

    Air or calcium is common in a head, but not everywhere in it.
    """

    mean: Tensor
    gain: Tensor

    def __init__(self, cells: int, channels: int, bins: int) -> None:
        super().__init__()
        self.bins = bins
        self.register_buffer("mean", torch.zeros(cells, channels * bins))
        self.register_buffer("gain", torch.ones(cells, channels * bins))

    def forward(self, histograms: Tensor, cells: Tensor) -> Tensor:
        z = (histograms - self.mean[cells]) * self.gain[cells]
        # Among hundreds of patches, a small finding is otherwise lost in their usual variation.
        return z + _STEP * F.softshrink(z, _UNUSUAL).tanh()

    def fit(self, batches: Iterable[StudyBatch]) -> None:
        count, total, squares = torch.zeros(3, *self.mean.shape, dtype=torch.float64)
        for batch in filter(len, batches):
            values = histograms(batch.patches, self.bins).double()
            for sums, added in ((count, torch.ones_like(values)), (total, values), (squares, values.square())):
                sums.index_add_(0, batch.cells, added)
        mean = total / count.clamp(min=1)
        self.mean.copy_(mean)
        self.gain.copy_((squares / count.clamp(min=1) - mean.square() + _FLOOR).rsqrt())
