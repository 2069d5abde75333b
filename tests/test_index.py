"""`monai-itemclip index`, from an export to the voxels that its manifest leads to."""

import csv
import json
import os
from collections import Counter

import nibabel
import numpy as np
import openpyxl
import pytest
import torch

from monai_itemclip.cli import main
from monai_itemclip.data import read_manifest, read_prompts
from monai_itemclip.indexing import survey
from monai_itemclip.readers import read_series, source_files

from .dicom_files import write_series

AFFINE = np.diag([-1.0, -1, 2, 1])
HEADER = ["Accession", "Report", "Effusion"]


def row(number):
    return [f"00{7100 + number}", f"A {number + 1} mm nodule in the left lung.\nNo pneumothorax.", number % 2]


def add_study(folder, number, **tags):
    """Every voxel holds the study's number, and two studies share each patient."""
    tags = {
        "AccessionNumber": row(number)[0],
        "StudyInstanceUID": f"1.2.{number}",
        "PatientID": f"MRN900{number // 2}",
        "PatientName": "White^Zelda",
        "PatientBirthDate": "19570304",
        "SeriesDescription": "Lung",
    } | tags
    return write_series(folder, np.full((4, 3, 3), number, np.int16), AFFINE, prefix=f"White_{number}_", **tags)


def write_table(path, rows, header=HEADER, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "w", newline="", encoding=options.pop("encoding", "utf-8")) as file:
        csv.writer(file, **options).writerows([header, *rows])
    return path


def run(folder, *options, table="reports.csv", out="out"):
    reports = ["--reports", str(folder / table)] if table else []
    assert main(["index", str(folder / "scans"), *reports, "--out", str(folder / out), *map(str, options)]) == 0
    return read_manifest(folder / out)


def number_of(record):
    return int(read_series(record.series[0])[0].max())


def left_out(folder):
    return (folder / "out/private/left_out.txt").read_text()


@pytest.fixture
def export(tmp_path):
    for number in range(12):
        add_study(tmp_path / "scans" / (f"WHITE ZELDA/{row(number)[0]}" if number < 6 else "flat"), number)
    write_table(tmp_path / "reports.csv", map(row, range(12)))
    return tmp_path


def test_each_report_meets_its_own_scan(export, monkeypatch):
    monkeypatch.setattr(survey, "_START_SECONDS", 0)
    monkeypatch.setattr(survey, "_CHUNK", 5)  # series straddle the workers' tasks
    records = run(export, "--workers", 2)
    assert sorted(map(number_of, records)) == list(range(12))
    for record in records:
        number = number_of(record)
        assert record.findings == (f"A {number + 1} mm nodule in the left lung.",)
        assert record.labels == {"Effusion": number % 2}
        assert [source.name for source in record.series] == ["Lung"]
        assert len(source_files(record.series[0])) == 4  # its list and its slices, even in the flat folder
    assert len({(number_of(record) // 2, record.patient, record.split) for record in records}) == 6
    assert Counter(record.split for record in records) == {"train": 8, "val": 2, "test": 2}
    assert read_prompts(export / "out") == {"Effusion": ["Effusion."]}


def test_identifiers_stay_in_the_private_folder(export):
    items = ["Mrs White (007100, born 4/3/1957) has a mass.", "White matter lesions.", "Zelda White has a cyst."]
    write_table(export / "reports.csv", [["007100", json.dumps(items)]], ["Accession", "Items"])
    (record,) = run(export)
    assert record.findings[1] == items[1] and "mass" in record.findings[0] and "cyst" in record.findings[2]
    public = (export / "out/manifest.jsonl").read_text() + str(read_series(record.series[0])[0].meta)
    for identifier in ("white", "zelda", "7100", "mrn9", "1957"):
        assert identifier not in public.replace(items[1], "").replace(str(export), "").lower()
    assert json.loads((export / "out/private/ids.json").read_text())["studies"] == {"007100": record.study}


def test_names_in_the_table_leave_the_findings_of_a_nifti_archive(tmp_path):
    save_nifti(tmp_path / "scans/a.nii", np.ones((3, 3, 3), np.int16))
    items = ["QUILLFEATHER has a left Baker cyst (14.2.51).", "Tobias Quillfeather", "Effusion, discussed with Dr. Ng."]
    write_table(tmp_path / "reports.csv", [["a", "Quillfeather", json.dumps(items)]], ["id", "Surname", "items"])
    labels = write_table(tmp_path / "labels.csv", [["a", "Tobias", "1951-02-14", 1]], ["id", "first_name", "DOB", "c"])
    assert run(tmp_path, "--labels", labels)[0].findings == ("has a left Baker cyst.", "Effusion.")


@pytest.mark.parametrize("exists", [False, True])
def test_only_the_owner_reads_the_private_folder(export, exists):
    private, umask = export / "out/private", os.umask(0)
    try:
        if exists:
            (private / "series/study-000099").mkdir(parents=True)
            (private / "series/study-000099/1.files.json").write_text("[]")
            (export / "out/manifest.jsonl").write_text("An earlier one, which names Zelda White.")
        run(export)
    finally:
        os.umask(umask)
    closed = [private, *private.rglob("*"), *private.parent.glob("manifest.1.jsonl")]
    assert {path.stat().st_mode & 0o777 for path in closed} == {0o700, 0o600}
    assert (export / "out/manifest.jsonl").stat().st_mode & 0o044


def test_a_report_is_told_why_its_files_are_not_used(export):
    add_study(export / "scans/a", 20, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    add_study(export / "scans/a", 21, ImagePositionPatient=[0, 0, 0])
    add_study(export / "scans/a", 22, ImageType=["DERIVED", "SECONDARY", "SCREEN SAVE"])
    add_study(export / "scans/b", 23)
    for path in (export / "scans/b").iterdir():
        path.write_bytes(path.read_bytes()[:-4])
    save_nifti(export / "scans/007124/mask.nii", np.ones((3, 3, 3), np.int16))
    write_table(export / "reports.csv", map(row, [0, *range(20, 26)]))
    run(export)
    causes = ("localizer", "single position", "screen capture", "truncated", "a mask", "no scan has this")
    for number, cause in enumerate(causes, 20):
        (line,) = (line for line in left_out(export).splitlines() if line.startswith(f"report '{row(number)[0]}'"))
        assert cause in line and ("no scan has this" in line) == (number == 25)


def test_tables_as_people_save_them(export):
    run(export)
    rows = [[key, text.replace("\n", "\r\n"), ("no", "Yes")[label]] for key, text, label in map(row, range(12))][::-1]
    header = ["ACCESSION NO.", "report text", "Effusion"]
    write_table(export / "a.csv", [[], header, [""] * 3, *rows], ["Export"], delimiter=";", encoding="utf-8-sig")
    write_table(export / "a.tsv", rows, header, delimiter="\t")
    (export / "a.jsonl").write_text("\n".join(json.dumps(dict(zip(header, each, strict=True))) for each in rows))
    book = openpyxl.Workbook()
    for each in (["Export"], header, *rows):
        book.active.append(each)
    book.save(export / "a.xlsx")
    for table in ("a.csv", "a.tsv", "a.jsonl", "a.xlsx"):
        run(export, table=table, out=f"out_{table}")
        assert (export / f"out_{table}/manifest.jsonl").read_text() == (export / "out/manifest.jsonl").read_text()


def test_what_does_not_match_is_listed(export, capsys):
    rows = [row(number) for number in range(11)]
    rows[0][0] = "7100"
    rows[1][1] = "Kein Nachweis eines Pleuraergusses. Rundherd im linken Oberlappen mit unscharfer Begrenzung."
    rows[2][1] = ""
    rows[3][1] = "No acute abnormality."
    add_study(export / "scans/other", 20, AccessionNumber=row(4)[0])
    cut = export / "scans/flat/White_7_2"
    cut.write_bytes(cut.read_bytes()[:-4])
    add_study(export / "scans/flat/scout", 8, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    add_study(export / "scans/flat/bolus", 8, ImagePositionPatient=[0, 0, 0])
    write_table(export / "reports.csv", rows)
    records = run(export)
    assert {number_of(record): record.normal for record in records} == {n: n == 3 for n in (3, 5, 6, 8, 9, 10)}
    assert all(len(record.series) == 1 for record in records)
    for said in ("but one has '007100'", "007101", "007102", "several patients", "White_7_2 is truncated", "007111"):
        assert said in left_out(export)
    assert "localizer" in left_out(export) and "single position" in left_out(export)
    said = capsys.readouterr().err
    assert "left out" in said and " 3  a localizer" in said


def test_a_series_without_the_accession_number_stays_in_its_study(export):
    add_study(export / "scans/later", 3, AccessionNumber="")
    assert [number_of(record) for record in run(export) if len(record.series) == 2] == [3]


def test_join_on_uid_or_folder(export):
    write_table(export / "reports.csv", [[f"1.2.{n}", "A mass."] for n in (1, 7)], ["StudyInstanceUID", "Report"])
    assert sorted(map(number_of, run(export))) == [1, 7]
    write_table(export / "reports.csv", [["007102", "A mass."], ["flat", "A cyst."]], ["Folder", "Report"])
    assert list(map(number_of, run(export))) == [2]
    rows = [["007101", "1.2.2", "A mass."], ["007103", "1.2.3", "A cyst."]]
    write_table(export / "reports.csv", rows, ["Accession", "Study UID", "Report"])
    assert list(map(number_of, run(export))) == [3]
    assert "different scans" in left_out(export)


def test_indexing_again_loses_nothing(export):
    before = {(record.study, record.patient, record.split, number_of(record)) for record in run(export, "--seed", 5)}
    stamps = {path: path.stat().st_mtime_ns for path in (export / "out/private/series").rglob("*.json")}
    (export / "out/prompts.json").write_text('{"Effusion": ["Pleural fluid."]}')
    earlier = (export / "out/manifest.jsonl").read_text()
    write_table(export / "few.csv", [row(0)])
    run(export, table="few.csv")
    for number in range(12, 30):
        add_study(export / "scans/new", number)
    write_table(export / "reports.csv", map(row, range(30)))
    after = {(record.study, record.patient, record.split, number_of(record)) for record in run(export)}
    assert before < after and len(after) == 30
    assert read_prompts(export / "out") == {"Effusion": ["Pleural fluid."]}
    assert (export / "out/manifest.1.jsonl").read_text() == earlier
    assert all(path.stat().st_mtime_ns == stamp for path, stamp in stamps.items())


def test_refusals_leave_the_manifest(export, capsys):
    records = run(export)
    command = ["index", str(export / "scans"), "--reports", str(export / "bad.csv"), "--out", str(export / "out")]
    for rows, said in (([[*row(0), "train"], [*row(1), "test"]], "one split"), ([[*row(40), ""]], "No study has both")):
        write_table(export / "bad.csv", rows, [*HEADER, "Split"])
        assert main(command) == 1
        assert said in capsys.readouterr().err
    assert read_manifest(export / "out") == records


def save_nifti(path, array, affine=AFFINE):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(array, affine), path)


def test_nifti_by_folder_or_file_name_with_separate_labels(tmp_path):
    for name in ("01/Doe_T1_post.nii.gz", "01/flair.nii.gz", "01/mask.nii.gz", "02.nii", "x/03/a.nii", "y/03/a.nii"):
        save_nifti(tmp_path / "scans" / name, np.ones((3, 3, 3), np.int16))
    write_table(tmp_path / "reports.csv", [[key, f"A {key} mm mass."] for key in ("01", "02", "03")], ["id", "report"])
    labels = write_table(tmp_path / "labels.csv", [["02", "yes"]], ["id", "brain_mass"])
    first, second = sorted(run(tmp_path, "--labels", labels), key=lambda record: record.findings)
    assert [source.name for source in first.series] == ["T1_post", "flair"]
    assert (first.labels, second.labels) == ({}, {"brain_mass": 1})
    assert "both x/03 and y/03" in left_out(tmp_path)
    assert [record.labels for record in run(tmp_path, "--labels", labels, table=None)] == [{"brain_mass": 1}]


def test_labels_of_several_tables_add_up(export):
    first = write_table(export / "a.csv", [["007100", 1, 1], ["007101", 0, 1]], ["Accession", "Mass", "Cyst"])
    second = write_table(export / "b.csv", [["007100", 1, 1], ["007101", 1, 0]], ["Accession", "Bulla", "Cyst"])
    expected = {0: {"Mass": 1, "Cyst": 1, "Bulla": 1}, 1: {"Mass": 0, "Bulla": 1}}
    records = run(export, "--labels", first, second)
    assert [record.labels for record in sorted(records, key=number_of)[:2]] == [
        {"Effusion": number} | labels for number, labels in expected.items()
    ]
    assert "label 'Cyst' of '007101': the tables of labels differ" in left_out(export)
    records = run(export, "--labels", first, second, table=None)
    assert {number_of(record): record.labels for record in records} == expected


def test_a_tables_own_numbering_joins_nothing(export):
    header = ["Study ID", *HEADER]
    write_table(export / "reports.csv", [[1, *row(0)], [2, *row(1)]], header)
    labels = write_table(export / "labels.csv", [[1, "007101", 1], [2, "007100", 0]], [*header[:2], "Mass"])
    assert {number_of(record): record.labels["Mass"] for record in run(export, "--labels", labels)} == {0: 0, 1: 1}
    more = write_table(export / "more.csv", [[1, *row(2)], [3, *row(3)]], header)
    assert sorted(map(number_of, run(export, "--reports", export / "reports.csv", more, table=None))) == [1, 3]
    assert "another table has this id" in left_out(export)


def test_labels_alone_from_a_chosen_sheet(export):
    book = openpyxl.Workbook()
    for truth, sheet in enumerate([book.active, book.create_sheet("Final")]):
        sheet.append(["Accession", "Mass"])
        sheet.append(["007100", truth])
    book.save(export / "labels.xlsx")
    (record,) = run(export, "--labels", export / "labels.xlsx", "--sheet", "Final", table=None)
    assert record.labels == {"Mass": 1}


def test_a_patient_whose_id_lost_its_zeros_in_one_row_stays_in_one_split(export):
    rows = [[*row(number), "00" * (number % 2) + str(50 + number // 2)] for number in range(12)]
    write_table(export / "reports.csv", rows, [*HEADER, "MRN"])
    assert len({(number_of(record) // 2, record.patient, record.split) for record in run(export)}) == 6


@pytest.mark.parametrize("first_release", [True, False])
def test_ct_rate(tmp_path, first_release):
    hounsfield = np.full((6, 6, 4), -1000, np.int16)
    hounsfield[2:4] = 40
    spacing = np.diag([-0.5, -0.5, 1.5, 1])
    names = [f"{name}.nii.gz" for name in ("train_1_a_1", "train_1_a_2", "train_1_b_1", "valid_1_a_1")]
    names += ["train_1_a_10.nii.gz", "valid_2_a_1.nii.gz"]
    for name in names:
        path = tmp_path / "scans" / name[:5] / name[:7] / name[:9] / name
        save_nifti(path, *((hounsfield + 8192, np.diag([-1, -1, 1, 1])) if first_release else (hounsfield, spacing)))
    for table, header, cells in (
        ("radiology_text_reports/train_reports", "Technique_EN Findings_EN", ["Unenhanced.", "Left lung nodule."]),
        ("multi_abnormality_labels/train_predicted_labels", "Emphysema", [0]),
        ("metadata/train_metadata", "RescaleSlope RescaleIntercept XYSpacing ZSpacing", [1, -8192, "[0.5, 0.5]", 1.5]),
    ):
        write_table(
            tmp_path / f"scans/{table}.csv", [[name, *cells] for name in names], ["VolumeName", *header.split()]
        )
    (tmp_path / "scans/metadata/no_chest_train.txt").write_text("train/train_1/train_1_a/train_1_a_10.nii.gz\r\n")
    (tmp_path / "scans/metadata/no_chest_valid.txt").write_text("valid/valid_2/valid_2_a/valid_2_a_1.nii.gz")
    records = run(tmp_path, table=None)
    assert left_out(tmp_path).count("its volume is not a chest") == 2
    assert sorted(Counter((record.patient, record.split) for record in records).values()) == [1, 3]
    assert Counter(record.split for record in records) == {"train": 3, "test": 1}
    for record in records:
        assert (record.findings, record.labels) == (("Left lung nodule.",), {"Emphysema": 0})
        (series,) = read_series(record.series[0])
        np.testing.assert_array_equal(series.numpy()[0], hounsfield)
        np.testing.assert_allclose(series.affine, spacing)


def test_authors_study_json(tmp_path):
    reports = {"train": ["left frontal glioma.", "no change in the cyst"], "valid": ["Study is unremarkable."]}
    for split, report in reports.items():
        for name in ("AX_FLAIR", "AX_T2", "UNLISTED"):
            (folder := tmp_path / "scans" / split / f"S_{split}" / name).mkdir(parents=True)
            torch.save(torch.full((3, 4, 4), 200, dtype=torch.uint8), folder / "img.pt")
        study = {"series": {"AX_T2": {}, "AX_FLAIR": {}}, "report": report}
        (tmp_path / f"{split}.json").write_text(json.dumps({f"S_{split}": study}, indent=1))
    records = run(tmp_path, "--reports", tmp_path / "train.json", tmp_path / "valid.json", table=None)
    found = {record.split: (list(record.findings), record.normal) for record in records}
    assert found == {"train": (reports["train"], False), "val": ([], True)}
    assert [source.name for source in records[0].series] == ["AX_T2", "AX_FLAIR"]
    assert number_of(records[0]) == 200


def test_the_authors_other_layouts(tmp_path):
    names = [
        "CQ500CT1/CT Thin/img_brain.pt",
        "CQ500CT1/CT Thin/img_bone.pt",
        "pub_brain_5/s2/s20_T1w.pt",
        "trn00003.pt",
    ]
    for name in names:
        (tmp_path / "scans" / name).parent.mkdir(parents=True, exist_ok=True)
        torch.save(torch.full((3, 4, 4), 200, dtype=torch.uint8), tmp_path / "scans" / name)
    for name in ("val00004.npz", "other.npz"):
        np.savez(tmp_path / "scans" / name, ct=np.full((3, 4, 4), 200, np.int16))
    keys = ["CQ500CT1", "s2", "trn00003", "val00004", "other"]
    labels = write_table(tmp_path / "labels.csv", [[key, 1] for key in keys], ["id", "mass"])
    records = run(tmp_path, "--labels", labels, table=None)
    assert list(map(number_of, records)) == [200] * 4
    names = sorted([source.name for source in record.series] for record in records)
    assert names == [["AX_BoneWindow", "AX_BrainWindow"], ["CT"], ["CT"], ["T1w"]]
    assert "none can be used" in left_out(tmp_path) and "unknown orientation" in left_out(tmp_path)
