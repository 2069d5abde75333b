"""evaluate.json, its overlays, and the commands that run a model over many studies."""

import csv
import json
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
import sklearn.metrics as sk
import torch
import torch.nn.functional as F

import monai_itemclip
from monai_itemclip import data, handlers
from monai_itemclip.cli import main
from monai_itemclip.metrics import Calibration
from monai_itemclip.networks import ItemCLIP

from . import tiny
from .conftest import ROOT

pytestmark = pytest.mark.filterwarnings("ignore:no word of")

ODD = "=<b>&shift"
PROMPTS = {"left": ["left glioma", "glioma on the left"], "right": ["right glioma"], ODD: ["midline shift"]}
PLACES = {"left": np.s_[2:6, 4:10, 2:6], "right": np.s_[10:14, 4:10, 2:6]}
AFFINE = np.diag([4, 4, 8, 1])


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    folder, random, rows = tmp_path_factory.mktemp("scans"), np.random.default_rng(0), []
    for side, place in PLACES.items():
        voxels = np.zeros((16, 16, 8), np.uint8)
        voxels[place] = 1
        tiny.write_nifti(folder / f"{side}_mask.nii", voxels, AFFINE)
    for number in range(16):
        sides = [side for bit, side in enumerate(PLACES) if number >> bit & 1]
        voxels = np.pad(random.integers(0, 40, (14, 14, 6), np.int16), 1, constant_values=-1000)
        for side in sides:
            voxels[PLACES[side]] = 70
        rows.append(
            {
                "study": f"s{number}",
                "split": "val" if number < 8 else "test",
                "series": [{"path": str(tiny.write_nifti(folder / f"s{number}.nii", voxels, AFFINE)), "name": "thin"}],
                "findings": [f"{side} glioma" for side in sides],
                "labels": {side: int(side in sides) for side in PLACES} | ({ODD: 0} if number % 3 else {}),
                "masks": {side: str(folder / f"{side}_mask.nii") for side in sides},
            }
        )
    model = tiny.model("head_ct", crop=1.0)
    # An untrained model is below chance half the time, and would get no threshold. So the labels follow its scores.
    for side in PLACES:
        scores = [np.mean(list(model.score(row["series"][0]["path"], PROMPTS[side]).values())) for row in rows]
        for start in (0, 8):
            order = start + np.argsort(scores[start : start + 8])
            for index, truth in zip(order, [0, 0, 0, 1, 0, 1, 1, 1], strict=True):
                rows[index]["labels"][side] = truth
    model.save(folder / "model.pt")
    return folder, json.dumps(rows)


class Run:
    def __init__(self, folder, scans):
        self.folder, self.rows = folder, json.loads(scans[1])
        self.model = shutil.copy(scans[0] / "model.pt", folder / "model.pt")
        (folder / "prompts.json").write_text(json.dumps(PROMPTS))

    def command(self, name, *more):
        data.write_manifest(self.folder / "manifest.jsonl", self.rows)
        return main([name, str(self.model), str(self.folder), *map(str, more)])

    def evaluate(self, *overlays, **settings):
        data.write_manifest(self.folder / "manifest.jsonl", self.rows)
        folders = {"dataset_dir": self.folder, "output_dir": self.folder, "cache_dir": None}
        self.workflow = tiny.run_bundle("head_ct", "evaluate", *overlays, workers=0, **folders, **settings)
        return self.metrics()

    def metrics(self):
        return json.loads((self.folder / "metrics.json").read_text())

    def table(self, name):
        return list(csv.reader((self.folder / name).read_text().splitlines()))


@pytest.fixture
def run(tmp_path, scans):
    return Run(tmp_path, scans)


def test_metrics_agree_with_asking_the_model_study_by_study(run):
    assert run.command("calibrate") == 0
    found, model = run.evaluate(exclusive=["left", "right"]), monai_itemclip.load(run.model)
    rows, calibration = run.rows[8:], Calibration.from_notes(model.notes)
    paths = [row["series"][0]["path"] for row in rows]
    for side in PLACES:
        truth = [row["labels"][side] for row in rows]
        scores = np.array([np.mean(list(model.score(path, PROMPTS[side]).values())) for path in paths])
        verdicts = scores >= calibration.lookup(PROMPTS[side]).threshold
        assert found["auroc"][side] == pytest.approx(sk.roc_auc_score(truth, scores))
        assert found["auroc_interval"][side][0] < found["auroc"][side] <= found["auroc_interval"][side][1]
        assert found["balanced_accuracy"][side] == pytest.approx(sk.balanced_accuracy_score(truth, verdicts))
    assert found["auroc"][ODD] is None and "without" in found["undefined"][f"auroc/{ODD}"]

    own = [(path, row["findings"]) for path, row in zip(paths, rows, strict=True) if row["findings"]]
    assert found["mll"] == pytest.approx(np.mean([min(model.score(*each).values()) for each in own]), abs=1e-5)
    cosines, firsts = [], []
    for path, findings in own:
        scores = model.score(path, ["left glioma", "right glioma"])
        firsts.append(max(scores, key=scores.get) in findings)
        if len(findings) == 2:
            with torch.no_grad():
                embeddings = model.network.vision(model.loader(path))
                ((_, maps),) = model.network.attend(embeddings, model.network.text(findings))
            cosines.append(F.cosine_similarity(*maps, dim=0).item())
    assert found["mams"] == pytest.approx(np.mean(cosines), abs=1e-5)
    assert found["retrieval"]["study_to_text"]["recall@1"] == pytest.approx(np.mean(firsts))
    assert found["exclusive"]["classes"]["studies"] == sum(r["labels"]["left"] != r["labels"]["right"] for r in rows)
    assert found["masks"] == {"findings": 8, "beside_another": 4, "threshold": calibration.map_threshold}
    assert 0 < found["miou"] < 1


def test_pointing_tells_the_named_finding_from_its_neighbour(run, monkeypatch):
    attend = ItemCLIP.attend

    def always_left(network, embeddings, texts, maps=True):
        for scores, attention in attend(network, embeddings, texts, maps):
            # Columns run toward the right, so this patch of the 2 x 4 x 4 lies in the left mask.
            yield scores, F.one_hot(torch.tensor(9), 32).float().expand_as(attention) if maps else attention

    monkeypatch.setattr(ItemCLIP, "attend", always_left)
    tiny.model("head_ct", air=None, channels=3, crop=1.0).save(run.model)
    run.rows = [row for row in run.rows if row["masks"].keys() != {"right"}]
    found = run.evaluate()
    assert (found["pointing"], found["pointing_named"], found["pointing_other"]) == (4 / 6, 0.5, 0.5)


def test_thresholds_come_from_validation_alone(run):
    found = run.evaluate()
    assert [found["miou"], found["mean_balanced_accuracy"], *found["balanced_accuracy"].values()] == [None] * 5
    assert all("calibrate" in found["undefined"][name] for name in ("miou", "balanced_accuracy/left"))
    before = monai_itemclip.load(run.model)
    run.command("calibrate")
    notes = monai_itemclip.load(run.model).notes
    for row in run.rows[8:]:
        row["labels"], row["masks"] = {label: 1 - truth for label, truth in row["labels"].items()}, {}
    run.command("calibrate")
    after = monai_itemclip.load(run.model)
    assert after.notes == notes and notes["calibration"]["fits"]
    torch.testing.assert_close(after.state_dict(), before.state_dict(), atol=0, rtol=0)
    assert b"glioma" not in run.model.read_bytes()


def test_calibrate_leaves_the_model_alone_on_bad_input(run, capsys):
    before, rows = run.model.read_bytes(), run.rows
    (run.folder / "broken.nii").write_text("not a scan")
    for run.rows, message in [
        (rows[8:], "'val' split is empty"),
        ([row | {"labels": {}, "masks": {}} for row in rows], "nothing to fit"),
        ([rows[0] | {"series": [{"path": "broken.nii"}]}, *rows[1:]], "broken.nii"),
    ]:
        assert run.command("calibrate") == 1
        assert message in capsys.readouterr().err
        assert run.model.read_bytes() == before
    dataset = data.StudyDataset(data.read_manifest(run.folder)[:8], monai_itemclip.load(run.model).loader)
    with pytest.warns(UserWarning, match="broken.nii"):
        fitted = handlers.calibrate(run.model, data.study_batches(dataset), PROMPTS).lookup(PROMPTS["left"])
    assert fitted.positives + fitted.negatives == 7


def test_unreadable_studies_are_listed_and_the_others_kept(run):
    good = json.dumps(run.rows)
    (run.folder / "broken.nii").write_text("not a scan")
    run.rows[8]["series"], run.rows[9]["series"] = [{"path": "gone.nii"}], [{"path": "broken.nii"}]  # a whole batch
    run.rows[11]["masks"]["left"] = "no_mask.nii"
    with pytest.raises(RuntimeError) as caught:
        run.evaluate()
    assert all(name in str(caught.value.__cause__) for name in ("'s8'", "'s9'", "'s11'"))
    reasons = dict(run.table("unreadable.csv")[1:])
    assert "gone.nii" in reasons["s8"] and "broken.nii" in reasons["s9"] and "no_mask.nii" in reasons["s11"]
    kept = run.table("scores.csv")[1:]
    assert (run.metrics()["studies"], run.metrics()["unreadable"]) == (6, 3)
    run.rows = json.loads(good)
    run.evaluate()
    assert run.table("scores.csv")[3:] == kept and not (run.folder / "unreadable.csv").exists()


def test_nothing_readable_gives_nulls(run):
    run.rows = [run.rows[9] | {"series": [{"path": "gone.nii"}]}]
    with pytest.raises(RuntimeError):
        run.evaluate(exclusive=["left", "right"])
    assert {run.metrics()[name] for name in ("mean_auroc", "mll", "mams", "pointing", "miou", "retrieval")} == {None}


def test_a_model_without_cross_attention_has_no_map_metrics(run):
    model = monai_itemclip.load(run.model)
    model.network = ItemCLIP(model.network.vision, model.network.text, None)
    model.save(run.model)
    assert run.command("calibrate") == 0
    found = run.evaluate()
    for name in ("mams", "miou", "pointing", "pointing_named"):
        assert found[name] is None and "cross-attention" in found["undefined"][name]
    assert None not in (found["mll"], found["mean_auroc"], found["retrieval"])


def test_order_and_batch_size_change_nothing(run):
    first = run.evaluate(retrieval_studies=5)
    run.rows.reverse()
    second = run.evaluate(retrieval_studies=5, eval_batch_size=3)
    assert first["retrieval"]["studies"] == 5
    for name in ("mll", "mams"):
        assert first.pop(name) == pytest.approx(second.pop(name), abs=1e-5)
    assert first.pop("manifest") != second.pop("manifest") and first == second


def test_labels_stay_text(run):
    run.rows[9]["labels"][ODD] = 1
    run.evaluate()
    page = ElementTree.parse(run.folder / "roc.svg")
    assert len(page.findall(".//{*}polyline")) == 3 and ODD in [text.text for text in page.findall(".//{*}text")]
    assert run.table("scores.csv")[0] == ["study", "left", "right", f"'{ODD}"]


@pytest.mark.parametrize(
    ("task", "count", "name"),
    [
        ("ct_rate", 16, "AX_BrainWindow"),
        ("rad_chestct", 15, "AX_BrainWindow"),
        ("pub_brain_5", 5, "AX_BrainWindow"),
        ("rsna", 5, "MPR-AX_HEAD-protocol_BrainWindow"),
        ("cq500", 10, "thin_AX_BrainWindow"),
    ],
)
def test_task_on_stand_in_data(run, task, count, name):
    labels = list(data.read_prompts(ROOT / "tasks" / "prompts" / f"{task}.json"))
    (run.folder / "prompts.json").unlink()
    for number, row in enumerate(run.rows):
        row["masks"] = {}
        row["labels"] = {label.upper().replace(" ", "_"): int(i % 5 == number % 5) for i, label in enumerate(labels)}
    found = run.evaluate(ROOT / "tasks" / task)
    assert len(found["auroc"]) == count and None not in found["auroc"].values()
    assert run.workflow.parser.get_parsed_content("dataset")[0].series[0].name == name
    if task == "pub_brain_5":
        assert [figures["studies"] for figures in found["exclusive"].values()] == [3, 3, 4, 4, 5, 8]


def test_a_task_refuses_to_average_fewer_labels(run):
    run.command("search", "--prompt", "glioma")
    with pytest.raises(ValueError, match=r"needs the labels \['ICH'\]"):
        data.with_task_labels(data.read_manifest(run.folder), ["Left", "ICH"])


def test_search_ranks_a_folder_as_score_does(run, scans, capsys):
    model, folder = monai_itemclip.load(run.model), run.folder / "archive"
    (folder / "visit").mkdir(parents=True)
    for name in ("s1.nii", "s2.nii", "s3.nii", "left_mask.nii"):
        shutil.copy(scans[0] / name, folder)
    shutil.copy(scans[0] / "s4.nii", folder / "visit")
    (folder / "broken.nii").write_text("not a scan")
    assert main(["search", str(run.model), str(folder), "--prompt", "glioma", "--prompt", "shift", "--top=3"]) == 1
    out, err = capsys.readouterr()
    assert "broken.nii" in err and "left_mask.nii" in err
    for prompt in ("glioma", "shift"):
        scores = {name: model.score(folder / name, prompt)[prompt] for name in ("s1.nii", "s2.nii", "s3.nii", "visit")}
        lines = [line for line in map(json.loads, out.splitlines()) if line["prompt"] == prompt]
        assert [line["study"] for line in lines] == sorted(scores, key=scores.get, reverse=True)[:3]
        assert lines[0]["score"] == pytest.approx(max(scores.values()), abs=1e-5)
    (folder / "slice.dcm").touch()
    assert main(["search", str(run.model), str(folder), "--prompt", "glioma"]) == 1
    assert "subfolder" in capsys.readouterr().err


def test_embed_keeps_each_vector_with_its_study(run):
    run.rows[0]["series"] = [{"path": "gone.nii"}]
    assert run.command("embed", "--out", run.folder / "v.npz", "--batch-size", 3) == 1
    stored, model = np.load(run.folder / "v.npz"), monai_itemclip.load(run.model)
    assert stored["studies"].tolist() == [row["study"] for row in run.rows[1:]]
    with torch.no_grad():
        expected = [model.network.vision(model.loader(row["series"][0]["path"])).studies for row in run.rows[1:]]
    np.testing.assert_allclose(stored["vectors"], F.normalize(torch.cat(expected)), atol=1e-5)
    run.rows = run.rows[:1]
    assert run.command("embed", "--out", run.folder / "v.npz") == 1
    assert len(np.load(run.folder / "v.npz")["studies"]) == 15
