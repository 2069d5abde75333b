"""Small files of each kind, read back."""

import gzip
import io
import shutil
import subprocess
import sys

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import torch
from hypothesis import given, strategies as st
from monai.transforms import LoadImage
from PIL import Image
from pydicom import Dataset, uid
from pydicom.pixels import convert_color_space
from scipy.spatial.transform import Rotation

from monai_itemclip.readers import StudyReader, files, read_series, read_study, source_files
from monai_itemclip.readers.series import real_units
from monai_itemclip.records import SeriesSource

from .dicom_files import enhanced, image, save, save_jpeg_lossless, slices, write_series

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

AFFINE = np.array([[-0.5, 0, 0, 30], [0, -0.75, 0, 20], [0, 0, 2, -7], [0, 0, 0, 1]])
VOLUME = np.random.default_rng(0).integers(-1000, 2000, (36, 32, 5)).astype(np.int16)
COLOURS = np.random.default_rng(0).integers(0, 256, (2, 6, 8, 3)).astype(np.uint8)


def assert_same(series, array, affine):
    """Each voxel has the same value at the same place in the patient, in whatever order it is stored."""
    assert series.numel() == array.size
    indices = np.indices(array.shape).reshape(3, -1)
    mapped = nibabel.affines.apply_affine(np.linalg.solve(series.affine.numpy(), affine), indices.T).T
    np.testing.assert_allclose(mapped, np.abs(mapped.round()), atol=1e-3)
    np.testing.assert_allclose(series.numpy()[0][tuple(mapped.round().astype(int))], array.ravel(), rtol=1e-6)


def save_all(datasets, folder, prefix="I"):
    return [save(dataset, folder / f"{prefix}{number}") for number, dataset in enumerate(datasets)]


def nifti(path, array=VOLUME, affine=AFFINE, kind=nibabel.Nifti1Image):
    nibabel.save(kind(array, affine), path)
    return path


def itk(path, array=VOLUME, affine=AFFINE):
    lps = np.diag([-1, -1, 1, 1]) @ affine
    spacing = np.linalg.norm(lps[:3, :3], axis=0)
    written = sitk.GetImageFromArray(array.T)
    written.SetSpacing(spacing)
    written.SetOrigin(lps[:3, 3])
    written.SetDirection((lps[:3, :3] / spacing).ravel())
    sitk.WriteImage(written, path)
    return path


@given(
    st.permutations(range(3)),
    st.tuples(*[st.sampled_from([1, -1])] * 3),
    st.tuples(*[st.floats(-40, 40)] * 3),
    st.floats(-0.8, 0.8),
)
def test_any_axis_order_direction_and_tilt(tmp_path_factory, order, signs, angles, tilt):
    folder = tmp_path_factory.mktemp("any")
    array = VOLUME[:4, :3].transpose(order)
    affine = AFFINE.copy()
    affine[:3, :3] = Rotation.from_euler("xyz", angles, degrees=True).as_matrix() @ AFFINE[:3, order] * signs
    affine[:3, 2] += tilt * affine[:3, 1]
    write_series(folder / "dicom", array, affine)
    for path in (folder / "dicom", nifti(folder / "a.nii.gz", array, affine), itk(folder / "a.nrrd", array, affine)):
        (series,) = read_study(path)
        assert series.dtype == torch.int16
        assert_same(series, array, affine)


@given(
    st.sampled_from("bBhHiIqfd"), st.sampled_from([1, 2, -1, 0.5]), st.sampled_from([0, -1024, -32767, 0.25]), st.data()
)
def test_real_units(code, slope, intercept, data):
    limits = np.iinfo(code if code in "bBhH" else "H")
    stored = np.array(data.draw(st.lists(st.integers(limits.min, limits.max), min_size=1, max_size=4)), code)
    real = real_units(stored.copy(), slope, intercept)
    assert real.dtype in (np.uint8, np.int16, np.float32)
    assert real.tolist() == [value * slope + intercept for value in stored.tolist()]


def test_export_with_clutter(tmp_path):
    write_series(tmp_path / "a" / "b", VOLUME, AFFINE, SeriesDescription="Doe AX 5mm", PatientName="DOE^JANE")
    write_series(tmp_path / "a" / "b", VOLUME[:8] + 1, AFFINE, prefix="J", SeriesNumber=2, SeriesDescription="Bone")
    write_series(tmp_path / "scout", VOLUME, AFFINE, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    save(image(COLOURS[0], "RGB", SOPClassUID=uid.SecondaryCaptureImageStorage), tmp_path / "dose")
    shutil.copy(tmp_path / "a" / "b" / "I2", tmp_path / "copy")
    (tmp_path / "notes.txt").write_text("Burned on Monday")
    (tmp_path / "._I1.dcm").write_bytes(b"\0\5\x16\7")
    (tmp_path / "loop").symlink_to(tmp_path)
    Image.fromarray(COLOURS[0]).save(tmp_path / "logo.png")
    with pytest.warns(UserWarning) as caught:
        first, second = read_study(tmp_path)
    said = "\n".join(str(warning.message) for warning in caught)
    for reason in ("localizer", "screen capture", "duplicate", "notes.txt", "._I1.dcm", "logo.png"):
        assert reason in said
    assert_same(first, VOLUME, AFFINE)
    assert_same(second, VOLUME[:8] + 1, AFFINE)
    assert [first.meta[key] for key in ("name", "kind", "modality")] == ["AX 5mm", "volume", "CT"]


def test_slices_given_one_by_one_or_numbered_backwards(tmp_path):
    datasets = slices(VOLUME, AFFINE, SOPInstanceUID="1.2.9")
    for dataset, number in zip(datasets, (3, 1, 5, 2, 2), strict=True):
        dataset.InstanceNumber = number
    assert_same(*read_study(save_all(datasets, tmp_path)[::-1]), VOLUME, AFFINE)


def test_two_patients_are_not_one_study(tmp_path):
    write_series(tmp_path / "a", VOLUME, AFFINE)
    write_series(tmp_path / "b", VOLUME, AFFINE, PatientID="P2")
    with pytest.raises(ValueError, match="different patients"):
        read_study(tmp_path)


@pytest.mark.parametrize("places", [(0, 1, 2, 4, 6), (0, 1, 4, 5, 6), (0, 1, 3, 5, 6)])
def test_uneven_gaps_and_missing_slices(tmp_path, places, recwarn):
    ramp = np.broadcast_to(np.array(places, np.int16) * 10, (4, 3, 5))
    save_all(slices(ramp, AFFINE, places), tmp_path)
    assert_same(*read_study(tmp_path), np.broadcast_to(np.arange(7) * 10, (4, 3, 7)), AFFINE)
    assert any("missing" in str(warning.message) for warning in recwarn) == (places[2] != 2)


def test_rescale_by_slice_padding_and_unused_bits(tmp_path):
    stored = np.abs(VOLUME).astype(np.uint16) + 5
    stored[0, 0] = 2
    slopes = np.array([1, 2, 0.5, 1, 30])
    datasets = slices(stored | 0x8000, AFFINE, BitsStored=12, HighBit=11, RescaleIntercept=-1000)
    for dataset, slope in zip(datasets, slopes, strict=True):
        dataset.RescaleSlope = slope
        dataset.add_new("PixelPaddingValue", "US", 2)
    save_all(datasets, tmp_path)
    assert_same(*read_study(tmp_path), np.where(stored == 2, -1024, stored * slopes - 1000), AFFINE)


def test_signed_values_in_twelve_bits(tmp_path):
    write_series(tmp_path, VOLUME & 0x0FFF, AFFINE, BitsStored=12, HighBit=11)
    assert_same(*read_study(tmp_path), VOLUME, AFFINE)


@pytest.mark.parametrize("tags", [{"EchoTime": 9}, {"DiffusionBValue": 1000}, {"AcquisitionNumber": 2}, {}])
def test_repeated_positions(tmp_path, tags):
    save_all(slices(VOLUME, AFFINE, SeriesInstanceUID="1.5", Modality="MR"), tmp_path)
    later = slices(VOLUME + 1, AFFINE, SeriesInstanceUID="1.5", Modality="MR", **tags)
    for dataset in later:
        dataset.InstanceNumber += 5
    save_all(later, tmp_path, "A")
    first, second = read_series(SeriesSource(str(tmp_path), "DWI"))
    assert_same(first, VOLUME, AFFINE)
    assert_same(second, VOLUME + 1, AFFINE)
    assert (first.meta["name"], second.meta["name"]) == ("DWI_1", "DWI_2")


def test_enhanced(tmp_path):
    first, second = read_study(save(enhanced([VOLUME, VOLUME + 1], AFFINE, [1, 0.25]), tmp_path / "a"))
    assert_same(first, VOLUME, AFFINE)
    assert_same(second, (VOLUME + 1) / 4, AFFINE)


@pytest.mark.parametrize(
    "syntax",
    [
        "ImplicitVRLittleEndian",
        "ExplicitVRBigEndian",
        "DeflatedExplicitVRLittleEndian",
        "RLELossless",
        "JPEG2000Lossless",
        "JPEGLSLossless",
        "JPEGLosslessSV1",
        "bare",
    ],
)
def test_transfer_syntaxes(tmp_path, syntax):
    for number, dataset in enumerate(slices(VOLUME, AFFINE)):
        path = tmp_path / str(number)
        icon = Dataset()  # its nested Rows must not be taken for the image's
        icon.Rows, icon.is_undefined_length_sequence_item = 3, True
        dataset.IconImageSequence = [icon]
        dataset["IconImageSequence"].is_undefined_length = True
        if syntax == "bare":
            del dataset.file_meta
            dataset.save_as(path, implicit_vr=True)
        elif syntax == "JPEGLosslessSV1":
            del dataset.IconImageSequence
            save_jpeg_lossless(dataset, path)
        else:
            if getattr(uid, syntax).is_compressed:
                dataset.compress(getattr(uid, syntax))
            elif "Big" in syntax:
                dataset.PixelData = dataset.pixel_array.byteswap().tobytes()
            dataset.file_meta.TransferSyntaxUID = getattr(uid, syntax)
            save(dataset, path)
    assert_same(*read_study(tmp_path), VOLUME, AFFINE)
    whole = path.read_bytes()
    if syntax == "JPEGLosslessSV1":
        path.write_bytes(whole.replace(b"\xff\xc4\0", b"\0\0\0", 1))
        with pytest.raises(ValueError, match="JPEG header is broken"):
            read_study(tmp_path)
        path.write_bytes(whole.replace(b"\xff\xc3\0\x0b\x10", b"\xff\xc3\0\x0b\x44", 1))
        with pytest.raises(ValueError, match="declares 68 bits"):
            read_study(tmp_path)
    path.write_bytes(whole[:-100])
    with pytest.raises(ValueError, match=f"{path} is truncated"):
        read_study(tmp_path)


@given(st.integers(132, 2900))
def test_a_slice_cut_anywhere_is_named(tmp_path_factory, length):
    path = write_series(tmp_path_factory.mktemp("cut"), VOLUME[..., :3], AFFINE)[-1]
    path.write_bytes(path.read_bytes()[:-1][:length])
    with pytest.raises(ValueError, match="I2 is truncated or corrupt"):
        read_study(path.parent)


@pytest.mark.parametrize(
    ("tags", "reason"),
    [
        ({"ImagePositionPatient": [0, 0, 0]}, "single position"),
        ({"ImageOrientationPatient": None}, "left and right are unknown"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "MOSAIC"]}, "mosaic"),
        ({"Rows": 60000, "Columns": 60000}, "past the limit"),
        ({"PixelSpacing": [0, 0]}, "impossible"),
    ],
)
def test_refused_dicom(tmp_path, tags, reason):
    write_series(tmp_path, VOLUME, AFFINE, **tags)
    with pytest.raises(ValueError, match=reason):
        read_study(tmp_path)


@pytest.mark.parametrize("kind", ["RGB", "YBR_FULL", "MONOCHROME2", "MONOCHROME1", "PALETTE COLOR"])
def test_ultrasound_cine(tmp_path, kind):
    grey = COLOURS[..., :1]
    stored, shown = {
        "RGB": (COLOURS, COLOURS),
        "YBR_FULL": (convert_color_space(COLOURS, "RGB", "YBR_FULL"), COLOURS),
        "MONOCHROME2": (grey[..., 0].astype(np.uint16) * 257, grey),
        "MONOCHROME1": (grey[..., 0], 255 - grey),
        "PALETTE COLOR": (grey[..., 0], np.concatenate([grey, 255 - grey, grey // 2], -1)),
    }[kind]
    dataset = image(stored, kind, Modality="US")
    levels = np.arange(256, dtype=np.uint16)
    for colour, table in {"Red": levels, "Green": 255 - levels, "Blue": levels // 2}.items():
        dataset.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
        dataset.add_new(f"{colour}PaletteColorLookupTableData", "OW", (table * 257).tobytes())
    (picture,) = read_study(save(dataset, tmp_path / "a"))
    assert (picture.meta["kind"], picture.meta["modality"]) == ("picture", "US")
    np.testing.assert_allclose(picture.numpy().astype(float), shown.transpose(3, 1, 2, 0), atol=1)


def test_pictures(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(COLOURS[0]).save(tmp_path / "a.PNG", exif=exif)
    Image.fromarray(COLOURS[0, ..., 0].astype(np.uint16) * 257).save(tmp_path / "b.png")
    Image.fromarray(COLOURS[0]).quantize(48).save(tmp_path / "c.png")
    Image.new("L", (8, 6), 90).save(tmp_path / "d.jpg")
    turned, deep, indexed, jpeg = (picture.numpy()[..., 0].transpose(1, 2, 0) for picture in read_study(tmp_path))
    np.testing.assert_array_equal(turned, np.rot90(COLOURS[0], -1))
    np.testing.assert_array_equal(deep, COLOURS[0, ..., :1])
    np.testing.assert_array_equal(indexed, COLOURS[0])
    np.testing.assert_array_equal(jpeg, np.full((6, 8, 1), 90))


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.hdr", "a.nrrd", "a.nhdr", "a.mha", "a.mhd", "a.png", "a.jpg"])
def test_whole_then_truncated(tmp_path, name):
    path = tmp_path / name
    if name in ("a.png", "a.jpg"):
        Image.fromarray(VOLUME[..., 0].astype(np.uint8)).save(path)
    else:
        (nifti if name.startswith(("a.nii", "a.hdr")) else itk)(path)
        assert_same(*read_study(tmp_path), VOLUME, AFFINE)
    assert read_study(path)[0].meta["name"] == "image"
    watched = source_files(SeriesSource(str(path)))
    assert sorted(watched) == sorted(map(str, tmp_path.iterdir()))
    with open(watched[-1], "r+b") as file:
        file.truncate(file.seek(0, io.SEEK_END) // 2)
    with pytest.raises(ValueError, match=r"a\.[a-z.]+ is truncated or corrupt"):
        read_study(path)


def test_nifti_kinds(tmp_path):
    scaled = nibabel.Nifti1Image(VOLUME, AFFINE, nibabel.Nifti1Header(endianness=">"), dtype=np.int16)
    scaled.header.set_slope_inter(2, -24)
    nibabel.save(scaled, tmp_path / "Adams_t1.nii")
    nifti(tmp_path / "Brown_dwi.nii.gz", np.stack([VOLUME, VOLUME + 0.5], -1), kind=nibabel.Nifti2Image)
    nifti(tmp_path / "tumour_mask.nii.gz")
    with pytest.warns(UserWarning, match="a mask"):
        found = read_study(tmp_path)
    assert [series.meta["name"] for series in found] == ["t1", "dwi_1", "dwi_2"]
    for series, array in zip(found, (VOLUME * 2 - 24, VOLUME, VOLUME + 0.5), strict=True):
        assert_same(series, array, AFFINE)
    with pytest.warns(UserWarning, match="NaN"):
        (series,) = read_study(nifti(tmp_path / "c.nii", np.where(VOLUME < 0, np.nan, VOLUME)))
    assert_same(series, np.maximum(VOLUME, VOLUME[VOLUME >= 0].min()), AFFINE)


def test_unknown_sides_are_refused(tmp_path):
    mirrored = nibabel.Nifti1Image(VOLUME, AFFINE)
    mirrored.set_qform(np.diag([-1, 1, 1, 1]) @ AFFINE, 1, update_affine=False)
    nibabel.save(mirrored, tmp_path / "mirrored.nii")
    nifti(tmp_path / "none.nii", affine=None)
    nifti(tmp_path / "analyze.hdr", kind=nibabel.AnalyzeImage)
    (tmp_path / "bare.nrrd").write_bytes(
        b"NRRD0004\ntype: uint8\ndimension: 3\nsizes: 2 2 2\nencoding: raw\n\n12345678"
    )
    for name in ("mirrored.nii", "none.nii", "analyze.hdr", "bare.nrrd"):
        with pytest.raises(ValueError, match="left and right"):
            read_study(tmp_path / name)


def test_limits_and_checksum(tmp_path, monkeypatch):
    path = tmp_path / "a.nii.gz"
    header = nibabel.Nifti1Image(VOLUME, AFFINE).header
    for shape, reason in (((3000, 3000, 3000), "past the limit"), ((1000, 1000, 1000), "too short")):
        header.set_data_shape(shape)
        path.write_bytes(gzip.compress(header.binaryblock + bytes(1000)))
        with pytest.raises(ValueError, match=reason):
            read_study(path)
    whole = nifti(path).read_bytes()
    for damaged in (whole + gzip.compress(bytes(2**20)) * 100, whole[:-8] + bytes(4) + whole[-4:]):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"a\.nii\.gz is truncated or corrupt"):
            read_study(path)
    monkeypatch.setattr(files, "MAX_FILES", 3)
    write_series(tmp_path, VOLUME, AFFINE)
    with pytest.raises(ValueError, match="more than 3 files"):
        read_study(tmp_path)


@pytest.mark.parametrize("offset", [1024, 8192, 0])
def test_corrections_are_applied_once(tmp_path, offset):
    path = nifti(tmp_path / "a.nii.gz", VOLUME + offset, np.diag([-1, -1, 1, 1]))
    source = SeriesSource(str(path), slope=1, intercept=-(offset or 1024), spacing=(0.5, 0.75, 2))
    assert_same(*read_series(source), VOLUME, np.diag([-0.5, -0.75, 2, 1]))


class Trap:
    def __reduce__(self):
        return print, ("ran",)


def test_tensors(tmp_path, capsys):
    for name, axes in (("img.pt", "IPR"), ("train_1_a_1.pt", "SPL")):
        torch.save(torch.from_numpy(VOLUME).half(), tmp_path / name)
        (series,) = read_study(tmp_path / name)
        assert "".join(nibabel.aff2axcodes(series.affine.numpy())) == axes
        np.testing.assert_array_equal(series.numpy()[0], VOLUME)
    torch.save(Trap(), tmp_path / "img.pt")
    with pytest.raises(ValueError, match=r"img\.pt"):
        read_study(tmp_path / "img.pt")
    assert "ran" not in capsys.readouterr().out


def test_load_image(tmp_path):
    write_series(tmp_path / "dicom", VOLUME, AFFINE)
    load = LoadImage(StudyReader(), ensure_channel_first=True)
    assert_same(load(tmp_path / "dicom"), VOLUME, AFFINE)
    with pytest.raises(ValueError, match="left and right"):  # and no stock reader takes over
        load(nifti(tmp_path / "none.nii", affine=None))
    path = nifti(tmp_path / "dwi.nii", np.stack([VOLUME, VOLUME + 1], -1))
    with pytest.raises(ValueError, match="Choose one"):
        load(path)
    assert_same(LoadImage(StudyReader("dwi_2"))(path), VOLUME + 1, AFFINE)


def test_indexing_does_not_import_torch():
    code = "import sys, monai_itemclip.indexing; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
