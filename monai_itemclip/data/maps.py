"""Between a study's tokens and any voxel grid: a source series', or a mask's."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor

from ..structures import StudyBatch

_SLIVER = 1e-3  # in patches or voxels: less than this is the rounding of an affine
_CHUNK_VOXELS = 1 << 20


def on_patch_grid(study: StudyBatch, maps: Tensor) -> Tensor:
    """(..., tokens) -> (..., series, depth, rows, columns), with 0 for the patches that were dropped."""
    maps = maps.detach().cpu()
    grids = maps.new_zeros(*maps.shape[:-1], len(study.series), int(np.prod(study.grid)))
    grids[..., _series_of_tokens(study), study.cells.cpu()] = maps
    return grids.unflatten(-1, study.grid)


def _series_of_tokens(study: StudyBatch) -> Tensor:
    return torch.repeat_interleave(torch.tensor([series.length for series in study.series]))


class Placement:
    """Where the patches of one study lie on a grid of voxels.

    Args:
        study: a batch of one, such as `batch[i : i + 1]`.
        shape: the grid's (i, j, k), or a picture's (rows, columns, frames).
        affine: from the grid to RAS millimetres. None for a picture, whose pixels are its coordinates; a grid
            of one frame then stands for every frame of a cine loop.
        scan: use only the series that were made from this one of the study's scans.
    """

    def __init__(
        self, study: StudyBatch, shape: Sequence[int], affine: ArrayLike | None, scan: int | None = None
    ) -> None:
        if len(study) != 1 or len(shape) != 3:
            raise ValueError(f"expected one study and a grid of three axes, found {len(study)} and {list(shape)}")
        self.study, self.shape = study, tuple(int(length) for length in shape)
        patch = np.array(study.patches.shape[2:])
        to_patches = np.column_stack([np.diag(1 / patch), 0.5 / patch])  # patch n spans n to n + 1
        groups: dict[bytes, tuple[np.ndarray, list[int]]] = {}
        for index, series in enumerate(study.series):
            if series.affine is None:
                raise ValueError(f"series {series.name!r} has no affine; pack the study with a StudyLoader")
            if scan in (None, series.scan):
                matrix = to_patches @ np.linalg.inv(series.affine) @ np.asarray(np.eye(4) if affine is None else affine)
                if affine is None and self.shape[2] == 1:
                    matrix[0, 3] = 0.5
                groups.setdefault(matrix.tobytes(), (matrix, []))[1].append(index)
        self._views = [(_view(matrix, self.shape, study.grid), members) for matrix, members in groups.values()]

    def values(self, maps: Tensor, smooth: bool = False) -> np.ndarray:
        """(..., tokens) -> float32 (..., *shape): the mean over the series that cover each voxel, and 0 if none do.

        A voxel takes the value of the patch that it lies in, and dropped patches are 0. With `smooth`, values
        run linearly from the centre of one patch to the next.
        """
        flat = maps.reshape(-1, maps.shape[-1])
        out = torch.empty(len(flat), *self.shape[::-1])
        for run, slab in zip(_runs(self.shape), self.slabs(flat, smooth), strict=True):
            out[:, run] = slab
        return out.permute(0, 3, 2, 1).numpy().reshape(*maps.shape[:-1], *self.shape)

    def slabs(self, maps: Tensor, smooth: bool = False) -> Iterator[Tensor]:
        """`values` of (texts, tokens) a few slices at a time, as (texts, k, j, i): the order of a file's bytes."""
        grids = on_patch_grid(self.study, maps.float())
        sums = [(view, grids[:, members].sum(1), len(members)) for view, members in self._views]
        for run in _runs(self.shape):
            slab, count = torch.zeros(len(grids), run.stop - run.start, *self.shape[1::-1]), torch.zeros(())
            for view, total, series in sums:
                values, covered = view.sample(total, run, smooth)
                slab += values
                count = count + series * covered
            yield slab.div_(count.clamp(min=_SLIVER))

    def touched(self, mask: ArrayLike) -> Tensor:
        """(tokens,), true where the token's patch overlaps a voxel of `mask` that is not 0."""
        mask = np.asarray(mask)
        if mask.shape != self.shape:
            raise ValueError(f"expected a mask of shape {list(self.shape)}, found {list(mask.shape)}")
        hit = torch.zeros(len(self.study.series), *self.study.grid, dtype=torch.bool)
        for run in _runs(self.shape):
            if (part := mask.T[run] != 0).any():
                for view, members in self._views:
                    hit[members] |= view.touch(torch.from_numpy(part), run)
        return hit.flatten(1)[_series_of_tokens(self.study), self.study.cells.cpu()]


def _runs(shape: Sequence[int]) -> Iterator[slice]:
    step = max(1, _CHUNK_VOXELS // (shape[0] * shape[1]))
    return (slice(start, min(start + step, shape[2])) for start in range(0, shape[2], step))


def _view(matrix: np.ndarray, shape: Sequence[int], grid: Sequence[int]) -> _Aligned | _Oblique:
    """`matrix` (3, 4) takes a voxel to patch coordinates. The views' arrays run (k, j, i)."""
    steps = np.abs(matrix[:, :3])
    along = steps.argmax(0)
    drift = steps * shape
    drift[along, range(3)] = 0
    aligned = len(set(along)) == 3 and drift.max() < _SLIVER
    return _Aligned(matrix, shape, grid, along) if aligned else _Oblique(matrix, shape, grid)


class _Aligned:
    """Each axis of the voxels runs along one of the patches, so that three small matrices do the work."""

    def __init__(self, matrix: np.ndarray, shape: Sequence[int], grid: Sequence[int], along: np.ndarray) -> None:
        self.order = along[::-1].tolist()
        self.boxes, self.tents = [], []
        for axis, to in zip((2, 1, 0), self.order, strict=True):
            step = abs(matrix[to, axis])
            at = matrix[to, 3] + matrix[to, axis] * np.arange(shape[axis])[:, None]
            starts = np.arange(grid[to])
            box = np.minimum(at + step / 2, starts + 1) - np.maximum(at - step / 2, starts)
            box[box < _SLIVER * min(1, step)] = 0
            tent = np.maximum(0, 1 - np.abs(at.clip(0.5, grid[to] - 0.5) - starts - 0.5) / max(1, step))
            self.boxes.append(F.normalize(torch.from_numpy(box).float(), 1))
            self.tents.append(F.normalize(torch.from_numpy(tent * box.any(1, keepdims=True)).float(), 1))

    def sample(self, grids: Tensor, run: slice, smooth: bool) -> tuple[Tensor, Tensor]:
        k, j, i = self.tents if smooth else self.boxes
        slices = torch.einsum("kd,tdrc->tkrc", k[run], grids.permute(0, *(1 + axis for axis in self.order)))
        return j @ slices @ i.T, k[run].sum(1)[:, None, None] * torch.outer(j.sum(1), i.sum(1))

    def touch(self, mask: Tensor, run: slice) -> Tensor:
        k, j, i = self.boxes
        hit = torch.einsum("kd,krc->drc", k[run], j.T @ mask.float() @ i) > 0
        return hit.permute(*np.argsort(self.order).tolist())


class _Oblique:
    """Any other pair of grids, by points within each voxel."""

    def __init__(self, matrix: np.ndarray, shape: Sequence[int], grid: Sequence[int]) -> None:
        self.steps, self.origin = torch.from_numpy(matrix[:, :3].T).float(), torch.from_numpy(matrix[:, 3]).float()
        self.shape, self.grid = shape, torch.tensor(grid)
        self.sizes = np.linalg.norm(matrix[:, :3], axis=0)  # of a voxel, in patches

    def _offsets(self, places: Sequence[np.ndarray]) -> Tensor:
        return torch.tensor(list(itertools.product(*places)), dtype=torch.float32) @ self.steps

    def sample(self, grids: Tensor, run: slice, smooth: bool) -> tuple[Tensor, Tensor]:
        to_sampler = torch.diag(2 / self.grid).flip(1)  # grid_sample's axes run backwards, from -1 to 1
        i, j, k = (torch.arange(n)[:, None] * step for n, step in zip(self.shape, self.steps @ to_sampler, strict=True))
        plane, mode = j[:, None] + i, "bilinear" if smooth else "nearest"
        # A voxel longer than a patch takes the mean of the patches along it.
        offsets = self._offsets([(np.arange(n) + 0.5) / n - 0.5 for n in np.ceil(self.sizes - _SLIVER).clip(1)])
        total = count = torch.zeros(())
        for offset in offsets:
            at = ((self.origin + offset) @ to_sampler - 1 + k[run])[:, None, None] + plane
            values = F.grid_sample(grids[None], at[None], mode, padding_mode="border", align_corners=False)[0]
            x, y, z = at.abs_().unbind(3)
            inside = x.maximum(y).maximum(z).le_(1)
            total, count = values.mul_(inside).add_(total), inside.add_(count)
        return total.div_(count.clamp(min=1)), count.clamp_(max=1)

    def touch(self, mask: Tensor, run: slice) -> Tensor:
        centres = (mask.nonzero().flip(1) + torch.tensor([0, 0, run.start])).float() @ self.steps + self.origin
        hit = torch.zeros(*self.grid.tolist(), dtype=torch.bool)
        # The corners of each voxel, and points between them at most a quarter of a patch apart.
        places = [np.linspace(_SLIVER - 0.5, 0.5 - _SLIVER, 1 + int(np.ceil(4 * size))) for size in self.sizes]
        for offset in self._offsets(places):
            cells = (centres + offset).floor().long()
            hit[cells[((cells >= 0) & (cells < self.grid)).all(1)].unbind(1)] = True
        return hit
