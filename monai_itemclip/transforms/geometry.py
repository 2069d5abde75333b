"""Bring each series onto the network's grid: (channels, depth, rows, columns), with a true affine."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from monai.config import KeysCollection
from monai.data import MetaTensor
from scipy.optimize import linear_sum_assignment

from ..readers.tensors import PLANES, PREPARED, has_known_plane, kept_share
from .resample import Axis, resample
from .study import SeriesTransform, like, require


class _Source(NamedTuple):
    axis: int
    flipped: bool
    length: int
    spacing: float


def toward(series: MetaTensor, codes: str) -> list[_Source]:
    """The volume's axes that run most nearly toward each of `codes`."""
    steps = series.affine.numpy()[:3, :3]
    spacing = np.linalg.norm(steps, axis=0)
    _, nearest = linear_sum_assignment(np.abs(steps / spacing), maximize=True)
    found = []
    for code in codes:
        world, negative = divmod("RLAPSI".index(code), 2)
        axis = int(nearest[world])
        # Rounded, so that the same scan from DICOM's decimals and NIfTI's floats lands on the same grid.
        step = float(f"{spacing[axis]:.6g}")
        found.append(_Source(axis, bool(steps[world, axis] < 0) != bool(negative), series.shape[1 + axis], step))
    return found


def acquired_plane(series: MetaTensor) -> str:
    spacing = {plane: source.spacing for plane, source in zip(PLANES, toward(series, "IPR"), strict=True)}
    second, first = sorted(spacing, key=spacing.__getitem__)[1:]
    return first if spacing[first] > 1.01 * spacing[second] else "AX"


def has_known_axes(series: MetaTensor) -> bool:
    """False for a tensor whose affine is a guess. Once it is resampled, an empty "plane" says so, in the cache too."""
    if "plane" in series.meta:
        return bool(series.meta["plane"])
    return series.meta.get("modality") != PREPARED or has_known_plane(series.meta["filename_or_obj"])


def picture_size(series: MetaTensor) -> tuple[int, ...]:
    """The rows and columns of the picture that a series was made from, which our own transforms keep centred."""
    centre = series.affine.numpy() @ [*(np.array(series.shape[1:]) - 1) / 2, 1]
    return tuple(series.meta.get("size") or (round(2 * place + 1) for place in centre[:2]))


def _centred(source: _Source, size: int, step: float, mode: str) -> Axis:
    return Axis(source.axis, source.flipped, size, (source.length - 1 - step * (size - 1)) / 2, step, mode)


def _resampled(series: MetaTensor, axes: Sequence[Axis], fill: float, **meta: str) -> MetaTensor:
    image, to_source = resample(series.as_tensor(), axes, fill)
    return like(series, image, series.affine.numpy() @ to_source, **(meta if has_known_axes(series) else {"plane": ""}))


class FitVolumesd(SeriesTransform):
    """Fit each volume into `shape`, slices first, keeping its proportions in plane.

    Args:
        shape: depth, rows and columns.
        crop: the central share of the padded plane that is kept. A tensor that is stored cropped counts as that share.
        plane: "AX", "COR" or "SAG"; by default the plane with the widest spacing, and "AX" on a tie.
        smooth: average over the voxels that shrinking passes over. Without it, slices are picked and
            resized bilinearly, as for the published models.
        fill: the value outside the scan.
    """

    def __init__(
        self,
        keys: KeysCollection,
        shape: Sequence[int],
        crop: float = 1.0,
        plane: str | None = None,
        smooth: bool = True,
        fill: float = 0.0,
    ) -> None:
        super().__init__(keys)
        if plane is not None and plane not in PLANES:
            raise ValueError(f"expected plane to be one of {', '.join(PLANES)} or null, found {plane!r}")
        self.shape, self.crop, self.plane, self.smooth, self.fill = shape, crop, plane, smooth, fill

    def each(self, series: MetaTensor) -> Iterator[MetaTensor]:
        require(series, "volume")
        plane = self.plane or acquired_plane(series)
        depth, *sides = toward(series, PLANES[plane])
        across, within = ("area", "area") if self.smooth else ("nearest", "linear")
        sized = list(zip(sides, self.shape[1:], strict=True))
        crop = self.crop
        if series.meta.get("modality") == PREPARED:
            crop = min(crop / kept_share(series.meta["filename_or_obj"], series.shape[2:]), max(crop, 1))
        pixel = crop * max(side.length * side.spacing / size for side, size in sized)
        axes = [_centred(depth, self.shape[0], depth.length / self.shape[0], across)]
        axes += [_centred(side, size, pixel / side.spacing, within) for side, size in sized]
        yield _resampled(series, axes, self.fill, plane=plane)


class ResampleVolumesd(SeriesTransform):
    """Resample each volume to `spacing` in mm, and pad or crop it centrally to `shape`. None keeps it whole.

    The voxels are those of MONAI's Orientation, Spacing and ResizeWithPadOrCrop in a row.
    """

    def __init__(
        self,
        keys: KeysCollection,
        shape: Sequence[int] | None,
        spacing: Sequence[float],
        axcodes: str = "SPL",
        smooth: bool = False,
        fill: float = -3000.0,
    ) -> None:
        super().__init__(keys)
        self.shape, self.spacing, self.axcodes, self.smooth, self.fill = shape, spacing, axcodes, smooth, fill

    def each(self, series: MetaTensor) -> Iterator[MetaTensor]:
        require(series, "volume")
        axes, shape = [], self.shape or (0, 0, 0)
        for source, wanted, spacing in zip(toward(series, self.axcodes), shape, self.spacing, strict=True):
            step = spacing / source.spacing
            whole = round((source.length - 1) / step + 1)
            size = wanted or whole
            first = whole // 2 - size // 2 if whole > size else -((size - whole) // 2)
            mode = "area" if self.smooth else "linear"
            axes.append(Axis(source.axis, source.flipped, size, first * step, step, mode, (0, (whole - 1) * step)))
        plane = {"S": "AX", "I": "AX", "A": "COR", "P": "COR"}.get(self.axcodes[0], "SAG")
        yield _resampled(series, axes, self.fill, plane=plane)


class FitPicturesd(SeriesTransform):
    """Fit each picture into `shape` (1, rows, columns), keeping its proportions, on 0 to 1.

    A cine loop gives up to `frames` evenly spaced frames, each as a series.
    """

    def __init__(self, keys: KeysCollection, shape: Sequence[int], channels: int = 3, frames: int = 8) -> None:
        super().__init__(keys)
        if shape[0] != 1 or channels not in (1, 3):
            raise ValueError(f"expected a depth of 1 and 1 or 3 channels, found shape {shape} and {channels} channels")
        self.shape, self.channels, self.frames = shape, channels, frames

    def each(self, series: MetaTensor) -> Iterator[MetaTensor]:
        require(series, "picture")
        _, rows, columns, frames = series.shape
        step = max(rows / self.shape[1], columns / self.shape[2])
        plane = [
            _centred(_Source(axis, False, length, 1.0), self.shape[1 + axis], step, "area")
            for axis, length in enumerate((rows, columns))
        ]
        count = min(frames, self.frames)
        for number in range(count):
            frame = int((number + 0.5) * frames / count)
            fitted = _resampled(series, [Axis(2, False, 1, frame, 1, "nearest"), *plane], 0.0)
            image = fitted.as_tensor() / 255
            yield like(fitted, image.mean(0, keepdim=True) if self.channels == 1 else image.expand(3, -1, -1, -1))
