"""The tensors that the ItemizedCLIP and HLIP authors' scripts use. They hold no geometry, so it is implied."""

import os
import re
import zipfile
from collections.abc import Sequence
from pathlib import PurePath

import numpy as np

from .files import extension, list_files, stem
from .names import CT_RATE_VOLUME, RAD_CHEST_VOLUME, file_series_name, is_chest_volume, stored_name
from .series import MAX_VOXELS, Series, Unusable, check_size, decoding, finite, real_units

PREPARED = "PREPARED"  # the modality of a head's tensor: already windowed or clipped, on 0 to 255
# Where depth, rows and columns run for each plane, as in the published models.
PLANES = {"AX": "IPR", "COR": "PIR", "SAG": "RIP"}

_WINDOWS = ("img_brain", "img_blood", "img_bone")  # of RSNA and CQ500
_PUB_BRAIN = re.compile(r"/(pub_brain_5|brats23|open_bhb|nyu_mets|ucsf_mets)/|/stroke/sub-|/BraTS-[^/]*$")
_PLANE_WORDS = {"AX": "ax|axial|tra|transverse", "COR": "cor|coronal", "SAG": "sag|sagittal"}
# The scripts put the widest spacing first, and in a 3D acquisition that need not be the plane in its name.
_3D = re.compile(r"3d|iso|mp.?rage|spgr|bravo|cube|space|spc|vista|vibe|tfe|ciss|fiesta")


def check_name(path: str) -> None:
    if extension(path) == ".npz":
        known = bool(RAD_CHEST_VOLUME.fullmatch(stem(path)))
    else:
        known = stem(path) in ("img", *_WINDOWS) or is_chest_volume(path) or _is_pub_brain(path)
    if not known:
        raise Unusable(
            f"a {extension(path)} file of unknown orientation (keep the names that the authors' scripts give: img.pt, "
            "img_brain.pt, train_1_a_1.pt, trn00001.npz, or a folder pub_brain_5; or else convert it to NIfTI)"
        )


def _is_pub_brain(path: str) -> bool:
    return stem(path) != "img" and bool(_PUB_BRAIN.search(PurePath(os.path.abspath(path)).as_posix()))


def _plane(path: str) -> str:
    """The plane of a head's tensor, or "" if its path does not tell."""
    if stem(path) != "img":
        return "AX" if stem(path) in _WINDOWS or stem(path).startswith("BraTS-") else ""
    name = stored_name(path).lower()
    named = [plane for plane, words in _PLANE_WORDS.items() if re.search(f"(?<![a-z])({words})(?![a-z])", name)]
    return named[0] if len(named) == 1 and not _3D.search(name) else ""


def has_known_plane(path: str) -> bool:
    """`path` may be a file list, which stands for its tensor in an indexed data set."""
    return all(map(_plane, list_files(path)))


def kept_share(path: str, plane: Sequence[int]) -> float:
    """How much of the head's field a tensor holds. Stored at the network's size, it is the central 224 of 256."""
    return 224 / 256 if tuple(plane) == (224, 224) and not any(map(_is_pub_brain, list_files(path))) else 1.0


def read_tensor(path: str) -> list[Series]:
    check_name(path)
    with decoding(path):
        stored = _stored(path)
    values = finite(path, real_units(stored))[None]
    if is_chest_volume(path):
        # RAD-ChestCT's slices run from the neck down, and CT-RATE's upward.
        axes = "SPL" if CT_RATE_VOLUME.fullmatch(stem(path)) else "IPL"
        spacing = (0.8, 0.8, 0.8) if extension(path) == ".npz" else (3, 1, 1)
        return [Series(values, path, file_series_name(path), modality="CT", affine=_affine(axes, spacing))]
    if stored.dtype.kind == "f" and values.max() <= 1:  # as HLIP's scripts write them
        values = values * np.float32(255)
    # The spacings are nominal: they keep the first axis the depth.
    affine = _affine(PLANES[_plane(path) or "AX"], (4, 1, 1))
    return [Series(values, path, file_series_name(path), modality=PREPARED, affine=affine)]


def _stored(path: str) -> np.ndarray:
    import torch

    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > 4 * MAX_VOXELS:
            raise ValueError(f"{path} unpacks to more than the limit of {MAX_VOXELS:,} voxels. Crop it.")
        if extension(path) == ".npz":
            if "ct.npy" not in archive.namelist():
                raise ValueError(f'{path} should hold an array named "ct", as in RAD-ChestCT. Download it again.')
            with archive.open("ct.npy") as file:  # NumPy would allocate whatever the header declares
                np.lib.format.read_magic(file)
                shape, _, dtype = np.lib.format.read_array_header_1_0(file)
                _check_shape(path, shape if dtype.kind in "iuf" else ())
                file.seek(0)
                return np.lib.format.read_array(file, allow_pickle=False)
    tensor = torch.load(path, map_location="cpu", weights_only=True)
    if isinstance(tensor, torch.Tensor) and tensor.ndim == 4 and _is_pub_brain(path):
        tensor = tensor[..., 0]  # the first component, as in the authors' loaders
    _check_shape(path, tensor.shape if isinstance(tensor, torch.Tensor) else ())
    return (tensor.float() if tensor.is_floating_point() else tensor).detach().numpy()


def _check_shape(path: str, shape: Sequence[int]) -> None:
    if len(shape) != 3:
        raise ValueError(f"{path} should hold one tensor of numbers, as (depth, rows, columns). Save it so.")
    check_size(path, shape[::-1])


def _affine(axes: str, spacing: Sequence[float]) -> np.ndarray:
    affine = np.diag([0.0, 0.0, 0.0, 1.0])
    for axis, (code, step) in enumerate(zip(axes, spacing, strict=True)):
        world, negative = divmod("RLAPSI".index(code), 2)
        affine[world, axis] = -step if negative else step
    return affine
