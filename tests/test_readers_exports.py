"""The oddities of real exports: each is read rightly, or left out with its remedy."""

import gzip
import io
import os
import shutil
import tracemalloc

import nibabel
import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from PIL import Image
from pydicom import uid
from scipy.spatial.transform import Rotation

from monai_itemclip import transforms
from monai_itemclip.data import StudyDataset, StudyLoader
from monai_itemclip.explain import ScanDataset, with_scans
from monai_itemclip.readers import read_series, read_study
from monai_itemclip.records import Record, SeriesSource

from .dicom_files import encapsulated, enhanced, image, save, slices, write_series
from .test_readers import AFFINE, VOLUME, assert_same, itk, nifti, save_all

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

SMALL = np.random.default_rng(0).integers(0, 4000, (4, 3, 8)).astype(np.uint16)


def moved(slices_up):
    return AFFINE @ nibabel.affines.from_matvec(np.eye(3), [0, 0, slices_up])


@given(
    st.sampled_from([0.1, 0.3, 0.5, -0.5, 2.5, 4.4]),
    st.sampled_from(["AcquisitionNumber", "EchoTime", "AcquisitionTime", "ContrastBolusAgent", None]),
    st.sampled_from([range(1, 9), range(9, 17), range(8, 0, -1), range(16, 8, -1)]),
    st.sampled_from(["1.5", None]),
)
def test_offset_passes_are_not_interleaved(tmp_path_factory, offset, keyword, numbers, series):
    folder, tags = tmp_path_factory.mktemp("passes"), {"SeriesInstanceUID": series, "SliceThickness": 2}
    save_all(slices(SMALL, AFFINE, **tags), folder)
    later = slices(SMALL + 1, moved(offset), **tags, **({keyword: "12"} if keyword else {}))
    for dataset, number in zip(later, numbers, strict=True):
        dataset.InstanceNumber = number
    save_all(later, folder, "J")
    first, second = sorted(read_study(folder), key=lambda each: each.sum())
    assert_same(first, SMALL, AFFINE)
    assert_same(second, SMALL + 1, moved(offset))


def test_passes_that_only_their_gaps_tell_apart(tmp_path):
    places = (np.arange(4)[:, None] + [0, 0.3]).ravel()
    save_all(slices(SMALL, AFFINE, places), tmp_path)
    first, second = read_study(tmp_path)
    assert_same(first, SMALL[..., ::2], AFFINE)
    assert_same(second, SMALL[..., 1::2], moved(0.3))


@pytest.mark.parametrize(
    ("thickness", "acquisitions", "numbers"),
    [(2, "12121212", "15263748"), (1.5, "12312312", "14725836"), (4, "11122233", "12345678")],
)
def test_one_volume_in_several_acquisitions(tmp_path, thickness, acquisitions, numbers):
    datasets = slices(SMALL, AFFINE, SliceThickness=thickness)
    for dataset, acquisition, number in zip(datasets, acquisitions, numbers, strict=True):
        dataset.AcquisitionNumber, dataset.InstanceNumber = acquisition, number
    assert_same(*read_study(save_all(datasets, tmp_path)), SMALL, AFFINE)


@pytest.mark.parametrize("own", [lambda: None, uid.generate_uid])
def test_no_series_uid_or_one_for_each_slice(tmp_path, own):
    for array, name in ((SMALL, "Brain"), (SMALL + 1, "Bone")):
        for number, dataset in enumerate(slices(array, AFFINE, SeriesDescription=name)):
            dataset.SeriesInstanceUID = own()
            save(dataset, tmp_path / f"{name}{number}")
    found = {series.meta["name"]: series for series in read_study(tmp_path)}
    assert len(found) == 2
    assert_same(found["Brain"], SMALL, AFFINE)
    assert_same(found["Bone"], SMALL + 1, AFFINE)


@pytest.mark.parametrize(
    "tags",
    [{"RescaleType": units} for units in ("MGML", "Z_EFF", "HU_MOD", "100ug/cm3")]
    + [{"RescaleType": "US", "ImageType": ["DERIVED", "PRIMARY", "AXIAL", "MAT_SPECIFIC"]}],
)
def test_only_hounsfield_units_pass_for_ct(tmp_path, tags):
    write_series(tmp_path / "map", SMALL + 1, AFFINE, **tags)
    write_series(tmp_path / "ct", SMALL, AFFINE, RescaleType="US")
    write_series(tmp_path / "mr", SMALL, AFFINE, Modality="MR", RescaleType="normalized")
    dataset = enhanced([SMALL], AFFINE, [1])
    dataset.update({"Modality": "CT"} | {key: value for key, value in tags.items() if key == "ImageType"})
    for frame in dataset.PerFrameFunctionalGroupsSequence:
        frame.PixelValueTransformationSequence[0].RescaleType = tags["RescaleType"]
    save(dataset, tmp_path / "enhanced")
    with pytest.warns(UserWarning, match="not in Hounsfield units"):
        ct, mr = read_study(tmp_path)
    assert_same(ct, SMALL, AFFINE)
    assert_same(mr, SMALL, AFFINE)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.RLELossless])
@pytest.mark.parametrize(("array", "low"), [(VOLUME, 4), (SMALL, 4), (VOLUME, 2)])
def test_high_bit(tmp_path, syntax, array, low):
    datasets = slices(array << low | 1, AFFINE)  # with an overlay in the lowest bit
    for dataset in datasets:
        if syntax.is_compressed:
            dataset.compress(syntax)
        dataset.file_meta.TransferSyntaxUID, dataset.BitsStored, dataset.HighBit = syntax, 12, 11 + low
    assert_same(*read_study(save_all(datasets, tmp_path)), array, AFFINE)


def test_high_bit_of_a_picture_and_one_that_the_pixels_contradict(tmp_path):
    tags = {"BitsStored": 12, "HighBit": 15}
    (picture,) = read_study(save(image(SMALL[..., 0] << 4, Modality="CR", **tags), tmp_path / "a"))
    np.testing.assert_allclose(picture.numpy()[0, ..., 0], SMALL[..., 0] / 4095 * 255, rtol=1e-5)
    with pytest.raises(ValueError, match="HighBit"):
        read_study(write_series(tmp_path, SMALL, AFFINE, **tags))


@pytest.mark.parametrize("word", [b"NONE", b"NaN ", b"7,25", b"\xe4\xff\0\0"])
def test_malformed_numbers(tmp_path, word):
    def written(folder, *keywords, **tags):
        for path in write_series(tmp_path / folder, SMALL, AFFINE, **dict.fromkeys(keywords, "7777"), **tags):
            path.write_bytes(path.read_bytes().replace(b"\4\x007777", b"\4\0" + word))
        return tmp_path / folder

    optional = ("SeriesNumber", "InstanceNumber", "AcquisitionNumber", "EchoTime", "TriggerTime", "SliceThickness")
    assert_same(*read_study(written("a", *optional)), SMALL, AFFINE)
    assert len(read_study(written("b", "RescaleSlope", *optional, Modality="US"))) == 8
    with pytest.raises(ValueError, match="rescale is impossible"):
        read_study(written("c", "RescaleSlope"))


@pytest.mark.parametrize("tagged", ["RGB", "YBR_FULL_422"])
@pytest.mark.parametrize("marked", [True, False])
@pytest.mark.parametrize("options", [{"subsampling": 0}, {"subsampling": 1}, {"subsampling": 2}, {"keep_rgb": True}])
def test_jpeg_colours_follow_the_stream(tmp_path, tagged, marked, options):
    Image.new("RGB", (32, 16), (200, 90, 40)).save(file := io.BytesIO(), "JPEG", quality=95, **options)
    streams = [whole := file.getvalue()]
    if not marked:  # by a JFIF or Adobe segment
        streams = [whole[:2] + whole[4 + whole[5] :]]
        if tagged == "RGB" and "keep_rgb" in options:  # nor by its components' names
            numbered = streams[0].replace(b"R\x11\0G\x11\0B", b"\1\x11\0\2\x11\0\3")
            streams.append(numbered.replace(b"\3R\0G\0B", b"\3\1\0\2\0\3"))
    dataset = encapsulated(streams, (16, 32, 3), uid.JPEGBaseline8Bit, PhotometricInterpretation=tagged)
    (picture,) = read_study(save(dataset, tmp_path / "a"))
    assert np.abs(picture.numpy().T - np.array([200, 90, 40])).max() <= 2


def test_a_cine_takes_little_more_memory_than_its_pixels(tmp_path):
    Image.new("RGB", (128, 96), "red").save(file := io.BytesIO(), "JPEG")
    jpeg = encapsulated([file.getvalue()] * 100, (96, 128, 3), uid.JPEGBaseline8Bit)
    plain = image(np.zeros((100, 96, 128, 3), np.uint8), "YBR_FULL", Modality="US")
    for dataset, copies in ((jpeg, 1.3), (plain, 2.5)):
        read_study(path := save(dataset, tmp_path / "a"))
        tracemalloc.start()
        (loop,) = read_study(path)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert loop.shape == (3, 96, 128, 100) and peak < copies * loop.numel()


def test_remedies(tmp_path):
    write_series(tmp_path / "in", SMALL, AFFINE)
    archives = [shutil.make_archive(tmp_path / "a", kind, tmp_path / "in") for kind, _ in shutil.get_archive_formats()]
    (tmp_path / "a.dcm").write_bytes(gzip.compress((tmp_path / "in" / "I0").read_bytes()))
    for path in (*archives, tmp_path / "a.dcm"):
        with pytest.raises(ValueError, match="unpack it"):
            read_study(path)
    dataset = encapsulated([b"\xff\xd8"], (4, 4), uid.JPEGExtended12Bit, BitsAllocated=16, BitsStored=12)
    with pytest.raises(ValueError, match=r"12-bit JPEG.*dcmdjpeg"):
        read_study(save(dataset, tmp_path / "deep"))


@pytest.mark.parametrize(
    ("name", "line", "scale"),
    [
        ("a.nrrd", 'space units: "cm" "cm" "cm"', [10, 10, 10]),
        ("a.nhdr", 'space units: "m" "mm" "microns"', [1000, 1, 0.001]),
        ("a.nrrd", 'space units: "\N{MICRO SIGN}m" "Metres" "centimeter"', [0.001, 1000, 10]),
        ("a.mha", "DistanceUnits = cm", [10, 10, 10]),
        ("a.nrrd", 'space units: "px" "px" "px"', None),
    ],
)
def test_units_of_length(tmp_path, name, line, scale):
    path, before = itk(tmp_path / name), b"DimSize" if name == "a.mha" else b"encoding"
    path.write_bytes(path.read_bytes().replace(before, line.encode() + b"\n" + before, 1))
    if scale:
        assert_same(*read_study(path), VOLUME, np.diag([*scale, 1]) @ AFFINE)
    else:
        with pytest.raises(ValueError, match="unknown unit"):
            read_study(path)


def test_gzip_is_known_by_its_bytes(tmp_path):
    for written, named in (("a.nii.gz", "b.nii"), ("c.nii", "d.nii.gz")):
        assert_same(*read_study(nifti(tmp_path / written).rename(tmp_path / named)), VOLUME, AFFINE)


@given(st.floats(0, 6.28), st.floats(0, 3.14), st.integers(3, 6))
def test_a_half_turn_with_a_rounded_quaternion(tmp_path_factory, around, down, decimals):
    axis = np.array([np.cos(around) * np.sin(down), np.sin(around) * np.sin(down), np.cos(down)])
    written = nibabel.Nifti1Image(SMALL, None)
    written.header["qform_code"] = 1
    written.header["quatern_b"], written.header["quatern_c"], written.header["quatern_d"] = axis.round(decimals)
    (path := tmp_path_factory.mktemp("turn") / "a.nii").write_bytes(written.to_bytes())
    turn = Rotation.from_rotvec(np.pi * axis).as_matrix()
    np.testing.assert_allclose(read_study(path)[0].affine[:3, :3], turn, atol=3 * 10**-decimals)


@pytest.mark.parametrize("ending", [".nii.gz", ".hdr", ".nrrd", ".nhdr", ".mha", ".mhd", ".png", ".dcm"])
def test_latin_1_names(tmp_path, ending):
    path = tmp_path / "in" / f"a{ending}"
    path.parent.mkdir()
    if ending == ".png":
        Image.new("L", (4, 4), 7).save(path)
    elif ending == ".dcm":
        save(enhanced([VOLUME], AFFINE, [1]), path)
    else:
        (nifti if ending in (".nii.gz", ".hdr") else itk)(path)
    (expected,), name = read_study(path), os.fsdecode(b"M\xfcller")
    for file in list(path.parent.iterdir()):
        if file.suffix in (".nhdr", ".mhd"):
            file.write_bytes(file.read_bytes().replace(b" a.raw", b" M\xfcller.raw"))
        file.rename(file.with_name(name + file.name[1:]))
    (found,) = read_study(path.parent.rename(tmp_path / name))
    assert torch.equal(found, expected) and torch.equal(found.affine, expected.affine)
    assert found.meta["name"].isascii()


def test_names_hold_no_identifier_and_agree_with_a_manifest(tmp_path):
    for number in (1, 2):
        write_series(tmp_path / str(number), SMALL, AFFINE, SeriesDescription="Okafor 4471203 AX T2")
    nifti(tmp_path / "Okafor_4471203_flair.nii")
    sources = [SeriesSource(str(path), None if path.is_file() else "AX T2") for path in sorted(tmp_path.iterdir())]
    for found in (read_study(tmp_path), read_series(*sources)):
        assert [series.meta["name"] for series in found] == ["AX T2_1", "AX T2_2", "flair"]
    assert read_study(nifti(tmp_path / "train_1_a_1.nii.gz"))[0].meta["name"] == "CT"


def ct_loader(*more):
    steps = [transforms.LoadStudyd(), *more, transforms.CheckHounsfieldd(), transforms.FitVolumesd("image", (4, 8, 8))]
    return StudyLoader([*steps, transforms.Windowd("image", {"a": (0, 80)}), transforms.Quantized()], (2, 4, 4), None)


def test_a_study_outlives_its_unusable_series(tmp_path):
    write_series(tmp_path / "1", SMALL, AFFINE, Modality="PT")
    write_series(tmp_path / "2", VOLUME % 80, AFFINE)
    save(image(SMALL[..., 0], Modality="CR"), tmp_path / "3")
    write_series(tmp_path / "4", VOLUME, AFFINE, RescaleType="MGML")
    with pytest.warns(UserWarning), pytest.raises(ValueError, match=r"(?s)found a picture.*found PT.*zoomed"):
        ct_loader()(tmp_path)
    write_series(tmp_path / "5", VOLUME, moved(3))
    for scan in (tmp_path, sorted(tmp_path.iterdir())):
        with pytest.warns(UserWarning) as caught:
            (study,) = with_scans(ct_loader(), scan).studies
        assert len(caught) == 4 and [series.scan for series in study.series] == [0]
        assert_same(*study.scans, VOLUME, moved(3))


@pytest.mark.parametrize("dataset", [StudyDataset, ScanDataset])
@pytest.mark.parametrize("allocate", [np.empty, torch.empty])
def test_running_out_of_memory_costs_one_study(tmp_path, dataset, allocate):
    record = Record("a", (SeriesSource(str(nifti(tmp_path / "a.nii"))),))
    ((_, reason),) = dataset([record], ct_loader(lambda data: allocate(2**58)))[0].unreadable
    assert "a.nii: out of memory" in reason
