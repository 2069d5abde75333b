"""A setting that the user overrides takes effect, or is refused."""

import json
import sys
import traceback
from pathlib import Path

import fire
import monai.bundle
import pytest
import torch
from monai.bundle import ConfigParser

import monai_itemclip
from monai_itemclip import devices
from monai_itemclip.cli import main
from monai_itemclip.engines.overrides import correct_overrides
from monai_itemclip.phantoms import write_phantoms

from . import tiny
from .conftest import ROOT

pytestmark = pytest.mark.filterwarnings("ignore:parsing config_file", "ignore:no word of")
ROOTS = ["initialize", "run"]
OVERLAYS = [
    *(
        (bundle, ["train", *more])
        for bundle in ("brain_mri", "chest_ct", "head_ct", "ultrasound")
        for more in ([], ["small"])
    ),
    *(("head_ct", ["train", name]) for name in ("fine_tune", "backbone", "confidence", "published")),
    *(("ultrasound", ["train", name]) for name in ("ultrasound_clip", "linear_probe")),
    *(("head_ct", ["train", "small", f"../../../examples/rivals/{name}"]) for name in ("clip", "cs_clip", "flair")),
    *((bundle, [name]) for bundle in ("head_ct", "ultrasound") for name in ("evaluate", "inference")),
    ("brain_mri", ["train", "../../../examples/glioma_mri"]),
    ("chest_ct", ["train", "../../../examples/lung_nodules"]),
    ("ultrasound", ["train", "../../../examples/breast_ultrasound"]),
    ("ultrasound", ["train", "../../../examples/pictures"]),
]


def corrected(bundle, names, **given):
    parser = ConfigParser()
    parser.read_config(tiny.config_files(bundle, *names))
    parser.update(given)
    correct_overrides(parser, given, ROOT / "bundles" / bundle / "configs", ROOTS)
    return parser


def needs(parser, name):
    """By MONAI's own reading of the references: whether running the config asks for this entry."""
    resolver, met, waiting = parser.ref_resolver, set(), list(ROOTS)
    while waiting:
        met.add(entry := waiting.pop())
        waiting += resolver.find_refs_in_config(parser[entry], entry).keys() - met
    return any(entry.partition("::")[0] == name for entry in met)


@pytest.mark.parametrize(("bundle", "names"), OVERLAYS)
def test_every_setting_reaches_a_part_that_runs_or_is_refused(bundle, names, monkeypatch):
    whole = corrected(bundle, names)
    monkeypatch.setattr(ConfigParser, "parse", lambda parser: None)
    settings = ConfigParser.load_config_files(tiny.config_files(bundle, "train")) | whole.get()
    places = {"_meta_", "bundle_root", "dataset_dir", "output_dir", "cache_dir", "imports", *ROOTS, "train", "validate"}
    for name in settings.keys() - places:
        try:
            corrected(bundle, names, **{name: settings[name]})
        except ValueError as error:
            assert str(error).startswith(f"{name} has no effect") and (
                " while " in str(error) or not needs(whole, name)
            )
        else:
            assert needs(whole, name) or needs(whole, f"eval_{name}"), name


@pytest.mark.parametrize(
    ("names", "name", "value"),
    [
        (["train", "small"], "text_weights", "google-bert/bert-base-uncased"),
        (["train", "fine_tune"], "frozen_text", True),
        (["train", "fine_tune"], "width", 768),
        (["train", "fine_tune"], "depth", 3),
        (["train", "fine_tune"], "image_shape", [8, 16, 16]),
        (["train", "fine_tune"], "vision#width", 32),
        (["train"], "confidence_tolerance", 0.1),
        (["evaluate"], "epochs", 3),
    ],
)
def test_an_override_that_would_change_nothing_is_refused(names, name, value):
    with pytest.raises(ValueError, match=f"{name} has no effect"):
        corrected("head_ct", names, **{name: value})


def test_so_is_one_in_the_users_own_overlay(tmp_path):
    (tmp_path / "mine.json").write_text(json.dumps({"width": 128, "epochs": 3}))
    with pytest.raises(ValueError, match=r"^width has no effect[^\n]*$"):
        corrected("head_ct", ["train", "fine_tune", tmp_path / "mine"])
    assert corrected("head_ct", ["evaluate", tmp_path / "mine"])["split"] == "test"


@pytest.fixture(scope="module")
def phantoms(tmp_path_factory):
    folder = write_phantoms("head_ct", tmp_path_factory.mktemp("phantoms"), 10, 0).parent
    tiny.model("head_ct").save(folder / "model.pt")
    return folder


def command(monkeypatch, phantoms, name, *words):
    """Through fire, as from a shell."""
    files = str(tiny.config_files("head_ct", *name.split()))
    fixed = ["--config_file", files, "--dataset_dir", str(phantoms), "--logging_file", "False", "--workers", "0"]
    monkeypatch.setattr(sys, "argv", ["monai.bundle", *fixed, *map(str, words)])
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    fire.Fire(monai.bundle.run)


@pytest.mark.parametrize(
    "name", ["1.10", "2027_01_04", "run#2", "a/run#2", "1e3", "a,b", "none", "True", "[x]", "0x10"]
)
def test_a_folder_keeps_its_name(name, phantoms, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("v#1.10").symlink_to(phantoms / "model.pt")
    words = ["--model=v#1.10", "--outputs", "scores", "--split", "test", "--output_dir", name]
    command(monkeypatch, phantoms, "inference", *words)
    assert list(Path().rglob("scores.csv")) == [Path(name, "explanations", "scores.csv")]


def test_evaluation_takes_precision_and_batch_size(phantoms, tmp_path, monkeypatch, capsys):
    met, forward = [], monai_itemclip.networks.StudyEncoder.forward

    def noted(tower, batch):
        met.append((len(batch), torch.is_autocast_enabled("cpu")))
        return forward(tower, batch)

    monkeypatch.setattr(monai_itemclip.networks.StudyEncoder, "forward", noted)
    words = ["--model", phantoms / "model.pt", "--output_dir", tmp_path, "--split", "all", "--bootstrap", 0]
    command(monkeypatch, phantoms, "evaluate", *words, "--precision", "bf16", "--batch_size", 5, "--device", "cpu")
    assert met == [(5, True)] * 2
    assert f"Device:  cpu ({torch.get_num_threads()} threads), precision bf16" in capsys.readouterr().err


def test_none_is_not_dropped(phantoms, tmp_path, monkeypatch):
    words = ["--output_dir", tmp_path, "--epochs", 1, "--atlas", "false", "--val_split", "None", "--cache_dir", "None"]
    command(monkeypatch, phantoms, "train small", *words)
    config = json.loads((tmp_path / "run.json").read_bytes())["config"]
    assert (config["val_split"], config["cache_dir"], config["atlas"]) == (None, None, False)


def test_a_gpu_that_torch_cannot_use_is_an_error(phantoms, tmp_path, monkeypatch, capsys):
    (tool := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: NVIDIA A10 (UUID: GPU-0)'\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(RuntimeError) as caught:
        command(monkeypatch, phantoms, "train small", "--output_dir", tmp_path / "out")
    assert "NVIDIA GPU" in "".join(traceback.format_exception(caught.value)) and not (tmp_path / "out").exists()
    search = ["search", str(phantoms / "model.pt"), str(phantoms), "--prompt", "glioma"]
    assert main(search) == 1 and "--device cpu" in capsys.readouterr().err
    assert main([*search, "--device", "cpu"]) == 0 and "Device:  cpu" in capsys.readouterr().err
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert devices.default_device() == torch.device("cpu")
