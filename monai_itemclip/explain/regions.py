"""A mask or a box, as the tokens whose patches touch it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from monai.data import MetaTensor
from torch import Tensor

from ..data.maps import Placement
from ..files import PathLike
from ..metrics import Mask
from ..structures import StudyBatch


@dataclass(frozen=True)
class Box:
    """The voxels from `start` up to but not including `stop`: (i, j, k) of a volume, or a picture's (row, column).

    `series` counts the study's source series from 0. In a study of volumes, the box marks a place in all of them.
    """

    start: Sequence[int]
    stop: Sequence[int]
    series: int = 0


Region = Box | PathLike  # or a mask's file


def region_tokens(study: StudyBatch, scans: Sequence[MetaTensor], region: Region) -> Tensor:
    """(tokens,), true for at least one."""
    if isinstance(region, Box):
        name, touched = "the box", _box_tokens(study, scans, region)
    else:
        name, mask = os.fspath(region), Mask(os.fspath(region), study)
        if not mask.voxels.any():
            raise ValueError(f"{name} is empty: all its values are 0. Mark the region in it.")
        touched = mask.touched
    if not touched.any():
        raise ValueError(f"{name} touches nothing that the network sees of the scan. Check that it is this study's.")
    return touched


def _box_tokens(study: StudyBatch, scans: Sequence[MetaTensor], box: Box) -> Tensor:
    if not 0 <= box.series < len(scans):
        raise ValueError(f"the box is on a series that the study lacks; it has {[s.meta['name'] for s in scans]}")
    scan = scans[box.series]
    picture = scan.meta["kind"] == "picture"
    shape = list(scan.shape[1 : 3 if picture else 4])
    if not len(box.start) == len(box.stop) == len(shape) or not all(
        0 <= start < stop <= length for start, stop, length in zip(box.start, box.stop, shape, strict=True)
    ):
        raise ValueError(
            f"expected a box within the {shape} voxels of {scan.meta['name']!r}, with each start below its stop, "
            f"found {list(box.start)} to {list(box.stop)}"
        )
    marked = np.zeros([*shape, 1][:3], bool, order="F")
    marked[tuple(map(slice, box.start, box.stop, strict=True))] = True
    if picture:
        return Placement(study, marked.shape, None, box.series).touched(marked)
    return Placement(study, marked.shape, scan.affine.numpy()).touched(marked)
