"""A user's tower, transform and loss term, from a config to a model in another process."""

import importlib
import json
import subprocess
import sys
import traceback

import pytest
import torch
from monai.bundle import ConfigWorkflow

import monai_itemclip
from monai_itemclip.data import StudyLoader, read_manifest
from monai_itemclip.data.cache import StudyCache
from monai_itemclip.phantoms import write_phantoms
from monai_itemclip.publishing.folder import write_bundle
from monai_itemclip.storage.model_file import check_storable

from . import own_parts, tiny
from .conftest import ROOT

TERMS = {"ila": {"_target_": "monai_itemclip.losses.LocalAlignmentLoss"}, "own": {"_target_": "tests.own_parts.Spread"}}
OVERLAY = {
    "+imports": ["$import tests.own_parts"],
    "vision": {
        "_target_": "tests.own_parts.PatchTower",
        "embedding": "@embedding",
        "activation": {"_target_": "torch.nn.PReLU", "init": 0.5},
    },
    "text": {"_target_": "tests.own_parts.LetterTower", "embedding": "@embedding"},
    "+preprocessing#transforms": [{"_target_": "tests.own_parts.Dimmed", "divisor": 2}],
    "loss": {"_target_": "monai_itemclip.losses.WeightedLoss", "terms": TERMS},
}
FRESH = """
import json, os, sys
import monai_itemclip
model, scan, plugins = sys.argv[1:]
try:
    monai_itemclip.load(model)
except ValueError as error:
    print(error)
assert "tests.own_parts" not in sys.modules
sys.path.append(plugins)  # as if a package with an entry point had been installed
print(json.dumps(monai_itemclip.load(model).score(scan, "infarct")))
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_phantoms("head_ct", tmp_path_factory.mktemp("data"), 8, 0).parent


def train(data, folder, **changes):
    (folder / "own.json").write_text(json.dumps(OVERLAY | changes))
    files = [*tiny.config_files("head_ct", "train", "small"), str(folder / "own.json")]
    settings = {"dataset_dir": str(data), "output_dir": str(folder / "run"), "val_split": None}
    workflow = ConfigWorkflow(files, logging_file=False, epochs=1, batch_size=2, embedding=16, **settings)
    workflow.initialize()
    workflow.run()
    return workflow.parser.get_parsed_content("train#trainer")


def test_they_train_save_and_load(data, tmp_path):
    trainer, path = train(data, tmp_path), tmp_path / "run" / "model.pt"
    model, scan = monai_itemclip.load(path), read_manifest(data)[0].series[0].path
    assert trainer.state.output["own"] > 0 and model.network.vision.activation.weight != 0.5
    torch.testing.assert_close(model.network.state_dict(), trainer.network.state_dict(), rtol=0, atol=0)
    assert model.loader(scan).patches.max() == 127

    (plugin := tmp_path / "plugins" / "lab-1.dist-info").mkdir(parents=True)
    (plugin / "METADATA").write_text("Name: lab\nVersion: 1\n")
    (plugin / "entry_points.txt").write_text("[monai_itemclip]\nparts = tests.own_parts\n")
    command = [sys.executable, "-c", FRESH, path, scan, plugin.parent]
    refusal, scores = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    assert str(path) in refusal and "the class 'PReLU' is not registered" in refusal
    assert json.loads(scores) == pytest.approx(model.score(scan, "infarct"), abs=1e-5)


@pytest.mark.parametrize(
    ("name", "message"), [("Unregistered", r"register\(Unregistered\)"), ("Growing", "a saved model would not load")]
)
def test_what_would_not_come_back_is_refused(name, message):
    loader = StudyLoader([own_parts.Dimmed(2)], tiny.PATCH, None)
    check_storable(tiny.network(text=own_parts.LetterTower(16)), loader)
    with pytest.raises(ValueError, match=message):
        check_storable(tiny.network(text=getattr(own_parts, name)(16)), loader)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"text": {"_target_": "tests.own_parts.Unregistered", "embedding": 16}}, "register(Unregistered)"),
        ({"loss": {"_target_": "torch.nn.PReLU"}}, "the loss has parameters"),
    ],
)
def test_a_run_that_would_lose_a_part_does_not_start(changes, message, data, tmp_path):
    with pytest.raises(RuntimeError) as refusal:
        train(data, tmp_path, **changes)
    assert message in "".join(traceback.format_exception(refusal.value))
    assert not (tmp_path / "run" / "run.json").exists()


def test_a_bundle_says_that_it_needs_the_classes(tmp_path):
    model = tiny.model("brain_mri")
    monai_itemclip.Model(tiny.network(text=own_parts.LetterTower(16)), model.loader).save(tmp_path / "model.pt")
    with pytest.warns(UserWarning, match="registered classes"):
        write_bundle("brain_mri", tmp_path / "bundle", tmp_path / "model.pt")


def test_an_edit_to_a_transform_gets_a_new_cache_and_a_move_needs_nothing(tmp_path, monkeypatch):
    def folder(model):
        return StudyCache(model.loader, tmp_path).folder

    source = "import monai_itemclip\n@monai_itemclip.register\nclass Edited:\n    level = {}\n"
    for module, level in (("before_edit", 1), ("after_edit", 2)):
        (tmp_path / f"{module}.py").write_text(source.format(level))
    monkeypatch.syspath_prepend(tmp_path)
    loader = StudyLoader([importlib.import_module("before_edit").Edited()], tiny.PATCH, None)
    (saved := monai_itemclip.Model(tiny.network(), loader)).save(path := tmp_path / "model.pt")
    assert folder(monai_itemclip.load(path)) == folder(saved)

    del monai_itemclip.registry._CLASSES["registered:Edited"]
    monkeypatch.setenv("ITEMCLIP_IMPORTS", "after_edit")
    loaded = monai_itemclip.load(path)
    assert loaded.loader.preprocessing[0].level == 2 and folder(loaded) != folder(saved)
