"""Heatmaps as files: NIfTI for a volume, PNG for a picture."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

import nibabel
import numpy as np
import torch
from isal import igzip
from PIL import Image
from torch import Tensor

from ..data.maps import Placement
from ..files import replacing
from .explanation import Explanation, Finding

_ABSENT_BRIGHTNESS = 0.25


def file_name(text: str, most_bytes: int = 72) -> str:
    """Any text as part of a file's name: letters, digits, hyphens and underscores, and never empty."""
    words = re.sub(r"[^\w-]+", "_", text).encode()[:most_bytes].decode(errors="ignore")
    return words.strip("_-") or "unnamed"


def write_heatmaps(explanation: Explanation, finding: Finding, folder: Path) -> Iterator[tuple[int, str]]:
    """Writes a finding's heatmaps, and gives the series and the name of each. Numbers keep the names apart."""
    attention, absent = explanation.maps[finding.label], finding.verdict == "absent"
    white = finding.peak.attention / (_ABSENT_BRIGHTNESS if absent else 1) or 1.0
    start = f"{list(explanation).index(finding.label) + 1:02}_{file_name(finding.label)}{'.absent' if absent else ''}"
    for series, scan in enumerate(explanation.scans):
        name, placement = f"{start}.{series + 1}_{file_name(scan.meta['name'])}", explanation.placement(series)
        if scan.meta["kind"] == "volume":
            _write_nifti(folder / f"{name}.nii.gz", placement, attention, scan.affine.numpy(), white)
            yield series, f"{name}.nii.gz"
            continue
        seen = explanation.frames(series)
        for frame, values in enumerate(row for (slab,) in placement.slabs(attention[None], True) for row in slab):
            if frame in seen:
                own = f"{name}.png" if scan.shape[3] == 1 else f"{name}.frame{frame + 1:03}.png"
                with replacing(folder / own, "wb", durable=False) as file:
                    Image.fromarray(eight_bits(values.T, white)).save(file, "PNG")
                yield series, own


def eight_bits(values: Tensor, white: float) -> np.ndarray:
    return (values / white).mul_(255).round_().clamp_(max=255).to(torch.uint8).numpy()


def _write_nifti(path: Path, placement: Placement, attention: Tensor, affine: np.ndarray, white: float) -> None:
    """In 8 bits with a slope, a slab at a time: as floats, one heatmap of a chest CT would take 300 MB."""
    largest = float(attention.max()) or 1.0
    header = nibabel.Nifti1Header()
    header.set_data_shape(placement.shape)
    header.set_data_dtype(np.uint8)
    header.set_xyzt_units("mm")
    header.set_sform(affine, "scanner")
    axes = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    # A qform cannot hold a gantry tilt, and a viewer that fell back on one would misplace the heatmap.
    header.set_qform(affine, "scanner" if np.allclose(axes.T @ axes, np.eye(3), atol=1e-4) else "unknown")
    header.set_slope_inter(largest / 255, 0)
    header["cal_max"], header["descrip"] = white, b"Attention. For research, not for diagnosis."
    with replacing(path, "wb", durable=False) as file, igzip.IGzipFile("", "wb", 1, file, mtime=0) as stream:
        header.write_to(stream)
        for slab in placement.slabs(attention[None], smooth=True):
            stream.write(eight_bits(slab, largest).tobytes())
