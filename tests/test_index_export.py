"""An odd export, from `index` through `check` and `ask`."""

import json
import os

import numpy as np
import pytest
from pydicom import uid

from monai_itemclip import read_study
from monai_itemclip.checking import studies
from monai_itemclip.cli import main
from monai_itemclip.data import read_manifest
from monai_itemclip.phantoms import write_phantoms
from monai_itemclip.readers import read_series

from . import tiny
from .dicom_files import image, save, slices, write_series
from .test_index import AFFINE, run, save_nifti, write_table

pytestmark = pytest.mark.filterwarnings("ignore:Left out of its study", "ignore:Skipped")
LATIN_1 = os.fsdecode("Müller".encode("latin-1"))


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    heads = [read_series(r.series[0])[0] for r in read_manifest(write_phantoms("head_ct", folder / "heads", 3, 0))]
    first, second, third = ((head.numpy()[0].astype(np.int16), head.affine.numpy()) for head in heads)
    study = folder / "scans" / f"{LATIN_1}_1"
    named = "Quillfeather Tobias 4711815 Head 5.0"
    for path in write_series(study, *first, prefix=LATIN_1, SeriesDescription=named, SeriesNumber=9876):
        path.write_bytes(path.read_bytes().replace(b"IS\x04\x009876", b"IS\x04\x00HEAD"))
    write_series(study, np.abs(first[0]), first[1], prefix="P", Modality="PT", SeriesDescription="PET", SeriesNumber=3)
    save(image(np.ones((1500, 1500), np.uint8), Modality="CR", SeriesNumber=4), study / "radiograph")
    for number, each in enumerate(slices(*second, StudyInstanceUID="1.2.9", PatientID="P2", SeriesDescription=named)):
        each.SeriesInstanceUID = uid.generate_uid()
        save(each, folder / f"scans/b/{number}")
    save_nifti(folder / f"scans/c/Quillfeather_{LATIN_1}_4711815_ct_head.nii", *third)
    write_table(folder / "reports.csv", [[key, "A left bleed."] for key in ("Müller_1", "b", "c")], ["id", "report"])
    run(folder)
    return folder


def test_index_and_read_study_give_a_series_one_name(export):
    ids = json.loads((export / "out/private/ids.json").read_text())["studies"]
    records = {record.study: record for record in read_manifest(export / "out")}
    expected = {"Müller_1": ["Head 5.0", "PET", "CR"], "b": ["Head 5.0"], "c": ["ct_head"]}
    for key, names in expected.items():
        found = read_study(export / "scans" / key.replace("Müller", LATIN_1))
        assert [series.meta["name"] for series in found] == names
        assert [series.meta["name"] for series in read_series(*records[ids[key]].series)] == names


def test_passes_of_one_series_keep_their_own_names(tmp_path):
    for step, name in enumerate(["Head", "Head contrast"]):
        tags = {"SeriesInstanceUID": "1.2", "SeriesDescription": name, "places": np.arange(6) + step / 2}
        write_series(tmp_path / "scans/a", np.ones((3, 3, 6), np.int16), AFFINE, prefix=name, **tags)
    write_table(tmp_path / "reports.csv", [["a", "A left bleed."]], ["id", "report"])
    assert [series.meta["name"] for series in read_series(*run(tmp_path)[0].series)] == ["Head", "Head contrast"]


@pytest.mark.parametrize(
    "options", [[], ["--workers", "2", "--config_file", *tiny.config_files("head_ct", "train", "small")]]
)
def test_check_passes_and_writes_no_identifier(export, capsys, monkeypatch, options):
    monkeypatch.setattr(studies, "_START_SECONDS", 0)
    assert main(["check", str(export / "out"), *(options or ["--workers", "0"])]) == 0
    said = capsys.readouterr()
    assert "head_ct" in said.out and "Opened 3 of 3" in said.out and "found PT" in said.err
    assert not any((export / "out" / name).stat().st_mode & 0o077 for name in ("cache", "contact_sheet.png"))
    assert_anonymous(path for path in (export / "out").rglob("*") if "private" not in path.parts[-4:])


def assert_anonymous(paths):
    files = [path for path in paths if path.is_file()]
    assert files
    for path in files:
        content = os.fsencode(path.name) + path.read_bytes()
        assert b"quillfeather" not in content.lower() and b"4711815" not in content, path


def test_pages_and_heatmaps_hold_no_name_but_one_written_in_a_manifest(export, tmp_path):
    tiny.model().save(model := tmp_path / "model.pt")
    assert main(["ask", str(model), str(export / "scans/b"), "--prompt", "bleed", "--out", str(tmp_path / "a")]) == 0
    assert any("Head" in path.name for path in (tmp_path / "a").rglob("*.nii.gz"))
    assert_anonymous((tmp_path / "a").rglob("*"))
    row = {"study": "s", "series": [{"path": str(export / "scans/b"), "name": "Quill's own"}]}
    (tmp_path / "manifest.jsonl").write_text(json.dumps(row))
    assert read_series(*read_manifest(tmp_path)[0].series)[0].meta["name"] == "Quill's own"
