"""A finding's mask against a study's tokens, and an attention map against the mask."""

import hashlib
import warnings

import numpy as np
import torch
from torch import Tensor

from .. import readers
from ..data.maps import Placement
from ..structures import StudyBatch, StudyLayout


class Mask:
    """A mask file, placed on a batch of one study. Any value but 0 is inside.

    Attributes:
        voxels: on the file's own grid.
        touched: (tokens,), true where a patch overlaps the mask.
        identity: equal for two files that hold the same mask.
    """

    def __init__(self, path: str, study: StudyBatch) -> None:
        image, *more = readers.read_study(path)
        if more:
            raise ValueError(f"{path} holds {1 + len(more)} images; save each finding's mask as one")
        self.voxels = np.asarray(image.as_tensor().numpy().any(0))
        self._affine = image.affine.numpy() if image.meta["kind"] == "volume" else None
        if all((series.picture is None) == (self._affine is None) for series in study.series):
            kind, form = ("volume", "NIfTI") if self._affine is None else ("picture", "a PNG of the picture's size")
            raise ValueError(f"{path} cannot be placed on a {kind}. Save the mask as {form}.")
        place = np.round(image.affine.numpy(), 3) + 0.0
        self.identity = (self.voxels.shape, *place.flat, hashlib.sha256(np.packbits(self.voxels).data).digest())

        lengths = [series.length for series in study.series]
        fits = [series.picture == (self.voxels.shape[:2] if self._affine is None else None) for series in study.series]
        if not any(fits):
            raise ValueError(f"{path} is a picture of a size that none in the study has; draw it on the scan's grid")
        self._placement = Placement(study, self.voxels.shape, self._affine)
        self.touched = self._placement.touched(self.voxels) & _repeated(fits, lengths)
        covers = [bool(own.any()) for own in self.touched.split(lengths)]
        if not any(covers) and self.voxels.any():
            warnings.warn(f"{path} lies outside what the model sees of its study, and counts as missed", stacklevel=2)
        covers = covers if any(covers) else fits
        self._tokens = _repeated(covers, lengths)
        if not all(covers):
            layout = StudyLayout(tuple(series for series, used in zip(study.series, covers, strict=True) if used))
            part = StudyBatch(study.patches[self._tokens], study.cells[self._tokens], study.grid, (layout,))
            self._placement = Placement(part, self.voxels.shape, self._affine)

    def values(self, attention: Tensor) -> np.ndarray:
        """A (tokens,) map on the mask's grid: smooth, and averaged over the series that cover the mask."""
        return self._placement.values(attention[self._tokens], smooth=True)

    def peak(self, attention: Tensor) -> Tensor:
        """(tokens,), true at the highest patch of that average. It is sought in all of those series, since the
        mask's own grid may be a crop around the finding."""
        study, attention = self._placement.study, attention[self._tokens]
        patch = np.array(study.patches.shape[2:])
        to_voxels = np.block([[np.diag(patch), (patch[:, None] - 1) / 2], [np.eye(4)[3]]])
        grids: dict[bytes, np.ndarray] = {}
        averaged = []
        for series, cells in zip(study.series, study.cells.split([each.length for each in study.series]), strict=True):
            affine = np.asarray(series.affine) @ to_voxels
            if affine.tobytes() not in grids:
                grids[affine.tobytes()] = Placement(study, study.grid, affine).values(attention).flatten()
            averaged.append(torch.from_numpy(grids[affine.tobytes()])[cells])
        values = torch.cat(averaged)
        return torch.zeros_like(self._tokens).masked_scatter(self._tokens, values == values.max())


def _repeated(flags: list[bool], lengths: list[int]) -> Tensor:
    return torch.from_numpy(np.repeat(flags, lengths))
