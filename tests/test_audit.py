"""Training with confidence.json, and the audit's files, through the bundle and the commands."""

import csv
import dataclasses
import json
import re

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from monai_itemclip import auditing, data, load
from monai_itemclip.cli import main
from monai_itemclip.confidence.writing import hung
from monai_itemclip.explain.views import edge_marks
from monai_itemclip.handlers import Checkpointer
from monai_itemclip.phantoms import write_phantoms

from . import tiny

HOSTILE = '=HYPERLINK("x") <script>alert(1)</script> é'
SETTINGS = tiny.QUICK | {
    "epochs": 8,
    "augmentation": {},
    "val_split": None,
    "confidence_warmup": 2,
    "confidence_tolerance": 0,
    "image_shape": [8, 32, 32],
}


def train(folder, output, *overlays, bundle="head_ct", **settings):
    paths = {"dataset_dir": folder, "output_dir": folder / output}
    own = {name: value for name, value in SETTINGS.items() if overlays or not name.startswith("confidence")}
    tiny.run_bundle(bundle, "train", "small", *overlays, **paths, **own | settings)
    return folder / output


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audit")
    first, *rest = data.read_manifest(write_phantoms("head_ct", folder, 40))
    data.write_records(
        folder / "manifest.jsonl", [dataclasses.replace(first, findings=(HOSTILE,), normal=False), *rest]
    )
    train(folder, "run", "confidence")
    return folder


def listed(path):
    with open(path / "confidence.csv", encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_training_lists_every_finding_lowest_first_and_charts_the_figures(folder):
    rows, records = listed(folder / "run/audit"), data.select(data.read_manifest(folder), "train")
    expected = {(r.study, text) for r in records for text in r.findings or ["Study is unremarkable."]}
    assert {(row["study"], row["finding"].removeprefix("'")) for row in rows} == expected and len(rows) == len(expected)
    values = [float(row["confidence"]) for row in rows]
    assert values == sorted(values) and 0 <= values[0] < values[-1] <= 1
    assert f"'{HOSTILE}" in [row["finding"] for row in rows]

    page = (folder / "run/audit/audit.html").read_text()
    assert "<script>alert" not in page and "&lt;script&gt;alert" in page
    assert page.count("data:image/jpeg") == len(records) and re.findall(r"Epoch (\d)", page) == list("2345678")
    charts = EventAccumulator(str(folder / "run/tensorboard")).Reload()
    assert [event.step for event in charts.Scalars("doubted_overall/all")] == [2, 3, 4, 5, 6, 7, 8]
    assert "confidence" in charts.Tags()["histograms"] and "doubted_source/site_a" in charts.Tags()["scalars"]


def test_the_page_hangs_a_scan_with_the_right_on_the_left_and_moves_no_voxel(folder):
    (series,) = load(folder / "run/model.pt").loader.read(data.read_manifest(folder)[0].series)
    shown = hung(series)
    assert [edge_marks(each.affine.numpy())["left"] for each in (series, shown, hung(shown))] == ["L", "R", "R"]
    place = torch.linalg.solve(shown.affine, series.affine @ torch.tensor([4.0, 15, 9, 1]).double()).round().long()
    assert torch.equal(shown.as_tensor()[:, 4, :, place[2]], series.as_tensor()[:, 4, :, 9]) and place[2] == 22


def test_no_report_text_or_study_id_is_in_the_model(folder):
    content = (folder / "run/model.pt").read_bytes()
    assert b"HYPERLINK" not in content and b"head_ct_0_0" not in content


def learned(run):
    return load(run / "model.pt").network.vision.stem.weight


def test_training_is_unchanged_during_the_warm_up_and_within_the_tolerance(folder):
    plain = learned(train(folder, "plain"))
    assert torch.equal(plain, learned(train(folder, "warming", "confidence", confidence_warmup=8)))
    assert torch.equal(plain, learned(train(folder, "tolerant", "confidence", confidence_tolerance=1)))
    assert not torch.equal(plain, learned(folder / "run"))


def test_workers_that_read_ahead_change_nothing(folder):
    assert torch.equal(learned(train(folder, "workers", "confidence", workers=1)), learned(folder / "run"))


@pytest.mark.parametrize("step", [35, 45])
def test_a_run_that_stops_at_or_within_an_epoch_resumes_to_the_same_model_and_audit(folder, monkeypatch, step):
    def stop(self, trainer, after_step=Checkpointer.after_step):
        self._stopped_by = "SIGTERM" * (trainer.state.iteration == step)
        after_step(self, trainer)

    with monkeypatch.context() as patch, pytest.raises(RuntimeError) as stopped:
        patch.setattr(Checkpointer, "after_step", stop)
        train(folder, f"broken_{step}", "confidence")
    assert f"saved at step {step}" in str(stopped.value.__cause__)
    resumed = train(folder, f"broken_{step}", "confidence")
    states = [load(run / "model.pt").state_dict() for run in (resumed, folder / "run")]
    torch.testing.assert_close(*states, rtol=0, atol=0)
    assert listed(resumed / "audit") == listed(folder / "run/audit")


def test_the_filtered_manifest_drops_the_doubted_findings_and_nothing_else(folder, tmp_path):
    archive = data.read_manifest(folder)
    records = data.select(archive, "train")
    ledger = data.Ledger(records)
    several, single = (next(r for r in records if len(r.findings) == count) for count in (3, 1))
    ledger.seen[:-1] = True  # the last was never scored
    ledger.confidence[[ledger.first[several.study] + 1, ledger.first[single.study], -1]] = 0.1
    auditing.write_audit(tmp_path, ledger, load(folder / "run/model.pt").loader, archive, folder / "manifest.jsonl")
    expected = [
        dataclasses.replace(record, findings=record.findings[::2]) if record is several else record
        for record in archive
        if record is not single
    ]
    found = data.read_manifest(tmp_path / "confident.jsonl")
    assert [dataclasses.replace(r, origin="") for r in found] == [dataclasses.replace(r, origin="") for r in expected]


def test_the_filtered_manifest_holds_the_findings_that_were_scored(folder, tmp_path):
    archive = data.read_manifest(folder)
    joined = data.with_captions(archive)
    auditing.write_audit(tmp_path, data.Ledger(joined), load(folder / "run/model.pt").loader, archive, "manifest.jsonl")
    assert [r.findings for r in data.read_manifest(tmp_path / "confident.jsonl")] == [r.findings for r in joined]


def test_the_commands_spoil_and_audit_any_manifest(folder, tmp_path, capsys):
    noisy, model = tmp_path / "noisy.jsonl", str(folder / "run/model.pt")
    spoil = ["spoil", str(folder), "--kind", "swap", "--share", "1", "--source", "site_b", "--out", str(noisy)]
    assert main(spoil) == 0 and main(spoil) == 1 and "exists" in capsys.readouterr().err
    pairs = zip(data.read_manifest(folder), data.read_manifest(noisy), strict=True)
    assert {(old.source, old.split) for old, new in pairs if old.findings != new.findings} == {("site_b", "train")}

    rows = [json.loads(line) for line in noisy.read_text().splitlines()]
    rows[1]["series"][0]["path"] = "gone.nii.gz"
    data.write_manifest(noisy, rows)
    assert main(["audit", model, str(noisy), "--out", str(tmp_path)]) == 1
    assert "1 of 40 studies could not be read" in capsys.readouterr().err
    assert {row["study"] for row in listed(tmp_path)} == {row["study"] for row in rows} - {rows[1]["study"]}
    assert rows[1]["study"] in (tmp_path / "confident.jsonl").read_text()

    assert main(["audit", model, str(tmp_path / "confident.jsonl"), "--out", str(tmp_path)]) == 1
    assert "would replace" in capsys.readouterr().err
    assert main(["audit", model, str(folder), "--split", "val", "--out", str(tmp_path)]) == 1
    assert "at least 10 studies" in capsys.readouterr().err


@pytest.mark.parametrize("itemized_weight", [0.0, 1.0])
def test_confidence_combines_with_the_ultrasound_loss(itemized_weight, tmp_path):
    write_phantoms("ultrasound", tmp_path, 20)
    settings = {"bundle": "ultrasound", "image_shape": [1, 32, 32], "itemized_weight": itemized_weight}
    run = train(tmp_path, "run", "ultrasound_clip", "confidence", **settings)
    assert len({row["confidence"] for row in listed(run / "audit")}) > 14


def test_one_entry_after_the_checkpointer_keeps_the_ledger_trains_by_it_and_writes_the_audit(folder, tmp_path):
    entry = {"_target_": "monai_itemclip.handlers.Confidence", "tolerance": 0, "output_dir": "@output_dir"}
    (tmp_path / "own.json").write_text(
        json.dumps({"+train#handlers": [entry | {"manifest": "@manifest", "archive": "@records"}]})
    )
    settings = {name: value for name, value in SETTINGS.items() if not name.startswith("confidence")}
    tiny.run_bundle("head_ct", "train", "small", tmp_path / "own", dataset_dir=folder, output_dir=tmp_path, **settings)
    assert torch.equal(learned(tmp_path), learned(folder / "run"))
    assert listed(tmp_path / "audit") == listed(folder / "run/audit")
    assert list((tmp_path / "tensorboard").glob("*.confidence"))
