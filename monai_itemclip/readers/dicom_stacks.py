"""Sort the slices of a DICOM series into stacks, by their place in the patient and never by file name or number."""

import hashlib
import math
import os
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from .dicom_header import Header
from .dicom_pixels import stored_frames
from .series import Skipped, decoding

ONE_POSITION = "a single position is not a volume"
UNPLACED = "no position, orientation or pixel spacing, so left and right are unknown"

_SAME_PLACE = 0.02  # mm
_SAME_DIRECTION = 2e-3  # of direction cosines, and of pixel spacing in mm
# What tells apart images at one position, as (classic attribute, attribute of an enhanced frame).
_CONTRASTS = (
    ("ImageType", "FrameType"),
    ("", "ComplexImageComponent"),
    ("", "StackID"),
    ("EchoTime", "EffectiveEchoTime"),
    ("EchoNumbers", ""),
    ("InversionTime", ""),
    ("DiffusionBValue", "DiffusionBValue"),
    ("DiffusionGradientOrientation", ""),
    ("SequenceName", ""),
    ("TemporalPositionIdentifier", "TemporalPositionIndex"),
    ("AcquisitionNumber", ""),
)
_GEOMETRY = ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing")
_IN_GROUPS = (*_GEOMETRY, "RescaleSlope", "RescaleIntercept", *(enhanced for _, enhanced in _CONTRASTS if enhanced))


@dataclass(slots=True, eq=False)
class Slice:
    header: Header
    index: int  # of the frame in its file
    position: tuple[float, ...]  # LPS, of the first pixel's centre
    plane: tuple[float, ...]  # direction of a row, direction of a column, then spacing between rows and columns
    slope: float
    intercept: float
    contrast: tuple[str, ...]
    level: int = 0  # rank of its position along the normal

    @property
    def normal(self) -> np.ndarray:
        normal = np.cross(self.plane[:3], self.plane[3:6])
        return normal / np.linalg.norm(normal)

    @property
    def order(self) -> tuple:
        """Its turn among the images at its position."""
        get = self.header.get
        return get("InstanceNumber", ()), get("TriggerTime", ()), get("AcquisitionTime", ""), self.index


def grouped[T](items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def series_key(header: Header) -> tuple:
    return header.get("SeriesInstanceUID") or os.path.dirname(header.path), header.get("SeriesNumber")


def _group_values(groups: Any) -> dict[str, Any]:
    """The attributes in the functional groups of an enhanced image. Private groups repeat some, with other values."""
    values = {}
    for group in groups.values():
        if not group.tag.is_private and groups[group.tag].VR == "SQ":
            for item in groups[group.tag].value[:1]:
                for element in item:
                    if element.keyword in _IN_GROUPS and element.VM:
                        values[element.keyword] = tuple(element.value) if element.VM > 1 else (element.value,)
    return values


def slices_of(header: Header) -> Iterator[Slice]:
    """The frames of a file. There are none if it does not place each of them in the patient."""
    with decoding(header.path):
        per_frame = header.get("PerFrameFunctionalGroupsSequence", ())
        if len(per_frame) != header.frames and (per_frame or header.frames > 1):
            return
        common = dict(header.values)
        for shared in header.get("SharedFunctionalGroupsSequence", ()):
            common |= _group_values(shared)
        for index in range(header.frames):
            values = common | _group_values(per_frame[index]) if per_frame else common
            position, directions, spacing = (tuple(map(float, values.get(name, ()))) for name in _GEOMETRY)
            if (len(position), len(directions), len(spacing)) != (3, 6, 2):
                return
            slope = float(values.get("RescaleSlope", (1,))[0])
            intercept = float(values.get("RescaleIntercept", (0,))[0])
            if not math.isfinite(sum((*position, *directions, *spacing, slope, intercept))) or min(spacing) <= 0:
                raise ValueError("its position, spacing or rescale is impossible")
            if slope == 0:
                raise ValueError("its RescaleSlope is 0")
            if any(abs(sum(x * x for x in axis) - 1) > 0.05 for axis in (directions[:3], directions[3:])):
                raise ValueError("its ImageOrientationPatient is not two unit vectors")
            contrast = tuple(str(values.get(enhanced) or values.get(classic)) for classic, enhanced in _CONTRASTS)
            yield Slice(header, index, position, directions + spacing, slope, intercept, contrast)


def _parallel(slices: list[Slice]) -> list[list[Slice]]:
    """Groups with one orientation and pixel spacing, to within the rounding of headers."""
    exact = grouped(slices, lambda each: each.plane)
    planes = np.array([group[0].plane for group in exact])
    groups, left = [], np.arange(len(exact))
    while len(left):
        near = np.abs(planes[left] - planes[left[0]]).max(axis=1) <= _SAME_DIRECTION
        groups.append([each for index in left[near] for each in exact[index]])
        left = left[~near]
    return groups


def _by_level(slices: list[Slice]) -> list[Slice]:
    heights = np.array([each.position for each in slices]) @ slices[0].normal
    order = np.argsort(heights)
    levels = np.cumsum(np.diff(heights[order], prepend=heights[order[0]]) > _SAME_PLACE)
    for index, level in zip(order, levels, strict=True):
        slices[index].level = int(level)
    return sorted(slices, key=lambda each: (each.level, each.order))


def _digest(each: Slice) -> bytes:
    return hashlib.sha256(next(stored_frames(each.header, [each.index])).tobytes()).digest()


def _without_duplicates(slices: list[Slice], skipped: Skipped) -> list[Slice]:
    """Copies are known by their pixels: de-identification may give them new UIDs, or give all slices one."""
    kept = []
    for alike in grouped(slices, lambda each: (each.level, each.contrast, each.order, each.slope, each.intercept)):
        for first, *copies in grouped(alike, _digest) if len(alike) > 1 else [alike]:
            kept.append(first)
            if copies:
                skipped.add("a duplicate", *(copy.header.path for copy in copies))
    return kept


def _levels(slices: list[Slice]) -> int:
    return len({each.level for each in slices})


def _separate(slices: list[Slice], skipped: Skipped) -> list[list[Slice]]:
    """Split slices that repeat positions (echoes, diffusion, phases) into stacks that do not."""
    levels = _levels(slices)
    if levels in (1, len(slices)):
        return [slices]
    for which in range(len(_CONTRASTS)):
        groups = grouped(slices, lambda each: each.contrast[which])  # noqa: B023
        counts = [_levels(group) for group in groups]
        # A CT's acquisition number may rise along one volume, in blocks that overlap by a slice.
        needed = 1.5 * levels if _CONTRASTS[which][0] == "AcquisitionNumber" else levels + 1
        if sum(counts) >= needed and max(counts) > max(levels / 2, 1):
            groups.sort(key=lambda group: min(each.order for each in group))
            return [stack for group in groups for stack in _separate(group, skipped)]
    at_level = grouped(slices, lambda each: each.level)
    if len({len(repeats) for repeats in at_level}) == 1:
        return [list(stack) for stack in zip(*at_level, strict=True)]
    if Counter(map(len, at_level))[1] > levels / 2:
        extra = (each.header.path for repeats in at_level for each in repeats[1:])
        skipped.add("a second image at a position that has one", *extra)
        return [[repeats[0] for repeats in at_level]]
    raise ValueError(
        f"{slices[0].header.path}: its series has several volumes at the same positions, some with slices missing, "
        "and no header tells them apart. Export the series again."
    )


def stacks(slices: list[Slice], skipped: Skipped) -> Iterator[list[Slice]]:
    """The volumes in one series, each in order along its normal."""
    for same_size in grouped(slices, lambda each: (each.header.get("Rows"), each.header.get("Columns"))):
        for parallel in _parallel(same_size):
            for stack in _separate(_without_duplicates(_by_level(parallel), skipped), skipped):
                if _levels(stack) > 1:
                    yield stack
                else:
                    skipped.add(ONE_POSITION, *(each.header.path for each in stack))
