"""The tensors that the ItemizedCLIP and HLIP authors' scripts write. They hold no geometry, so it is implied."""

import os
import re
import zipfile

import numpy as np

from .files import stem
from .series import MAX_VOXELS, Series, Unusable, check_size, decoding, finite, real_units

PREPARED = "PREPARED"  # the modality of an img.pt: already windowed or clipped, on 0 to 255
CT_RATE_VOLUME = re.compile(r"(?P<study>(?P<patient>(?P<split>train|valid)_\d+)_[a-z]+)_\d+")

# Axes toward (inferior, posterior, right). The spacings are nominal: they keep the first axis the depth.
_HEAD = np.array([[0, 0, 1, 0], [0, -1, 0, 0], [-4, 0, 0, 0], [0, 0, 0, 1]], dtype=np.float64)
# Axes toward (superior, posterior, left), at 3 x 1 x 1 mm.
_CHEST = np.array([[0, 0, -1, 0], [0, -1, 0, 0], [3, 0, 0, 0], [0, 0, 0, 1]], dtype=np.float64)


def check_name(path: str) -> None:
    if stem(path) != "img" and not CT_RATE_VOLUME.fullmatch(stem(path)):
        raise Unusable("a .pt file of unknown orientation (only img.pt and CT-RATE's volume names are read)")


def read_tensor(path: str) -> list[Series]:
    import torch

    check_name(path)
    with decoding(path):
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > 4 * MAX_VOXELS:
                raise ValueError(f"{path} unpacks to more than the limit of {MAX_VOXELS:,} voxels. Crop it.")
        tensor = torch.load(path, map_location="cpu", weights_only=True)
        if not isinstance(tensor, torch.Tensor) or tensor.ndim != 3:
            raise ValueError(f"{path} should hold one tensor of (depth, rows, columns). Save it so.")
        check_size(path, tensor.shape[::-1])
        stored = (tensor.float() if tensor.is_floating_point() else tensor).detach().numpy()
    values = finite(path, real_units(stored))[None]
    if stem(path) != "img":
        return [Series(values, path, stem(path), modality="CT", affine=_CHEST.copy())]
    name = os.path.basename(os.path.dirname(os.path.abspath(path)))
    return [Series(values, path, name, modality=PREPARED, affine=_HEAD.copy())]
