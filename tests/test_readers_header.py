"""Our header parser against pydicom's, and the DICOM reader on damaged files.

For a longer run on damaged files: python -m tests.test_readers_header 100000
"""

import io
import os
import resource
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import Dataset, uid
from pydicom.datadict import dictionary_VR
from pydicom.multival import MultiValue

from monai_itemclip.readers.dicom import read_dicom
from monai_itemclip.readers.dicom_header import _TAGS, read_header
from monai_itemclip.readers.series import Skipped

from .dicom_files import encapsulated, enhanced, image, save, save_jpeg_lossless

PLAIN = (
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.DeflatedExplicitVRLittleEndian,
)
WORDS = {
    "ISO_IR 6": "Doe",
    "ISO_IR 100": "Müller",
    "ISO_IR 192": "王ü",
    "ISO_IR 144": "Жук",
    "\\ISO 2022 IR 87": "山田",
}
LIKE_A_TAG = b"\x28\0\x10\0US\2\0\7\0\xfe\xff\xdd\xe0\0\0\0\0\xe0\x7f\x10\0"


def add_clutter(dataset, random, depth=0):
    """Private values and nested sequences, of either kind of length, that repeat the attributes that we read."""
    for group in random.choice([0x0009, 0x0019, 0x0029, 0x5201], random.integers(3), replace=False).tolist():
        dataset.add_new((group, 0x10), "LO", "Vendor")
        dataset.add_new((group, 0x1001), str(random.choice(["OB", "UN", "OW"])), LIKE_A_TAG * random.integers(3))
    for keyword in ("ReferencedImageSequence", "IconImageSequence", "SharedFunctionalGroupsSequence"):
        if depth < 3 and random.random() < 0.4:
            items = [Dataset() for _ in range(random.integers(3))]
            for item in items:
                item.update({"Rows": 99, "SeriesNumber": 99, "Modality": "SEG"})
                item.is_undefined_length_sequence_item = random.random() < 0.5
                add_clutter(item, random, depth + 1)
            setattr(dataset, keyword, items)
            dataset[keyword].is_undefined_length = random.random() < 0.5


def random_dataset(random):
    dataset = image(random.integers(0, 999, random.integers(1, 9, 2), np.uint16))
    dataset.SpecificCharacterSet = characters = str(random.choice(list(WORDS)))
    for tag in sorted(_TAGS.keys() - dataset.keys()):
        vr, count = dictionary_VR(tag), random.integers(4)
        if vr in ("DS", "IS") and _TAGS[tag] != "NumberOfFrames":
            form = str(random.choice(["{:.3f}", "{:+.2e}", " {:.0f}"])) if vr == "DS" else "{:+.0f}"
            dataset.add_new(tag, vr, [form.format(x) for x in random.normal(0, 99, count)])
        elif vr in ("LO", "SH", "PN"):
            dataset.add_new(tag, vr, " ".join([WORDS[characters]] * (count % 3)))
        elif vr == "FD":
            dataset.add_new(tag, vr, random.normal(0, 99, count).tolist())
    add_clutter(dataset, random)
    dataset.file_meta.TransferSyntaxUID = PLAIN[random.integers(4)]
    return dataset


def assert_as_pydicom(header):
    dataset = pydicom.dcmread(header.path, force=True)
    expected = {"SOPClassUID": header.get("SOPClassUID")}  # which may come from the file meta
    for element in (dataset[tag] for tag in _TAGS if tag in dataset and not _TAGS[tag].endswith("PixelData")):
        values = list(element.value) if isinstance(element.value, MultiValue | list) else [element.value]
        if element.VR == "SQ":
            expected[element.keyword] = element.value
        elif element.is_empty:
            continue
        elif element.VR in ("US", "SS"):
            expected[element.keyword] = element.value % 2**16
        elif element.VR in ("DS", "IS"):
            expected[element.keyword] = tuple(map(float, values))
        elif element.VR == "FD":
            expected[element.keyword] = np.array(values, "<d" if dataset.original_encoding[1] else ">d").tobytes().hex()
        else:
            expected[element.keyword] = "\\".join(map(str, values)).strip()
    assert header.values == expected
    if header.offset is not None:
        assert Path(header.path).read_bytes()[header.offset :].startswith(dataset.PixelData)


def test_random_headers(tmp_path):
    random = np.random.default_rng(0)
    for _ in range(150):
        assert_as_pydicom(read_header(str(save(random_dataset(random), tmp_path / "a"))))


@pytest.mark.filterwarnings("ignore")
def test_real_headers(shared):
    folders = [path for kind in ("ct", "mr", "us", "cr") for path in (shared / "scans").glob(f"{kind}_*")]
    files = [max(filter(Path.is_file, folder.rglob("*")), key=os.path.getsize) for folder in folders]
    headers = [header for file in files for header in readable(file)]
    assert len(headers) > 20
    for header in headers:
        assert_as_pydicom(header)


def readable(path):
    try:
        return [read_header(str(path))]
    except ValueError:
        return []


def sound_files(path, random):
    voxels = random.integers(0, 999, (32, 32, 2), np.int16)
    for syntax in (*PLAIN, uid.RLELossless, uid.JPEGLSLossless, uid.JPEG2000Lossless):
        for dataset in (enhanced([voxels], np.eye(4), [1]), image(voxels[..., 0], Modality="CR")):
            add_clutter(dataset, random)
            if syntax.is_compressed:
                dataset.compress(syntax, generate_instance_uid=False)
            dataset.file_meta.TransferSyntaxUID = syntax
            dataset.SOPInstanceUID = "1.2"  # a random one would move the bytes
            yield save(dataset, path).read_bytes()
    yield save_jpeg_lossless(image(voxels[..., 0], Modality="CR", SOPInstanceUID="1.2"), path).read_bytes()
    Image.new("RGB", (8, 8), "red").save(file := io.BytesIO(), "JPEG")
    yield save(
        encapsulated([file.getvalue()], (8, 8, 3), uid.JPEGBaseline8Bit, SOPInstanceUID="1.2"), path
    ).read_bytes()


def read_damaged(count):
    """Each file is read, or refused by name. Anything else ends the process, as does passing either cap."""
    random, refused = np.random.default_rng(0), 0
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        sound = list(sound_files(path := Path(folder, "a"), random))
        resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
        resource.setrlimit(resource.RLIMIT_CPU, (30 + count // 50,) * 2)
        for number in range(count):
            data = bytearray(sound[number % len(sound)])
            for _ in range(random.integers(1, 4)):
                at = random.integers(128, min(len(data), random.choice([1500, len(data)])))
                new = [random.bytes(1), b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f", bytes(4), b"SQ", LIKE_A_TAG, b""]
                new = new[random.integers(len(new))]
                data[at : at + (len(new) or 2)] = new
            path.write_bytes(data)
            try:
                read_dicom([str(path)], Skipped())
            except ValueError as error:
                assert str(error).startswith(str(path)), error
                refused += 1
    assert 0 < refused < count
    print(f"{refused} of {count} refused")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux holds a process to its cap on memory")
def test_damaged_files_under_caps_on_time_and_memory():
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-m", __name__, "900"]
    subprocess.run(command, cwd=Path(__file__).parents[1], env=environment, check=True)


if __name__ == "__main__":
    read_damaged(int(sys.argv[1]))
