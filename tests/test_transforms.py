import itertools

import nibabel
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, strategies as st
from monai import transforms as stock
from monai.data import MetaTensor
from PIL import Image

from monai_itemclip import transforms
from monai_itemclip.data import with_window_names
from monai_itemclip.records import SeriesSource

from . import tiny
from .dicom_files import write_series

SMALL = {
    "brain_mri": {"image_shape": [8, 16, 16]},
    "head_ct": {"image_shape": [8, 16, 16], "smooth": True},
    "chest_ct": {"image_shape": [8, 16, 16], "spacing": [5, 1.5, 1.5]},
}


def volume(voxels, affine, name="scan", modality=""):
    meta = {"name": name, "kind": "volume", "modality": modality, "filename_or_obj": "scan.nii"}
    return MetaTensor(torch.as_tensor(np.ascontiguousarray(voxels))[None], torch.tensor(affine), meta)


def applied(transform, *study, **data):
    return transform({"image": list(study), **data})


def ct_like(random, shape):
    return (random.choice([-1000, 40], shape) + random.integers(-20, 20, shape)).astype(np.int16)


def restored(voxels, affine, order, flips):
    orientation = np.array([order, [-1 if flip else 1 for flip in flips]]).T
    image = nibabel.Nifti1Image(voxels, affine).as_reoriented(orientation)
    return np.ascontiguousarray(image.dataobj), image.affine


@given(
    modality=st.sampled_from(list(SMALL)),
    order=st.permutations([0, 1, 2]),
    flips=st.tuples(*[st.booleans()] * 3),
    shape=st.tuples(*[st.integers(7, 22)] * 3),
    spacing=st.sampled_from([(1, 1, 4), (0.9, 3, 1.2), (5, 1, 1), (1.5, 1.5, 1.5)]),
    dicom=st.booleans(),
)
def test_any_storage_of_a_volume_gives_the_same_input(tmp_path_factory, modality, order, flips, shape, spacing, dicom):
    folder = tmp_path_factory.mktemp("scan")
    voxels, affine = (
        ct_like(np.random.default_rng(shape), shape),
        nibabel.affines.from_matvec(np.diag(spacing), [9, -4, 2]),
    )
    first, stored = tiny.write_nifti(folder / "a.nii.gz", voxels, affine), restored(voxels, affine, order, flips)
    if dicom:
        write_series(second := folder / "b", *stored)
    else:
        second = tiny.write_nifti(folder / "b.nii", *stored)
    preprocessing = tiny.preprocessing(modality, **SMALL[modality])
    for one, other in zip(*(preprocessing({"image": path})["image"] for path in (first, second)), strict=True):
        assert torch.equal(one.as_tensor(), other.as_tensor())
        np.testing.assert_allclose(one.affine, other.affine, atol=1e-3)


@pytest.mark.parametrize(("thick", "codes"), [(2, "IPR"), (1, "PIR"), (0, "RIP")])
def test_brain_preprocessing_is_the_published_chain(thick, codes, tmp_path):
    shape, spacing = [60, 72, 68], [1.0, 1.0, 1.0]
    shape[thick], spacing[thick] = 21, 5.0
    voxels = np.pad(np.random.default_rng(0).gamma(2, 50, np.subtract(shape, 2)), 1).astype(np.float32)
    path = tiny.write_nifti(tmp_path / "t1.nii", voxels, np.diag([*spacing, 1]))
    (ours,) = tiny.preprocessing("brain_mri")({"image": path})["image"]

    x = stock.Orientation(codes, labels=None)(volume(voxels, np.diag([*spacing, 1]))).as_tensor()
    low, high = np.percentile(voxels, [0.5, 99.5])
    x, side = (x.clamp(low, high) - low) / (high - low), max(x.shape[2:])
    x = F.pad(x, [(side - x.shape[3]) // 2] * 2 + [(side - x.shape[2]) // 2] * 2)
    x = F.interpolate(F.interpolate(x, 256, mode="bilinear")[None], (48, 256, 256), mode="nearest-exact")[0]
    assert nibabel.aff2axcodes(ours.affine.numpy()) == tuple(codes)
    assert (ours.as_tensor() - 255 * x[..., 16:240, 16:240]).abs().max() < 0.51


@given(st.tuples(*[st.integers(9, 30)] * 3), st.tuples(*[st.sampled_from([0.73, 1.0, 2.51])] * 3))
def test_chest_resampling_is_monai_s_chain(shape, spacing):
    scan = volume(ct_like(np.random.default_rng(0), shape), np.diag([*spacing, 1]))
    (ours,) = applied(transforms.ResampleVolumesd("image", (8, 15, 16), (3, 1, 1)), scan)["image"]
    chain = [
        stock.Orientation("SPL", labels=None),
        stock.Spacing((3, 1, 1)),
        stock.ResizeWithPadOrCrop((8, 15, 16), value=-3000),
    ]
    theirs = stock.Compose(chain)(scan)
    np.testing.assert_allclose(ours.affine, theirs.affine, atol=1e-5)
    torch.testing.assert_close(ours.as_tensor(), theirs.as_tensor(), rtol=0, atol=0.05)


def test_head_ct_becomes_three_named_windows(tmp_path):
    voxels = np.full((16, 16, 8), -1000, np.int16)
    voxels[4:12, 4:12] = 60
    path = tiny.write_nifti(tmp_path / "ct.nii", voxels, np.diag([1, 1, 5, 1]))
    study = tiny.preprocessing("head_ct", image_shape=[8, 16, 16])({"image": path})["image"]
    found = {series.meta["name"]: int(series[0, 4, 8, 8]) for series in study}
    assert found == {"AX_BrainWindow": 191, "AX_BloodWindow": 102, "AX_BoneWindow": 78}


@pytest.mark.parametrize(
    ("change", "cause"),
    [(lambda v: v + 1024, "never applied"), (lambda v: v - 1024, "twice"), (lambda v: (v + 1020) / 1100, "no air")],
)
def test_values_that_cannot_be_hounsfield_units_are_refused(change, cause):
    voxels = ct_like(np.random.default_rng(0), (20, 20, 9))
    voxels[:6] = -3024  # outside the scanner's circle
    applied(transforms.CheckHounsfieldd(), volume(voxels, np.eye(4)))
    with pytest.raises(ValueError, match=f"scan.nii.*{cause}"):
        applied(transforms.CheckHounsfieldd(), volume(change(voxels[6:]), np.eye(4)))


def test_a_picture_keeps_its_colour_and_proportions(tmp_path):
    Image.new("RGB", (64, 32), (250, 10, 100)).save(tmp_path / "doppler.png")
    (picture,) = tiny.preprocessing("ultrasound", image_shape=[1, 16, 16])({"image": tmp_path / "doppler.png"})["image"]
    expected = torch.zeros(3, 1, 16, 16, dtype=torch.uint8)
    expected[:, :, 4:12] = torch.tensor([250, 10, 100]).view(3, 1, 1, 1)
    assert torch.equal(picture.as_tensor(), expected)
    with pytest.raises(ValueError, match=r"doppler\.png: expected a volume"):
        tiny.StudyLoader(tiny.preprocessing("brain_mri"), (8, 16, 16), None)(tmp_path / "doppler.png")


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_a_mirror_moves_the_lesion_and_its_words_together(order):
    voxels = np.zeros((8, 8, 8), np.uint8)
    voxels[1, 2, 3] = 255
    scan = volume(
        *restored(voxels, nibabel.affines.from_matvec(np.eye(3), [-3.5, 0, 0]), order, (True, False, True)), "LEFT_IAC"
    )
    out = applied(transforms.RandMirrord("image", prob=1), scan, findings=["Left infarct.", "Atrophy."])
    (mirrored,) = out["image"]
    where = nibabel.affines.apply_affine(mirrored.affine.numpy(), mirrored.as_tensor()[0].nonzero()[0].numpy())
    assert where.tolist() == [2.5, 2, 3]
    assert (out["findings"], mirrored.meta["name"]) == (["Right infarct.", "Atrophy."], "RIGHT_IAC")


@pytest.mark.parametrize(
    ("transform", "kind", "finding"),
    [
        (transforms.RandMirrord, "volume", "RLL nodule"),
        (transforms.RandMirrord, "picture", "Left breast mass"),
        (transforms.RandTurnd, "volume", "Left nodule"),
        (transforms.RandTurnd, "volume", "Posterior shadowing"),
        (transforms.RandTurnd, "volume", "Nódulo en el vértice"),
        (transforms.RandTurnd, "volume", "Subpleural nodule"),
        (transforms.RandMirrord, "volume", "Sol frontal kitle"),
        (transforms.RandMirrord, "picture", "Quiste mama izq."),
    ],
)
def test_a_study_stays_as_it_is_where_a_flip_would_make_a_finding_false(transform, kind, finding):
    scan = volume(np.arange(64, dtype=np.uint8).reshape(4, 4, 4), np.eye(4))
    scan.meta["kind"] = kind
    for text, moves in [(finding, False), ("Nodule", True)]:
        out = applied(transform("image", prob=1).set_random_state(1), scan, findings=[text])
        assert out["findings"] == [text] and torch.equal(out["image"][0], scan) != moves


@pytest.mark.parametrize("given", ["", "brain", "CT Thin"])
@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("{plane}_{window}", "AX_BrainWindow"),
        ("MPR-AX_HEAD-protocol_{window}", "MPR-AX_HEAD-protocol_BrainWindow"),
        ("{name}_AX_{window}", "CT Thin_AX_BrainWindow"),
    ],
)
def test_a_task_names_the_authors_windowed_tensors(tmp_path, given, pattern, expected):
    (path := tmp_path / "CT Thin" / "img_brain.pt").parent.mkdir()
    torch.save(torch.full((8, 16, 16), 200, dtype=torch.uint8), path)
    loader = with_window_names(tiny.model("head_ct").loader, pattern)
    assert [series.name for series in loader([SeriesSource(str(path), given)]).series] == [expected]
