"""A figure belongs to one model, data set and split, and never passes training studies off as held out."""

import csv
import json
import shutil

import monai.bundle
import pytest
import torch
from hypothesis import given, settings, strategies as st

import monai_itemclip
from monai_itemclip import data
from monai_itemclip.cli import main
from monai_itemclip.metrics import Calibration
from monai_itemclip.networks.provenance import LearntScans, weights_hash
from monai_itemclip.networks.weights import read_tensors, write_tensors
from monai_itemclip.phantoms import write_phantoms

from . import tiny

pytestmark = pytest.mark.filterwarnings("ignore:no word of", "ignore:parsing config_file")
SMALL = tiny.QUICK | {"atlas": False, "image_shape": [8, 16, 16], "batch_size": 6}
CARD = ["--data-source", "Phantoms", "--data-license", "CC BY-NC 4.0"]


def train(dataset, output):
    tiny.run_bundle("head_ct", "train", "small", dataset_dir=dataset, output_dir=output, **SMALL)


def evaluate(dataset, output, **settings):
    tiny.run_bundle("head_ct", "evaluate", dataset_dir=dataset, output_dir=output, bootstrap=0, workers=0, **settings)
    return json.loads((output / "metrics.json").read_bytes())


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    write_phantoms("head_ct", folder / "data", 30, 0)
    train(folder / "data", folder / "out")
    return folder


@pytest.fixture
def out(trained, tmp_path):
    return shutil.copytree(trained / "out", tmp_path / "out")


def resplit(trained, folder, moves):
    """The same scans under other ids and paths. `moves` is {new split: [old split, ...]}."""
    folder.mkdir()
    rows = [json.loads(line) for line in (trained / "data" / "manifest.jsonl").read_text().splitlines()]
    moved = []
    for split, old in moves.items():
        for row in (row for row in rows if row["split"] in old):
            path = shutil.copy(trained / "data" / row["series"][0]["path"], folder / f"{len(moved)}.nii.gz")
            moved.append(
                {"study": len(moved), "split": split, "series": [{"path": str(path)}], "labels": row["labels"]}
            )
    data.write_manifest(folder / "manifest.jsonl", moved)
    shutil.copy(trained / "data" / "prompts.json", folder)
    return folder


def count(trained, split):
    return len(data.select(data.read_manifest(trained / "data"), split))


def test_learnt_scans_are_left_out_of_test_figures_under_any_name(trained, out, tmp_path):
    honest = evaluate(trained / "data", out)
    assert (honest["dataset"], honest["split"], honest["learnt_studies"]) == ("data", "test", 0)
    assert honest["model"] == weights_hash(monai_itemclip.load(out / "model.pt").network)
    with pytest.warns(UserWarning, match="was trained on their scans"):
        mixed = evaluate(resplit(trained, tmp_path / "mixed", {"test": ["train", "test"]}), out)
    assert (mixed["studies"], mixed["left_out_as_learnt"]) == (honest["studies"], count(trained, "train"))
    assert mixed["auroc"] == honest["auroc"] and mixed["manifest"] != honest["manifest"]
    with pytest.raises(RuntimeError) as caught:
        evaluate(resplit(trained, tmp_path / "all", {"test": ["train"]}), out)
    assert "was trained on their scans" in str(caught.value.__cause__)


def test_calibration_refuses_learnt_scans_also_after_fine_tuning(trained, out, tmp_path, capsys):
    other = write_phantoms("head_ct", tmp_path / "other", 10, 1).parent
    paths = {"dataset_dir": other, "output_dir": tmp_path / "tuned", "model": out / "model.pt"}
    tiny.run_bundle("head_ct", "train", "fine_tune", **paths, epochs=1, batch_size=2, workers=0)
    before = (model := tmp_path / "tuned" / "model.pt").read_bytes()
    assert main(["calibrate", str(model), str(resplit(trained, tmp_path / "d", {"val": ["train"]}))]) == 1
    assert "was trained on their scans" in capsys.readouterr().err and model.read_bytes() == before


def test_only_held_out_figures_of_the_very_model_are_published(trained, out, tmp_path, capsys):
    def published(name, *more):
        status = main(["bundle", "head_ct", str(tmp_path / name), "--model", str(out / "model.pt"), *CARD, *more])
        return status or json.loads((tmp_path / name / "configs/metadata.json").read_bytes()).get("eval_metrics")

    assert evaluate(trained / "data", out, split="train")["learnt_studies"] == count(trained, "train")
    assert published("a") is None and "includes training studies" in capsys.readouterr().err
    assert published("b", "--metrics", str(out / "metrics.json")) == 1
    tiny.model("head_ct").save(tmp_path / "other.pt")
    evaluate(trained / "data", out, model=tmp_path / "other.pt")
    assert published("c") is None and "another model" in capsys.readouterr().err
    figures = evaluate(trained / "data", out)
    assert {name: published(name)[name] for name in ("model", "manifest", "split")}.items() <= figures.items()
    card = (tmp_path / "model" / "README.md").read_text()
    assert figures["model"][:12] in card and "the split is test" in card and "license: cc-by-nc-4.0" in card
    assert not LearntScans.of(monai_itemclip.load(tmp_path / "model/models/model.pt").network).checksums

    monai.bundle.scripts._add_model_card_metadata(tmp_path / "model" / "README.md")  # as push_to_hf_hub does
    assert "license: apache" not in (tmp_path / "model" / "README.md").read_text()


def test_a_bundle_evaluates_what_was_fine_tuned_from_it(trained, out, tmp_path):
    assert main(["bundle", "head_ct", str(tmp_path / "b"), "--model", str(out / "model.pt"), *CARD]) == 0
    paths = {"dataset_dir": str(trained / "data"), "output_dir": str(tmp_path / "tuned"), "logging_file": False}
    for names, more in [(["train", "fine_tune"], {"epochs": 1, "batch_size": 6}), (["evaluate"], {"bootstrap": 0})]:
        monai.bundle.run(config_file=[str(tmp_path / f"b/configs/{n}.json") for n in names], workers=0, **paths, **more)
    old, new = (weights_hash(monai_itemclip.load(f / "model.pt").network) for f in (out, tmp_path / "tuned"))
    assert json.loads((tmp_path / "tuned" / "metrics.json").read_bytes())["model"] == new != old


def test_calibration_is_added_to_and_outlives_a_repeated_run(trained, out, tmp_path):
    def calibration():
        return Calibration.from_notes(monai_itemclip.load(out / "model.pt").notes)

    first, other = calibration(), write_phantoms("head_ct", tmp_path / "other", 60, 1).parent
    prompts = {label: [f"{texts[0]} {texts[0]}"] for label, texts in data.read_prompts(other).items()}
    rows = [json.loads(line) | {"masks": {}} for line in (other / "manifest.jsonl").read_text().splitlines()]
    data.write_manifest(other / "manifest.jsonl", rows)
    (other / "prompts.json").write_text(json.dumps(prompts))
    assert main(["calibrate", str(out / "model.pt"), str(other)]) == 0
    second = calibration()
    assert first.fits and first.fits.items() < second.fits.items() and first.map_threshold == second.map_threshold > 0
    assert main(["calibrate", str(out / "model.pt"), str(other), "--prompts", str(trained / "data/prompts.json")]) == 0
    third = calibration()
    train(trained / "data", out)
    assert calibration() == third != second


@settings(max_examples=200)
@given(place=st.floats(0, 1, exclude_max=True), flip=st.integers(1, 255))
def test_a_damaged_byte_is_refused_or_changes_nothing(tmp_path_factory, place, flip):
    path, content = tmp_path_factory.getbasetemp() / "damaged.pt", {"a": torch.arange(99.0), "b": torch.ones(9), "c": 3}
    write_tensors(path, content)
    damaged = bytearray(path.read_bytes())
    damaged[int(place * len(damaged))] ^= flip
    path.write_bytes(damaged)
    try:
        torch.testing.assert_close(read_tensors(path), content, rtol=0, atol=0)
    except ValueError as error:
        assert "damaged.pt is damaged" in str(error)


@pytest.mark.parametrize("name", ["model.pt", "checkpoint.pt"])
def test_a_run_refuses_its_damaged_files(trained, out, name):
    damaged = bytearray((out / name).read_bytes())
    damaged[len(damaged) // 2] ^= 1
    (out / name).write_bytes(damaged)
    with pytest.raises(RuntimeError) as caught:
        train(trained / "data", out)
    assert f"{name} is damaged" in str(caught.value.__cause__)


@pytest.mark.parametrize("outputs", ["pages", "scores"])
def test_asking_about_one_scan_adds_to_an_earlier_batch(trained, out, outputs):
    def ask(*words, model=out / "model.pt"):
        assert main(["ask", *map(str, [model, *words]), "--out", str(out), "--outputs", outputs]) == 0
        return list(csv.DictReader((out / "explanations" / "scores.csv").read_text().splitlines()))

    batch = ask(trained / "data", "--split", "test")
    scans = [record.series[0].path for record in data.read_manifest(trained / "data")[:2]]  # both are AX.nii.gz
    ask(scans[0], "--prompt", "bleed")
    *earlier, one, two = ask(scans[1], "--prompt", "bleed")
    assert earlier == [row | {"bleed": ""} for row in batch] and one["study"] != two["study"]
    assert float(one["bleed"]) == pytest.approx(
        monai_itemclip.load(out / "model.pt").score(scans[0], "bleed")["bleed"], abs=1e-5
    )
    if outputs == "pages":
        assert (out / "explanations" / "index.html").read_text().count("report.html") == len(batch) + 2

    table = (out / "explanations" / "scores.csv").read_text()
    tiny.model("head_ct").save(out / "other.pt")
    assert len(ask(scans[0], "--prompt", "bleed", model=out / "other.pt")) == 1
    assert (out / "explanations" / "scores.1.csv").read_text() == table
