"""How many of a patch's voxels lie in each range of value, and how unusual that is at its place."""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..structures import StudyBatch

_FLOOR = 0.1  # of a variance, so that a count that never varied is not infinitely unusual
_UNUSUAL, _STEP = 2.5, 5.0  # past this many deviations, a value is raised by up to this many more


def histograms(patches: Tensor, bins: int) -> Tensor:
    """8-bit (patches, channels, ...) -> (patches, channels x bins): the log of 1 + each count."""
    index = patches.flatten(2).long().mul_(bins).bitwise_right_shift_(8)
    counts = torch.zeros(*index.shape[:2], bins, device=index.device)
    return counts.scatter_add_(2, index, counts.new_ones(()).expand_as(index)).flatten(1).log1p()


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
