"""Indexing into one folder again: an id stays with its scan, and nothing that was seen is held out."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest

from monai_itemclip.cli import main
from monai_itemclip.data import read_manifest
from monai_itemclip.records import SPLITS

from .test_index import add_study, number_of, run, save_nifti, write_table

RELEASED = json.loads(Path(__file__).with_name("released_index.json").read_text())
COUNT = 20


def add_scan(folder, number, kind):
    if kind == "dicom":
        add_study(folder / f"scans/s{number}", number)
    else:
        save_nifti(folder / f"scans/s{number}/t1.nii", np.full((3, 3, 3), number, np.int16))


def index(folder, numbers=range(COUNT), *options, **columns):
    """Each scan's record. `columns` give a cell for a scan's number."""
    columns = {"study": lambda n: n + 1, "folder": "s{}".format, "report": lambda n: "A mass."} | columns
    write_table(folder / "reports.csv", [[cell(n) for cell in columns.values()] for n in numbers], list(columns))
    return {number_of(record): record for record in run(folder, *options)}


def ids(records):
    return {number: (record.study, record.patient, record.split) for number, record in records.items()}


@pytest.fixture(params=["dicom", "nifti"])
def kind(request, tmp_path):
    for number in range(COUNT):
        add_scan(tmp_path, number, request.param)
    return request.param


@pytest.mark.parametrize("seed", range(3))
def test_whatever_changes_nothing_seen_is_held_out(tmp_path, kind, seed):
    rng, seen, names = random.Random(seed), {}, {}
    for _ in range(6):
        rows, people = rng.sample(range(COUNT), COUNT), rng.choices(range(30), k=COUNT)
        columns = {"study": rows.__getitem__} | ({"patient": people.__getitem__} if rng.random() < 0.5 else {})
        options = ("--seed", rng.randrange(9), "--fractions", *rng.choices([1, 2, 5], k=3))
        records = index(tmp_path, rng.sample(range(COUNT), 12), *options, **columns)
        for number, record in records.items():
            assert names.setdefault(record.study, number) == number
            assert SPLITS.index(record.split) <= seen.get(number, 2)
            seen[number] = SPLITS.index(record.split)
    assert len(names) == len(seen)


def test_new_row_ids_patient_ids_seed_and_place_change_nothing(tmp_path, kind, capsys):
    before = ids(index(tmp_path, patient=lambda n: n // 2))
    (tmp_path / "scans").rename(tmp_path / "2024")
    shutil.move(tmp_path / "2024", tmp_path / "scans/2024")
    after = index(tmp_path, range(COUNT), "--seed", 7, study=lambda n: COUNT - n, patient=lambda n: 9 - n // 2)
    assert ids(after) == before and "keep their earlier split" in capsys.readouterr().err
    mapping = json.loads((tmp_path / "out/private/ids.json").read_text())["studies"]
    assert mapping == {str(COUNT - number): record.study for number, record in after.items()}
    assert {number: record.split for number, record in index(tmp_path).items()} == {n: before[n][2] for n in before}


def test_renamed_files_keep_their_ids(tmp_path, kind):
    before = ids(index(tmp_path))
    for number in reversed(range(COUNT)):
        (tmp_path / f"scans/s{number}").rename(tmp_path / f"scans/s{number + 1}")
    assert ids(index(tmp_path, range(1, COUNT + 1))) == before


def test_a_file_saved_anew_keeps_its_split(tmp_path):
    for number in range(COUNT):
        add_scan(tmp_path, number, "nifti")
    before = index(tmp_path)
    for number in range(COUNT):
        save_nifti(tmp_path / f"scans/s{number}/t1.nii", np.full((4, 3, 3), number, np.int16))
    after = index(tmp_path, range(COUNT), "--seed", 3, study=lambda n: f"new{n}")
    assert all(after[number].split == record.split for number, record in before.items())


def test_a_merge_takes_the_held_out_patient_into_train(tmp_path, kind, capsys):
    before = index(tmp_path, patient=lambda n: n // 2)
    train, test = (next(n for n in before if before[n].split == split) // 2 for split in ("train", "test"))
    after = index(tmp_path, patient=lambda n: train if n // 2 == test else n // 2)
    assert {n for n in before if after[n].split != before[n].split} == {2 * test, 2 * test + 1}
    assert after[2 * test].split == "train" and "1 held-out patients moved" in capsys.readouterr().err


def test_a_new_study_of_a_patient_who_is_absent_and_renamed(tmp_path):
    for number in range(COUNT):
        add_scan(tmp_path, number, "dicom")
    before = index(tmp_path, range(0, COUNT, 2), patient="A{}".format)
    after = index(tmp_path, range(1, COUNT, 2), "--seed", 1, study="b{}".format, patient="B{}".format)
    assert all((after[n + 1].patient, after[n + 1].split) == (r.patient, r.split) for n, r in before.items())


@pytest.mark.parametrize(("earlier", "stated"), [("train", "val"), ("train", "test"), ("val", "test")])
def test_a_stated_split_cannot_hold_out_what_was_seen(tmp_path, capsys, earlier, stated):
    add_scan(tmp_path, 0, "nifti")
    index(tmp_path, [0], split=lambda n: stated)
    records = index(tmp_path, [0], split=lambda n: earlier)
    assert records[0].split == earlier
    table = write_table(tmp_path / "b.csv", [["s0", "A mass.", stated]], ["folder", "report", "split"])
    assert main(["index", str(tmp_path / "scans"), "--reports", str(table), "--out", str(tmp_path / "out")]) == 1
    assert "new folder" in capsys.readouterr().err and read_manifest(tmp_path / "out") == [records[0]]


def test_a_split_edited_by_hand_counts_as_seen(tmp_path, kind):
    index(tmp_path)
    manifest = tmp_path / "out/manifest.jsonl"
    manifest.write_text(manifest.read_text().replace('"test"', '"train"'))
    assert {record.split for record in index(tmp_path).values()} == {"train", "val"}


@pytest.mark.parametrize("moved", [False, True])
def test_the_released_index_opens_whole(tmp_path, kind, moved):
    """Release 0.1.0 indexed all the scans with seed 5, and then the first 14 only."""
    for name, text in RELEASED[kind]["files"].items():
        (tmp_path / "out" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "out" / name).write_text(text.replace("ROOT", str(tmp_path / ("gone" if moved else ""))))
    before = {number: tuple(each) for number, each in enumerate(RELEASED[kind]["ids"])}
    assert ids(index(tmp_path, range(8), study=lambda n: 18 - n)) == {n: before[n] for n in range(8)}
    assert ids(index(tmp_path, range(COUNT), "--seed", 1, study=lambda n: COUNT - n)) == before
