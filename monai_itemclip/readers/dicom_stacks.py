"""Sort the slices of a DICOM series into stacks, by their place in the patient and never by file name or number."""

import hashlib
import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from pydicom.datadict import keyword_for_tag

from .dicom_header import GEOMETRY, Header
from .dicom_pixels import stored_frames
from .series import Skipped, Unusable, decoding

ONE_POSITION = "a single position is not a volume"
_UNPLACED = "no position, orientation or pixel spacing, so left and right are unknown"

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
_PASSES = ("SeriesDescription", "ConvolutionKernel", "ContrastBolusAgent")  # one volume has one of each
_RESCALE = ("RescaleSlope", "RescaleIntercept", "RescaleType")
_IN_GROUPS = {*GEOMETRY, *_RESCALE, "SliceThickness", *(enhanced for _, enhanced in _CONTRASTS if enhanced)}
# Converters write US, "unspecified", on ordinary CT. A spectral map that does so still says what it is in its type.
_HOUNSFIELD = re.compile(r"|US|UNSPECIFIED|NONE|UNKNOWN|H\.? ?U\.?|HOUNS.*|CT.*", re.IGNORECASE)
_MATERIAL_MAP = re.compile(r"MAT_(SPECIFIC|FRACTIONAL|VALUE_BASED|MODIFIED)|EFF_ATOMIC_NUM|ELECTRON_DENSITY")


@dataclass(slots=True, eq=False)
class Slice:
    header: Header
    index: int  # of the frame in its file
    position: tuple[float, ...]  # LPS, of the first pixel's centre
    plane: tuple[float, ...]  # direction of a row, direction of a column, then spacing between rows and columns
    slope: float
    intercept: float
    contrast: tuple[str, ...]
    thickness: float  # 0 if unknown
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
    """A series' UID, or else its folder and description, and then its number."""
    identity = header.get("SeriesInstanceUID") or (os.path.dirname(header.path), header.get("SeriesDescription"))
    return identity, header.get("SeriesNumber")


def series_of(headers: Iterable[Header]) -> list[list[Header]]:
    """The files of each series, in order. Some de-identifiers give every slice a series UID of its own."""

    def key(files: list[Header]) -> Hashable:
        lone = len(files) == files[0].frames == 1 and not files[0].is_picture
        return files[0].kin if lone else id(files)

    found = ([each for files in parts for each in files] for parts in grouped(grouped(headers, series_key), key))
    found = (sorted(files, key=lambda each: each.get("InstanceNumber", ())) for files in found)
    return sorted(found, key=lambda files: files[0].get("SeriesNumber", ()))


def _group_values(groups: Any) -> dict[str, Any]:
    """The attributes in the functional groups of an enhanced image. Private groups repeat some, with other values."""
    values = {}
    for group in groups.values():
        if not group.tag.is_private and groups[group.tag].VR == "SQ":
            for item in groups[group.tag].value[:1]:
                for tag in list(item.keys()):  # the others are never converted, so they may be malformed
                    if keyword_for_tag(tag) in _IN_GROUPS and (element := item[tag]).VM:
                        values[element.keyword] = tuple(element.value) if element.VM > 1 else (element.value,)
    return values


def slices_of(header: Header) -> Iterator[Slice]:
    """The frames of a file. It is Unusable unless it places each of them in the patient."""
    with decoding(header.path):
        per_frame = header.get("PerFrameFunctionalGroupsSequence", ())
        if len(per_frame) != header.frames and (per_frame or header.frames > 1):
            raise Unusable(_UNPLACED)
        common = dict(header.values)
        for shared in header.get("SharedFunctionalGroupsSequence", ()):
            common |= _group_values(shared)
        for index in range(header.frames):
            values = common | _group_values(per_frame[index]) if per_frame else common
            position, directions, spacing = (tuple(map(float, values.get(name, ()))) for name in GEOMETRY)
            if (len(position), len(directions), len(spacing)) != (3, 6, 2):
                raise Unusable(_UNPLACED)
            slope = float(values.get("RescaleSlope", (1,))[0])
            intercept = float(values.get("RescaleIntercept", (0,))[0])
            if not math.isfinite(sum((*position, *directions, *spacing, slope, intercept))) or min(spacing) <= 0:
                raise ValueError("its position, spacing or rescale is impossible")
            if slope == 0:
                raise ValueError("its RescaleSlope is 0")
            if any(abs(sum(x * x for x in axis) - 1) > 0.05 for axis in (directions[:3], directions[3:])):
                raise ValueError("its ImageOrientationPatient is not two unit vectors")
            contrast = tuple(str(values.get(enhanced) or values.get(classic)) for classic, enhanced in _CONTRASTS)
            if header.get("Modality") == "CT":
                _check_units(values.get("RescaleType", ""), contrast[0])
            thickness = next((float(x) for x in values.get("SliceThickness", ()) if isinstance(x, float)), 0.0)
            yield Slice(header, index, position, directions + spacing, slope, intercept, contrast, thickness)


def _check_units(rescale_type: Iterable[str], image_type: str) -> None:
    if not _HOUNSFIELD.fullmatch(units := "".join(rescale_type)) or _MATERIAL_MAP.search(image_type):
        raise Unusable(f"a CT map that is not in Hounsfield units (RescaleType {units or 'absent'})")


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


def _contrasts(slices: list[Slice]) -> list[list[Slice]]:
    """The echoes, diffusion weightings or phases that share positions, if a header tells them apart."""
    levels = _levels(slices)
    for which in range(len(_CONTRASTS)) if levels < len(slices) else ():
        groups = grouped(slices, lambda each: each.contrast[which])  # noqa: B023
        counts = [_levels(group) for group in groups]
        # A CT's acquisition number may rise along one volume, in blocks that overlap by a slice.
        needed = 1.5 * levels if _CONTRASTS[which][0] == "AcquisitionNumber" else levels + 1
        if sum(counts) >= needed and max(counts) > max(levels / 2, 1):
            return groups
    return []


def _runs(slices: list[Slice]) -> list[int]:
    """For each slice, its run of consecutive instance numbers along the normal."""
    runs: list[int] = []
    ends: dict[float, list[tuple[int, float]]] = defaultdict(list)  # by last number: its place, and its step or 0
    for place, each in enumerate(slices):
        number = each.header.get("InstanceNumber", (0,))[0] + each.index
        waiting = [(end, step) for step in (1, -1) for end in ends[number - step][:8] if end[1] != -step]
        end, step = min(waiting, default=((place, 0), 0))
        if step:
            ends[number - step].remove(end)
        runs.append(runs[end[0]] if step else place)
        ends[number].append((place, step))
    return runs


def _passes(slices: list[Slice]) -> list[list[Slice]]:
    """The passes whose slices lie between each other's, if there are several."""
    gaps = np.diff(np.array([*{each.level: each.position for each in slices}.values()]) @ slices[0].normal)
    thickness = max(each.thickness for each in slices)
    even = np.quantile(gaps, 0.75) <= 1.15 * gaps.min() + 0.11
    signs: list[Sequence[Hashable]] = [[each.header.get(keyword) for each in slices] for keyword in _PASSES]
    # One volume may be acquired as its odd slices and then its even ones. Those fill it evenly, with no overlap.
    if not (even and 0.6 * thickness <= gaps.min() <= 2 * thickness):
        marks = [(*each.contrast, each.thickness, each.header.get("AcquisitionTime")) for each in slices]
        signs += zip(*marks, strict=True)
        signs += [_runs(slices)] if thickness or not even else []
    if len(gaps) > 3 and np.ptp(gaps[2:] - gaps[:-2]) < 0.25 and abs(gaps[1] - gaps[0]) > max(0.2 * gaps.max(), 0.25):
        signs.append([each.level % 2 for each in slices])  # short and long gaps by turns
    for labels in signs:
        # Blocks that follow each other take one turn each, or three if they overlap by a slice.
        if sum(one != other for one, other in pairwise(labels)) > 3 * (len(set(labels)) - 1):
            return grouped(slices, dict(zip(slices, labels, strict=True)).get)
    return []


def _separate(slices: list[Slice], skipped: Skipped) -> list[list[Slice]]:
    """Split slices into stacks that are each of one pass and repeat no position."""
    if (levels := _levels(slices)) == 1:
        return [slices]
    at_level = grouped(slices, lambda each: each.level)
    groups = _contrasts(slices)
    if not groups and len({len(repeats) for repeats in at_level}) == 1 and levels < len(slices):
        groups = [list(stack) for stack in zip(*at_level, strict=True)]
    if groups := groups or _passes(slices):
        groups.sort(key=lambda group: min(each.order for each in group))
        return [stack for group in groups for stack in _separate(group, skipped)]
    if levels == len(slices):
        return [slices]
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
