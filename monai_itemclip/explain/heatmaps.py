"""Heatmaps as files: NIfTI for a volume, PNG for a picture."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import nibabel
import numpy as np
import torch
from isal import igzip
from monai.data import MetaTensor
from numpy.typing import DTypeLike
from PIL import Image
from scipy import ndimage
from torch import Tensor

from ..data.maps import Placement
from ..files import replacing
from .explanation import Explanation, Finding

OWN, UNTILTED = "heatmaps", "untilted"  # folders
_ABSENT_BRIGHTNESS = 0.25


def file_name(text: str, most_bytes: int = 72) -> str:
    """Any text as part of a file's name: letters, digits, hyphens and underscores, and never empty."""
    words = re.sub(r"[^\w-]+", "_", text).encode()[:most_bytes].decode(errors="ignore")
    return words.strip("_-") or "unnamed"


def write_heatmaps(explanation: Explanation, finding: Finding, folder: Path) -> Iterator[tuple[int, str]]:
    """Writes a finding's heatmaps, and gives the series and the path of each within `folder`."""
    attention, absent = explanation.maps[finding.label], finding.verdict == "absent"
    white = finding.peak.attention / (_ABSENT_BRIGHTNESS if absent else 1) or 1.0
    start = f"{list(explanation).index(finding.label) + 1:02}_{file_name(finding.label)}{'.absent' if absent else ''}"
    for series, scan in enumerate(explanation.scans):
        name = f"{start}.{_series_name(explanation, series)}"
        if scan.meta["kind"] == "volume":
            grids = {OWN: (scan.shape[1:], scan.affine.numpy()), UNTILTED: _untilted_grid(scan)}
            for place, grid in grids.items():
                if grid is not None:
                    path = f"{place}/{name}.nii.gz"
                    parts = [explanation.placement(series)] if place == OWN else _by_slice(explanation, series, *grid)
                    _write_nifti(folder / path, *grid, parts, attention, white)
                    yield series, path
            continue
        for frame in explanation.frames(series):
            values = torch.from_numpy(explanation.frame_heatmap(finding.label, series, frame))
            own = f"{OWN}/{name}{'' if scan.shape[3] == 1 else f'.frame{frame + 1:03}'}.png"
            with replacing(folder / own, "wb", durable=False) as file:
                Image.fromarray(eight_bits(values, white)).save(file, "PNG")
            yield series, own


def write_untilted_scans(explanation: Explanation, folder: Path) -> None:
    for series, scan in enumerate(explanation.scans):
        if scan.meta["kind"] == "volume" and (grid := _untilted_grid(scan)):
            voxels, (shape, affine) = scan.as_tensor().numpy()[0], grid
            to_scan = np.linalg.solve(scan.affine.numpy(), affine).round(9)
            voxels = ndimage.affine_transform(
                voxels, to_scan, output_shape=shape, order=1, mode="grid-constant", cval=voxels.min()
            )
            path = folder / UNTILTED / f"scan.{_series_name(explanation, series)}.nii.gz"
            with _nifti(path, _header(shape, affine, voxels.dtype)) as stream:
                stream.write(voxels.tobytes("F"))


def _series_name(explanation: Explanation, series: int) -> str:
    return f"{series + 1}_{file_name(explanation.scans[series].meta['name'])}"  # the number keeps names apart


def _sheared(affine: np.ndarray) -> bool:
    axes = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    return not np.allclose(axes.T @ axes, np.eye(3), atol=1e-4)


def _untilted_grid(scan: MetaTensor) -> tuple[tuple[int, ...], np.ndarray] | None:
    """For a gantry tilt, a grid of the same slices with right angles. ITK's viewers open no other kind."""
    if not _sheared(affine := scan.affine.numpy()):
        return None
    order = np.argsort(np.linalg.norm(affine[:3, :3], axis=0), kind="stable")  # the slices' axis last
    turn, sizes = np.linalg.qr(affine[:3, order])
    square = affine.copy()
    square[:3, order] = turn * sizes.diagonal()
    reach = (np.linalg.solve(square, affine)[:3, :3] * (np.array(scan.shape[1:]) - 1)).round(3)
    low, high = np.floor(reach.clip(max=0).sum(1)), np.ceil(reach.clip(min=0).sum(1))
    square[:3, 3] += square[:3, :3] @ low
    return tuple((high - low + 1).astype(int).tolist()), square


def _by_slice(explanation: Explanation, series: int, shape: Sequence[int], affine: np.ndarray) -> Iterator[Placement]:
    """An untilted slice is one of the scan's own, moved within its plane. As that, it needs no oblique sampling."""
    for number in range(shape[2]):
        moved = affine.copy()
        moved[:, 2], moved[:, 3] = explanation.scans[series].affine.numpy()[:, 2], affine @ (0, 0, number, 1)
        yield Placement(explanation.study, (*shape[:2], 1), moved, series)


def eight_bits(values: Tensor, white: float) -> np.ndarray:
    return (values / white).mul_(255).round_().clamp_(max=255).to(torch.uint8).numpy()


def _write_nifti(
    path: Path, shape: Sequence[int], affine: np.ndarray, parts: Iterable[Placement], attention: Tensor, white: float
) -> None:
    """In 8 bits with a slope, a slab at a time: as floats, one heatmap of a chest CT would take 300 MB."""
    largest = float(attention.max()) or 1.0
    header = _header(shape, affine, np.uint8)
    header.set_slope_inter(largest / 255, 0)
    header["cal_max"], header["descrip"] = white, b"Attention. For research, not for diagnosis."
    with _nifti(path, header) as stream:
        for part in parts:
            for slab in part.slabs(attention[None], smooth=True):
                stream.write(eight_bits(slab, largest).tobytes())


def _header(shape: Sequence[int], affine: np.ndarray, dtype: DTypeLike) -> nibabel.Nifti1Header:
    header = nibabel.Nifti1Header()
    header.set_data_shape(shape)
    header.set_data_dtype(dtype)
    header.set_xyzt_units("mm")
    header.set_sform(affine, "scanner")
    # A qform cannot hold a gantry tilt, and a viewer that fell back on one would misplace the heatmap.
    header.set_qform(affine, "unknown" if _sheared(affine) else "scanner")
    return header


@contextlib.contextmanager
def _nifti(path: Path, header: nibabel.Nifti1Header) -> Iterator[igzip.IGzipFile]:
    with replacing(path, "wb", durable=False) as file, igzip.IGzipFile("", "wb", 1, file, mtime=0) as stream:
        header.write_to(stream)
        yield stream
