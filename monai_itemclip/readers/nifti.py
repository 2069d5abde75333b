"""NIfTI-1 and NIfTI-2. nibabel interprets the header; the voxels go straight into their array."""

import math
import os
from typing import IO, Any

import nibabel
import numpy as np
from isal import igzip

from .files import data_files
from .names import file_series_name
from .series import Series, Unusable, check_size, decoding, real_units, volumes

_CHUNK = 2**18  # stays in the processor's cache between decompression and its copy into the array
_MAX_EXTRA = 2**26  # bytes of header extensions before the voxels, or of padding after them
_MAX_DEFLATE_RATIO = 1032
_MILLIMETRES = {1: 1000.0, 3: 0.001}  # by the code of the header's unit: metres, microns


def _is_gzip(path: str) -> bool:
    """By its first bytes: browsers and archives pack and unpack files without renaming them."""
    with open(path, "rb") as file:
        return file.read(3) == b"\x1f\x8b\x08"


def _open(path: str) -> IO[bytes]:
    return igzip.open(path, "rb") if _is_gzip(path) else open(path, "rb")


def read_header(path: str) -> Any:
    with decoding(path), _open(path) as stream:
        block = stream.read(nibabel.Nifti2Header.sizeof_hdr)
        for kind in (nibabel.Nifti1Header, nibabel.Nifti2Header):
            if kind.may_contain_header(block):
                return kind(block[: kind.sizeof_hdr], check=False)
        if nibabel.AnalyzeHeader.may_contain_header(block):
            raise Unusable("Analyze format does not record left and right; convert the scan from DICOM to NIfTI")
        raise ValueError("no NIfTI header")


def _quaternion_slack(header: Any) -> float:
    """How far from 1 the squares of (b, c, d) may sum in a half turn, given the decimals that the writer kept."""
    parts = np.array([header[f"quatern_{name}"] for name in "bcd"], float)
    if parts @ parts > 1:
        return math.inf if header["sform_code"] else 0.03
    decimals = next((n for n in range(3, 7) if np.abs(parts - parts.round(n)).max() < 5e-8), 7)
    return max(np.abs(parts).sum() / 10**decimals, header.quaternion_threshold)


def _affine(path: str, header: Any) -> np.ndarray:
    if header["pixdim"][0] not in (-1, 1):
        header["pixdim"][0] = 1  # the standard's reading of an unset qfac
    header["pixdim"][1:4] = np.abs(header["pixdim"][1:4])
    header.quaternion_threshold = _quaternion_slack(header)
    (sform, _), (qform, _) = header.get_sform(coded=True), header.get_qform(coded=True)
    if sform is None and qform is None:
        raise ValueError(
            f"{path} has no orientation (neither qform nor sform), so left and right are unknown. "
            "Convert it from DICOM again, or set its sform."
        )
    if sform is not None and qform is not None and np.linalg.det(sform) * np.linalg.det(qform) < 0:
        raise ValueError(
            f"{path} has a qform and an sform that are mirror images, so left and right are ambiguous. "
            "Copy the right one over the other (fslorient -copysform2qform or -copyqform2sform)."
        )
    affine = np.array(qform if sform is None else sform, dtype=np.float64)
    affine[:3] *= _MILLIMETRES.get(int(header["xyzt_units"]) & 7, 1.0)
    return affine


def _voxels(path: str, offset: int, dtype: np.dtype, count: int) -> np.ndarray:
    size = count * dtype.itemsize
    if offset + size > os.path.getsize(path) * (_MAX_DEFLATE_RATIO if _is_gzip(path) else 1):
        raise ValueError(f"too short for the {size:,} bytes of voxels in its header")
    if not 0 <= offset <= _MAX_EXTRA:
        raise ValueError(f"its voxels are said to start at byte {offset:,}")
    raw = np.empty(size, np.uint8)
    with _open(path) as stream:
        stream.read(offset)
        for start in range(0, size, _CHUNK):
            chunk = raw[start : start + _CHUNK]
            if stream.readinto(chunk.data) != len(chunk):  # type: ignore[attr-defined]
                raise ValueError(f"it ends before the {size:,} bytes of voxels in its header")
        # gzip compares its checksum only at the end of the stream.
        if not any(not stream.read(_CHUNK) for _ in range(_MAX_EXTRA // _CHUNK)):
            raise ValueError("it holds far more data than its header declares")
    values = raw.view(dtype)
    return values if dtype.isnative else values.byteswap(inplace=True).view(dtype.newbyteorder("="))


def read_nifti(path: str) -> list[Series]:
    header = read_header(path)
    with decoding(path):
        shape, dtype = (*header.get_data_shape(), 1, 1), header.get_data_dtype()
        if dtype.kind not in "iuf":
            raise Unusable("colour or complex NIfTI; save one real value a voxel")
        check_size(path, shape[:-2])
        affine = _affine(path, header)
        slope, intercept = header.get_slope_inter()
        detached = data_files(path)
        offset = header.get_data_offset() or (0 if detached else header.single_vox_offset)
    data = detached[0] if detached else path
    with decoding(data):
        stored = _voxels(data, offset, dtype, math.prod(shape))
    values = real_units(stored, slope or 1.0, intercept or 0.0)
    return volumes(path, file_series_name(path), values.reshape(-1, *shape[2::-1]), affine)
