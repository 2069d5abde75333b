"""A scan as a radiologist hangs it: in its own slices, with the patient's right on the left."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from monai.data import MetaTensor

from ..transforms.geometry import acquired_plane, toward

# Where slices, rows and columns run. A sagittal slice has the face on the left.
_HANGING = {"AX": "SPL", "COR": "PIL", "SAG": "LIP"}
_NOTABLE = 0.4  # the cosine from which an oblique axis is named for a second direction too


def direction(step: np.ndarray) -> str:
    """The patient's side that a step in RAS runs toward: "L", or "LP" for an oblique one."""
    cosines = step / np.linalg.norm(step)
    order = np.argsort(-np.abs(cosines))
    return "".join(("RAS" if cosines[axis] > 0 else "LPI")[axis] for axis in order if abs(cosines[axis]) > _NOTABLE)


def edge_marks(affine: np.ndarray) -> dict[str, str]:
    """What lies beyond each edge of (slices, rows, columns)."""
    marks: dict[str, str] = {}
    for step, (start, end) in zip(affine.T[:3], (("first", "last"), ("top", "bottom"), ("left", "right")), strict=True):
        marks |= {start: direction(-step[:3]), end: direction(step[:3])}
    return marks


def _plane(scan: MetaTensor) -> str:
    """The plane with square pixels, if just one has them: slices may be thinner than their pixels are wide."""
    spacing = [source.spacing for source in toward(scan, "SPL")]
    square = [plane for n, plane in enumerate(_HANGING) if math.isclose(spacing[n - 1], spacing[n - 2], rel_tol=0.01)]
    return square[0] if len(square) == 1 else acquired_plane(scan)


@dataclass(frozen=True)
class View:
    """`voxels` (slices, rows, columns, channels) is the scan's own array, only transposed and flipped."""

    voxels: np.ndarray
    to_scan: np.ndarray  # (slice, row, column) -> the scan's own index
    affine: np.ndarray | None  # -> RAS millimetres; None for a picture, whose sides are unknown

    @classmethod
    def of(cls, scan: MetaTensor) -> Self:
        volume = scan.meta["kind"] == "volume"
        axes = [(2, False), (0, False), (1, False)]
        if volume:
            axes = [(source.axis, source.flipped) for source in toward(scan, _HANGING[_plane(scan)])]
        voxels, to_scan = scan.as_tensor().numpy().transpose(*(1 + axis for axis, _ in axes), 0), np.zeros((4, 4))
        to_scan[3, 3] = 1
        for place, (axis, flipped) in enumerate(axes):
            to_scan[axis, [place, 3]] = (-1, voxels.shape[place] - 1) if flipped else (1, 0)
            voxels = np.flip(voxels, place) if flipped else voxels
        return cls(voxels, to_scan, scan.affine.numpy() @ to_scan if volume else None)

    @property
    def aspect(self) -> float:
        """A slice's width over its height."""
        spacing = np.ones(3) if self.affine is None else np.linalg.norm(self.affine[:3, :3], axis=0)
        return float(self.voxels.shape[2] * spacing[2] / (self.voxels.shape[1] * spacing[1]))

    def index(self, voxel: tuple[int, ...]) -> list[int]:
        """The slice, row and column of a voxel of the scan."""
        return np.linalg.solve(self.to_scan, (*voxel, 1))[:3].round().astype(int).tolist()
