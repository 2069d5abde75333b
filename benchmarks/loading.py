"""A 512 x 512 x 300 chest CT from disk to network input: our loader against MONAI's stock chain."""

import functools
import json
import tempfile
from pathlib import Path

import nibabel
import numpy as np
from monai import transforms as stock
from monai.bundle import ConfigParser

from monai_itemclip.files import shipped
from tests.dicom_files import write_series

from .harness import compare

AFFINE = np.diag([-0.74, -0.74, 1.1, 1])


def run(kind):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / ("chest.nii.gz" if kind == "nifti" else "chest")
        if kind == "nifti":
            nibabel.save(nibabel.Nifti1Image(chest(), AFFINE), path)
        else:
            write_series(path, chest(), AFFINE)
        result = compare(functools.partial(ours, path), functools.partial(baseline, path))
        (series,) = _loader().read(path)
        difference = (series.as_tensor() - 255 * baseline(path)().as_tensor()).abs()
    memory = round(result["ours_extra_mb"] / result["baseline_extra_mb"], 3)
    return {**result, "memory_ratio": memory, "largest_difference_of_255": round(difference.max().item(), 3)}


def chest():
    """A body with lungs, and a scanner's noise, so that it compresses about as a real CT does."""
    x, y = np.meshgrid(*[np.linspace(-1, 1, 512)] * 2, indexing="ij")
    plane = np.where((x / 0.9) ** 2 + (y / 0.65) ** 2 < 1, 40, -1000)
    plane[((np.abs(x - 0.03) - 0.4) / 0.3) ** 2 + (y / 0.45) ** 2 < 1] = -830
    random = np.random.default_rng(0)
    slices = [np.maximum(-1024, plane + random.normal(0, 20, plane.shape)).astype(np.int16) for _ in range(300)]
    return np.stack(slices, -1)


def _loader():
    config = json.loads((shipped("bundles") / "chest_ct" / "configs" / "train.json").read_bytes())
    return ConfigParser(config).get_parsed_content("loader")


def ours(path):
    return functools.partial(_loader(), path)


def baseline(path):
    chain = stock.Compose(
        [
            stock.LoadImage(ensure_channel_first=True),
            stock.Orientation("SPL", labels=None),
            stock.Spacing((3, 1, 1)),
            stock.ScaleIntensityRange(-1150, 350, 0, 1, clip=True),
            stock.ResizeWithPadOrCrop((112, 336, 336)),
        ]
    )
    return functools.partial(chain, path)
