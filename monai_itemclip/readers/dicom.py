"""DICOM files to volumes and pictures."""

import warnings

import numpy as np

from .dicom_header import CAPTURE, Header, read_header
from .dicom_pixels import AIR, padding, read_picture, stored_frames
from .dicom_stacks import Slice, grouped, series_of, slices_of, stacks
from .series import LPS_TO_RAS, Series, Skipped, check_affine, check_size, finite, real_units


def _sort_study(headers: list[Header], skipped: Skipped) -> list[list[Header] | list[Slice]]:
    """The stacks of slices, and the pictures (each a list of one header), in the order of the examination."""
    if not all(header.is_capture for header in headers):
        if captures := [header.path for header in headers if header.is_capture]:
            skipped.add(CAPTURE, *captures)
        headers = [header for header in headers if not header.is_capture]
    found: list[list[Header] | list[Slice]] = []
    for series in series_of(headers):
        slices = []
        for header in series:
            if header.is_picture:
                found.append([header])
            else:
                with skipped.if_unusable(header.path):
                    slices += list(slices_of(header))  # all of its frames, or none
        found += stacks(slices, skipped)
    return found


def read_dicom(files: list[str], skipped: Skipped, one_patient: bool = False) -> list[Series]:
    headers = []
    for path in files:
        with skipped.if_unusable(path):
            headers.append(read_header(path))
    patients = grouped((h for h in headers if h.get("PatientID")), lambda header: header.get("PatientID"))
    if one_patient and len(patients) > 1:
        raise ValueError(
            f"{patients[0][0].path} and {patients[1][0].path} are of different patients. "
            "Give one study's folder, or run `monai-itemclip index` on a folder of many."
        )
    found: list[Series] = []
    for parts in _sort_study(headers, skipped):
        if isinstance(parts[0], Slice):
            found.append(_volume(parts))  # type: ignore[arg-type]
            continue
        picture = read_picture(parts[0])
        if any(other.kind == "picture" and _same(other.array, picture.array) for other in found):
            skipped.add("a duplicate", picture.path)
        else:
            found.append(picture)
    return found


def _same(one: np.ndarray, other: np.ndarray) -> bool:
    return np.array_equal(one[:, ::16, ::16, 0], other[:, ::16, ::16, 0]) and np.array_equal(one, other)


def _volume(stack: list[Slice]) -> Series:
    first, header = stack[0], stack[0].header
    positions = np.array([each.position for each in stack]) - first.position
    heights = positions @ first.normal
    climb = positions[-1] / heights[-1]  # per mm along the normal; under gantry tilt it is not the normal
    drift = np.linalg.norm(positions - heights[:, None] * climb, axis=1)
    if drift.max() > max(0.5 * min(first.plane[6:]), 0.2):
        raise ValueError(
            f"{stack[drift.argmax()].header.path} lies {drift.max():.1f} mm to the side of the other slices in its "
            "series, so they are not one volume. Export each stack as a series of its own."
        )
    grid = _grid(header.path, heights)
    check_size(header.path, (header.get("Columns"), header.get("Rows"), max(len(grid), len(stack))))
    affine = np.eye(4)
    affine[:3, 0] = np.multiply(first.plane[:3], first.plane[7])
    affine[:3, 1] = np.multiply(first.plane[3:6], first.plane[6])
    affine[:3, 2] = climb * grid[1]
    affine[:3, 3] = first.position
    check_affine(header.path, affine)
    values = finite(header.path, _values(stack))
    if not _is_even(heights):
        values = _resample(values, heights, grid)
    modality = header.get("Modality", "")
    return Series(values.T[None], header.path, header.name, modality=modality, affine=LPS_TO_RAS @ affine)


def _is_even(heights: np.ndarray) -> bool:
    """Whether slices are evenly spaced, allowing for positions that were rounded."""
    even = np.linspace(0, heights[-1], len(heights))
    return bool(np.abs(heights - even).max() <= min(0.2 * even[1], 0.11))


def _grid(path: str, heights: np.ndarray) -> np.ndarray:
    """The heights of the output slices: as fine as the thin part of the stack, though not as one odd gap."""
    if _is_even(heights):
        return np.linspace(0, heights[-1], len(heights))
    gaps = np.diff(heights)
    # A run of wide gaps is a change of slice thickness; a wide gap among narrow ones is a hole.
    beside = np.pad(gaps, 1, mode="reflect")
    nearby = np.median(np.lib.stride_tricks.sliding_window_view(np.pad(gaps, 3, mode="edge"), 7), axis=1)
    holes = gaps[gaps > 1.5 * np.minimum(np.maximum(beside[:-2], beside[2:]), nearby)]
    if len(holes):
        warnings.warn(
            f"{path}: slices are missing from its series ({len(holes)} gap(s) of up to {holes.max():.1f} mm, against "
            f"{np.median(gaps):.1f} mm). The rest keep their positions, and the gaps were interpolated.",
            stacklevel=2,
        )
    count = round(heights[-1] / np.quantile(gaps, 0.1, method="lower")) + 1
    if count > 50 * len(heights):
        raise ValueError(f"{path}: its series has a gap of {gaps.max():.0f} mm, too wide to fill. Export it again.")
    return np.linspace(0, heights[-1], count)


def _values(stack: list[Slice]) -> np.ndarray:
    """The slices as (k, j, i) in real units. Each is read into its place and rescaled there, while in cache."""
    shape = len(stack), stack[0].header.get("Rows"), stack[0].header.get("Columns")
    values = np.empty(shape, np.int16)
    for places in grouped(range(len(stack)), lambda place: id(stack[place].header)):
        header = stack[places[0]].header
        into = [values[place] for place in places] if values.dtype == np.int16 else ()
        frames = stored_frames(header, [stack[place].index for place in places], into)
        for place, stored in zip(places, frames, strict=True):
            outside = padding(header, stored)
            if outside is not None:
                stored[outside] = 0  # a padding value may not fit int16
            real = real_units(stored, stack[place].slope, stack[place].intercept)
            if real.dtype == np.float32 and values.dtype == np.int16:
                values = values.astype(np.float32)
            if not np.may_share_memory(real, values):
                values[place] = real
            if outside is not None:
                values[place][outside] = AIR if header.get("Modality") == "CT" else 0
    return values


def _resample(values: np.ndarray, heights: np.ndarray, grid: np.ndarray) -> np.ndarray:
    result = np.empty((len(grid), *values.shape[1:]), np.float32)
    for plane, place in zip(result, np.interp(grid, heights, np.arange(len(heights))), strict=True):
        below = min(int(place), len(values) - 2)
        weight = np.float32(place - below)
        plane[:] = values[below] * (1 - weight) + values[below + 1] * weight
    return result
