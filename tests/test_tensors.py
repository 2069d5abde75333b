import json
import zipfile

import nibabel
import numpy as np
import pytest
import torch

from monai_itemclip import read_study, transforms
from monai_itemclip.data import StudyLoader
from monai_itemclip.data.cache import StudyCache
from monai_itemclip.records import SeriesSource

from . import tiny

HOUNSFIELD = np.arange(-1000, 200, 20, dtype=np.int16).reshape(3, 4, 5)


def saved(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(path, ct=values) if path.suffix == ".npz" else torch.save(torch.as_tensor(values), path)
    return path


@pytest.mark.parametrize(
    ("modality", "path", "size", "scale"),
    [
        ("brain_mri", "AX_T1/img.pt", 256, 1),
        ("brain_mri", "SAG_T1/img.pt", 224, 1),
        ("brain_mri", "BraTS-GLI-00001-000-t1c.pt", 256, 255),
        ("brain_mri", "pub_brain_5/stroke/sub-1/DWI.pt", 256, 255),
        ("head_ct", "AX_BrainWindow/img.pt", 256, 1),
        ("head_ct", "CQ500CT1/thin/img_blood.pt", 224, 1),
    ],
)
def test_the_network_gets_the_voxels_that_the_authors_give_it(modality, path, size, scale, tmp_path):
    stored = torch.randint(256, (48, size, size), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    file = saved(tmp_path / path, stored if scale == 1 else stored.double() / scale)
    (series,) = tiny.preprocessing(modality)({"image": file})["image"]
    assert torch.equal(series.as_tensor()[0], stored if size == 224 else stored[:, 16:240, 16:240])


def test_a_pub_brain_scan_is_cropped_at_any_size_and_gives_its_first_component(tmp_path):
    stored = torch.zeros(2, 224, 224, 3)
    stored[:, 14:210, 14:210, 0] = 1
    (series,) = tiny.preprocessing("brain_mri")({"image": saved(tmp_path / "open_bhb/s/T1.pt", stored)})["image"]
    assert series[:, :, 1:-1, 1:-1].min() == 255


@pytest.mark.parametrize(
    ("path", "axis"),
    [
        ("AX_T2/img.pt", 2),
        ("Cor T2/img.pt", 2),
        ("SAG_T1/img.pt", 0),
        ("t1_se_sagittal/img.pt", 0),
        ("T1/img.pt", None),
        ("SAG_T1_MPR_AX/img.pt", None),
        ("SAG_MPRAGE/img.pt", None),
        ("nyu_mets/s/AX_T1.pt", None),
    ],
)
def test_a_tensor_is_mirrored_along_its_true_axis_or_not_at_all(path, axis, tmp_path):
    stored = torch.arange(256, dtype=torch.uint8).view(4, 8, 8)
    (listed := tmp_path / "1.files.json").write_text(json.dumps([str(saved(tmp_path / path, stored))]))  # as indexed
    sources = [SeriesSource(str(listed), "T1")]
    loader = StudyLoader(tiny.preprocessing("brain_mri", image_shape=[4, 8, 8], crop=1.0), (4, 4, 4), None)
    cache = StudyCache(loader, tmp_path / "cache")
    for study in (loader.load(tmp_path / path), cache.read(sources), cache.read(sources)):
        out = transforms.RandMirrord("image", prob=1)({"image": study, "findings": ["Left glioma."]})
        assert out["findings"] == ["Left glioma." if axis is None else "Right glioma."]
        assert torch.equal(out["image"][0].as_tensor()[0], stored if axis is None else stored.flip(axis))


@pytest.mark.parametrize(("name", "spacing"), [("trn00001.npz", [0.8] * 3), ("tst00001.pt", [3, 1, 1])])
def test_rad_chestct_runs_from_the_neck_down(name, spacing, tmp_path):
    (series,) = read_study(saved(tmp_path / name, HOUNSFIELD))
    assert nibabel.aff2axcodes(series.affine.numpy()) == tuple("IPL") and series.meta["modality"] == "CT"
    np.testing.assert_allclose(nibabel.affines.voxel_sizes(series.affine.numpy()), spacing)
    np.testing.assert_array_equal(series.numpy()[0], HOUNSFIELD)


def test_other_arrays_are_refused(tmp_path):
    for name in ("scan.npz", "scan.pt", "img.npz"):
        with pytest.raises(ValueError, match="unknown orientation"):
            read_study(saved(tmp_path / name, HOUNSFIELD))
    with pytest.raises(ValueError, match=r"trn1\.npz should hold one tensor of numbers"):
        read_study(saved(tmp_path / "trn1.npz", HOUNSFIELD.astype(object)))
    np.savez(tmp_path / "trn2.npz", HOUNSFIELD)
    with pytest.raises(ValueError, match='named "ct"'):
        read_study(tmp_path / "trn2.npz")
    with zipfile.ZipFile(tmp_path / "trn3.npz", "w") as archive, archive.open("ct.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<i2", "fortran_order": False, "shape": (9000,) * 3})
    with pytest.raises(ValueError, match="past the limit"):
        read_study(tmp_path / "trn3.npz")
