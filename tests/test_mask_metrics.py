"""Masks against maps whose peak is planted by hand."""

import numpy as np
import pytest
from PIL import Image

from monai_itemclip.metrics import Mask
from monai_itemclip.records import Record, SeriesSource

from . import tiny

WORLD = np.diag([2.0, 2, 4, 1])


def box(*corner, size=(8, 8, 4), shape=(32, 32, 8)):
    voxels = np.zeros(shape, np.uint8)
    voxels[tuple(slice(start, start + length) for start, length in zip(corner, size, strict=True))] = 200
    return voxels


def study(folder, *scans):
    """The study, and a map that is as bright as each patch."""
    paths = [tiny.write_nifti(folder / f"{index}.nii", *scan) for index, scan in enumerate(scans)]
    batch = tiny.model(air=None, crop=1.0).loader(paths)
    return batch, batch.patches.flatten(1).float().mean(1)


def mask(folder, batch, voxels, affine=WORLD):
    return Mask(str(tiny.write_nifti(folder / "m.nii", voxels, affine)), batch)


def hits(placed, attention):
    return placed.touched[placed.peak(attention)].all().item()


def test_a_mask_is_placed_by_its_own_affine(tmp_path):
    batch, attention = study(tmp_path, (box(0, 8, 4), WORLD))
    mirrored = np.array([[-2.0, 0, 0, 62], *WORLD[1:]])
    plain = mask(tmp_path, batch, box(0, 8, 4))
    assert hits(plain, attention) and plain.touched.sum() == 1
    assert hits(mask(tmp_path, batch, box(0, 8, 4)[::-1], mirrored), attention)
    assert not hits(mask(tmp_path, batch, box(0, 8, 4), mirrored), attention)
    values = plain.values(attention)
    assert plain.voxels[values == values.max()].all()
    assert plain.identity == mask(tmp_path, batch, box(0, 8, 4) // 200).identity
    assert plain.identity != mask(tmp_path, batch, box(8, 8, 4)).identity


def test_a_cropped_mask_cannot_hide_a_peak_elsewhere(tmp_path):
    batch, attention = study(tmp_path, (box(24, 24, 0) + box(0, 0, 0) // 4, WORLD))
    assert not hits(mask(tmp_path, batch, np.ones((8, 8, 4), np.uint8)), attention)


def test_only_series_that_cover_the_mask_are_averaged_in_world_space(tmp_path):
    shifted, far = WORLD + 0, WORLD + 0
    shifted[0, 3], far[2, 3] = 16, 500
    # Each series' own peak is elsewhere. They agree only on the finding.
    scans = [(box(8, 8, 0) * 0.7 + box(16, 24, 0), WORLD), (box(0, 8, 0) * 0.7 + box(16, 0, 4), shifted)]
    batch, attention = study(tmp_path, *scans, (box(0, 0, 0), far))
    placed = mask(tmp_path, batch, box(8, 8, 0))
    assert not placed.touched[attention[:64].argmax()]
    assert hits(placed, attention)


def test_a_mask_outside_the_scan_is_a_miss_with_a_warning(tmp_path):
    batch, attention = study(tmp_path, (box(0, 0, 0), WORLD))
    with pytest.warns(UserWarning, match="outside"):
        placed = mask(tmp_path, batch, box(0, 0, 0), WORLD + np.outer([900, 0, 0, 0], [0, 0, 0, 1]))
    assert not hits(placed, attention) and not placed.values(attention).any()


def test_a_picture_takes_a_mask_of_its_own_size(tmp_path):
    picture = box(2, 30, size=(6, 8), shape=(25, 40))
    for name, pixels in {"scan": picture, "m": picture, "other": picture[:, ::-1], "half": picture[::2]}.items():
        Image.fromarray(pixels).save(tmp_path / f"{name}.png")
    loader = tiny.model("ultrasound", (1, 16, 16), (1, 4, 4), air=None).loader
    record = Record("s", (SeriesSource(str(tmp_path / "scan.png")),))
    batch = loader.pack(loader.read(record.series), record)
    attention = batch.patches.flatten(1).float().mean(1)
    assert hits(Mask(str(tmp_path / "m.png"), batch), attention)
    assert not hits(Mask(str(tmp_path / "other.png"), batch), attention)
    with pytest.raises(ValueError, match="size"):
        Mask(str(tmp_path / "half.png"), batch)
    with pytest.raises(ValueError, match="PNG"):
        mask(tmp_path, batch, np.dstack([picture] * 2))
