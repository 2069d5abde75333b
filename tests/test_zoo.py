"""The Model Zoo's checks, on each bundle as shipped and as `monai-itemclip bundle` writes it."""

import json
import os
import shutil
import sys
import zipfile
from pathlib import Path

import monai.bundle
import numpy as np
import onnxruntime
import pytest
import torch
from monai.bundle import ConfigWorkflow

import monai_itemclip
from monai_itemclip.cli import main
from monai_itemclip.data import read_manifest
from monai_itemclip.publishing import bundle_names
from monai_itemclip.transforms import StackSeriesd
from templates.write import bundle_files

from . import tiny
from .conftest import ROOT

pytestmark = pytest.mark.filterwarnings("ignore:no word of", "ignore:parsing config_file", "ignore::DeprecationWarning")
NAMES = ["brain_mri", "chest_ct", "head_ct", "ultrasound"]
# Every kind of part between them: series names, air, a histogram, windows as series, slabs and BERT.
SETTINGS = {
    "brain_mri": {"image_shape": [4, 24, 24], "patch": [4, 4, 4], "depth": 1},
    "chest_ct": {"image_shape": [16, 32, 32], "spacing": [19, 14, 14]},
    "head_ct": {"image_shape": [4, 16, 16], "channels": 1, "air": None, "histogram_bins": 0},
    "ultrasound": {"image_shape": [1, 32, 32], "depth": 1},
}
CARD = ["--data-source", "Phantoms", "--data-license", "CC0"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """For a bundle's name, a folder with its phantoms in data, a run in out, and the published bundle."""
    root = tmp_path_factory.mktemp("zoo")

    def run(name):
        if not (folder := root / name).exists():
            assert main(["phantoms", name, str(folder / "data"), "--studies", "14"]) == 0
            paths = {"dataset_dir": folder / "data", "output_dir": folder / "out"}
            settings = tiny.QUICK | SETTINGS[name] | {"epochs": 1, "val_split": None}
            if name == "chest_ct":
                text = {"weights": tiny.write_bert(folder / "bert"), "embedding": 16}
                settings["text"] = {"_target_": "monai_itemclip.networks.pretrained_text_encoder", **text}
            tiny.run_bundle(name, "train", "small", **paths, **settings)
            tiny.run_bundle(name, "evaluate", **paths, split=["val", "test"], bootstrap=20, workers=0)
            assert (
                main(["bundle", name, str(folder / "published"), "--model", str(folder / "out/model.pt"), *CARD]) == 0
            )
        return folder

    return run


def configs(bundle):
    files = {"meta_file": "metadata.json", "config_file": "inference.json"}
    return {"net_id": "network_def", **{key: str(bundle / "configs" / file) for key, file in files.items()}}


def metadata(bundle):
    return json.loads((bundle / "configs" / "metadata.json").read_bytes())


def test_the_bundles_are_what_the_templates_give():
    files = {path: path.read_text() for path in (ROOT / "bundles").rglob("*") if path.is_file()}
    assert files == bundle_files(), "run python -m templates.write"
    assert bundle_names() == NAMES
    assert max(text.count('"$') for path, text in files.items() if path.name == "train.json") <= 15


@pytest.mark.parametrize("name", NAMES)
def test_metadata_follows_the_schema(name, runs, shared, tmp_path):
    schema = shutil.copy(shared / "zoo" / "meta_schema_20240725.json", tmp_path)
    for bundle in (ROOT / "bundles" / name, runs(name) / "published"):
        monai.bundle.verify_metadata(str(bundle / "configs" / "metadata.json"), schema)


@pytest.mark.parametrize("name", NAMES)
def test_workflows_have_the_zoos_properties(name, runs, tmp_path):
    folder = runs(name)
    paths = {"logging_file": False, "dataset_dir": str(folder / "data"), "output_dir": str(tmp_path)}
    for bundle, model in [
        (ROOT / "bundles" / name, {"model": str(folder / "out/model.pt")}),
        (folder / "published", {}),
    ]:
        train = [str(bundle / "configs" / file) for file in ("train.json", "small.json")]
        for workflow in (
            ConfigWorkflow(train, workflow_type="train", **paths),
            ConfigWorkflow(configs(bundle)["config_file"], workflow_type="infer", **paths, **model),
        ):
            workflow.initialize()
            assert workflow.check_properties() == []
        batch = workflow.dataset[0]
        with torch.no_grad():
            assert workflow.inferer(batch, workflow.network_def).shape == (1, len(workflow.inferer.labels))


@pytest.mark.parametrize("name", NAMES)
def test_exports_score_real_studies_as_the_model_does(name, runs, tmp_path):
    folder = runs(name)
    bundle, model = folder / "published", monai_itemclip.load(folder / "out/model.pt")
    weights = str(bundle / "models" / "model.pt")
    monai.bundle.verify_net_in_out(**configs(bundle))
    monai.bundle.ckpt_export(filepath=str(tmp_path / "model.ts"), ckpt_file=weights, **configs(bundle))
    monai.bundle.onnx_export(filepath=str(tmp_path / "model.onnx"), ckpt_file=weights, **configs(bundle))
    scripted, session = torch.jit.load(tmp_path / "model.ts"), onnxruntime.InferenceSession(tmp_path / "model.onnx")
    loaded = monai.bundle.load("published", bundle_dir=folder, device="cpu")
    texts = [text for (text,) in json.loads((bundle / "configs" / "export_prompts.json").read_bytes()).values()]

    archive = zipfile.ZipFile(tmp_path / "model.ts")
    written = b"".join([*map(archive.read, archive.namelist()), (tmp_path / "model.onnx").read_bytes()])
    assert not [path for path in (ROOT, sys.prefix, sys.base_prefix, folder) if str(path).encode() in written]

    dropped = False
    for record in read_manifest(folder / "data" / "manifest.jsonl")[:3]:
        study = model.loader.read(record.series[:1] * len(loaded.scans))[: len(loaded.series)]
        for series, own in zip(study, loaded.series, strict=True):
            series.meta["name"] = own if name == "brain_mri" else series.meta["name"]
        batch, image = model.loader.pack(study), StackSeriesd("image")({"image": study})["image"][None]
        dropped |= len(batch.patches) < len(study) * np.prod(batch.grid)
        with torch.no_grad():
            expected = model.network.similarity(model.network.vision(batch), model.network.text(texts))
            (from_onnx,) = session.run(None, {"image": image.numpy()})
            for found in (from_onnx, scripted(image.as_tensor()), loaded(image)):
                np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4)
    assert dropped or name in ("head_ct", "ultrasound")
    declared = metadata(bundle)["network_data_format"]["inputs"]["image"]
    assert [declared["num_channels"], *declared["spatial_shape"]] == list(image.shape[1:])


@pytest.mark.parametrize("name", NAMES)
def test_a_shipped_bundle_passes_with_a_model_of_another_shape(name, runs, tmp_path):
    bundle, weights = tmp_path / name, str(runs(name) / "out/model.pt")
    assert main(["bundle", name, str(bundle)]) == 0
    with pytest.warns(UserWarning, match="are resized"):
        monai.bundle.verify_net_in_out(model=weights, **configs(bundle))
        if name == "ultrasound":
            monai.bundle.ckpt_export(filepath=str(tmp_path / "model.ts"), ckpt_file=weights, **configs(bundle))
            monai.bundle.onnx_export(filepath=str(tmp_path / "model.onnx"), ckpt_file=weights, **configs(bundle))
        (bundle / "models").mkdir()
        shutil.copy(weights, bundle / "models")
        loaded = monai.bundle.load(name, bundle_dir=tmp_path, device="cpu")
    torch.testing.assert_close(loaded.state_dict(), torch.load(weights)["model"], rtol=0, atol=0)


@pytest.mark.parametrize("workflow_type", ["train", "inference"])
def test_load_gives_the_named_weights_or_an_error(workflow_type, runs, tmp_path):
    models = shutil.copytree(runs("ultrasound") / "published", tmp_path / "b") / "models"
    content = torch.load(models / "model.pt")
    content["model"]["bias"] += 1
    torch.save(content, models / "other.pt")
    del content["model"]["vision.norm.weight"]
    torch.save(content, models / "partial.pt")
    torch.save(torch.nn.Linear(2, 2).state_dict(), models / "unrelated.pt")

    def load(file):
        return monai.bundle.load("b", bundle_dir=tmp_path, model_file=f"models/{file}", workflow_type=workflow_type)

    assert load("other.pt").bias.cpu() == content["model"]["bias"]
    for file in ("partial.pt", "unrelated.pt"):
        with pytest.raises(RuntimeError) as raised:
            load(file)
        assert file in str(raised.value.__cause__)


def test_an_export_refuses_weights_of_another_model(runs, tmp_path):
    bundle, other = runs("ultrasound") / "published", runs("head_ct") / "out/model.pt"
    with pytest.raises(ValueError, match="another architecture or preprocessing"):
        monai.bundle.ckpt_export(
            filepath=tmp_path / "model.ts", ckpt_file=other, model=str(bundle / "models/model.pt"), **configs(bundle)
        )


def test_a_published_folder_has_figures_and_nothing_private(runs, tmp_path):
    folder = runs("chest_ct")
    records = read_manifest(folder / "data" / "manifest.jsonl")
    private = [str(folder), records[0].study, records[0].patient, *(text for r in records for text in r.findings)]
    model = monai_itemclip.load(folder / "out/model.pt")
    model.notes["worst"] = private
    model.save(tmp_path / "model.pt")
    metrics = json.loads((folder / "out" / "metrics.json").read_bytes())
    metrics |= {"by_study": dict.fromkeys(private, 0.5), "mll": private[0], "undefined": {"miou": private[1]}}
    (tmp_path / "metrics.json").write_text(json.dumps(metrics))
    bundle = tmp_path / "b"
    assert main(["bundle", "chest_ct", str(bundle), "--model", str(tmp_path / "model.pt")]) == 0

    files = {path.relative_to(bundle) for path in bundle.rglob("*")}
    shipped = {path.relative_to(ROOT / "bundles/chest_ct") for path in (ROOT / "bundles/chest_ct").rglob("*")}
    assert files ^ shipped == set(map(Path, ["README.md", "models", "models/model.pt", "docs/configs_license.txt"]))
    written = b"".join((bundle / file).read_bytes() for file in files if (bundle / file).is_file())
    assert [text for text in private if text.encode() in written] == []
    assert metadata(bundle)["eval_metrics"]["mean_auroc"] == metrics["mean_auroc"]
    assert f"| Mean AUROC | {metrics['mean_auroc']:.3f} |" in (bundle / "docs" / "README.md").read_text()


def test_stale_metrics_are_left_out_and_text_stays_text(runs, tmp_path, capsys):
    out = shutil.copytree(runs("ultrasound") / "out", tmp_path / "out")
    (out / "metrics.json").write_text('{"mean_auroc": 0.99}')
    (tmp_path / "prompts.json").write_text(json.dumps({"$import nothing_at_all": ["%a", "$1/0"], "b @##c": ["@d"]}))
    options = ["--model", str(out / "model.pt"), "--prompts", str(tmp_path / "prompts.json")]
    assert main(["bundle", "ultrasound", str(tmp_path / "b"), *options, "--data-source", "%x <b>"]) == 0
    assert "does not name its model" in capsys.readouterr().err and "eval_metrics" not in metadata(tmp_path / "b")
    assert r"%x \<b\>" in (tmp_path / "b" / "README.md").read_text()
    monai.bundle.verify_net_in_out(**configs(tmp_path / "b"))


def test_a_refusal_leaves_nothing_behind(runs, tmp_path, capsys):
    model = str(runs("ultrasound") / "out/model.pt")
    (tmp_path / "scores.csv").write_text("kept")
    for arguments, message in [
        (["head_ct", str(tmp_path / "b"), "--model", model, *CARD], "is a model of pictures, and head_ct is for CT"),
        (["ultrasound", str(tmp_path)], "is not empty"),
        (["../transforms", str(tmp_path / "b")], "expected a bundle among"),
    ]:
        assert main(["bundle", *arguments]) == 1
        assert message in capsys.readouterr().err
    assert os.listdir(tmp_path) == ["scores.csv"]


def test_a_run_from_inside_uses_its_own_model_and_writes_outside(runs, tmp_path, monkeypatch):
    folder = runs("ultrasound")
    bundle = shutil.copytree(folder / "published", tmp_path / "b")
    before = set(bundle.rglob("*"))
    monkeypatch.chdir(bundle / "configs")
    settings = {"dataset_dir": str(folder / "data"), "split": ["val", "test"], "bootstrap": 0, "workers": 0}
    monai.bundle.run(config_file="evaluate.json", logging_file=False, **settings)
    assert set(bundle.rglob("*")) == before
    assert (tmp_path / "b_output" / "scores.csv").read_text() == (folder / "out" / "scores.csv").read_text()
