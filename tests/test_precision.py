"""bfloat16, forced on any CPU, through each shipped config."""

import json

import pytest
import torch
from torch import nn

import monai_itemclip
from monai_itemclip.data import read_manifest
from monai_itemclip.networks.precision import uses_bf16
from monai_itemclip.phantoms import write_phantoms

from . import tiny
from .conftest import ROOT
from .test_backbones import ARGUMENTS
from .test_networks import hub_vit

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

BUNDLES = sorted(path.name for path in (ROOT / "bundles").iterdir())
EXAMPLES = {"glioma_mri": "brain_mri", "lung_nodules": "chest_ct", "breast_ultrasound": "ultrasound"}
EXAMPLES |= {"pictures": "ultrasound"}
NOT_OVERLAYS = {"train", "evaluate", "inference", "metadata", "export_prompts", "pictures_evaluate"}
NOT_OVERLAYS |= {"multi_gpu_train"}  # it only picks the device


def overlays():
    """Each with its bundle. One that several bundles share stands once."""
    paths = [*sorted(ROOT.glob("bundles/*/configs/*.json")), *sorted(ROOT.glob("examples/**/*.json"))]
    distinct = {path.read_bytes(): path for path in reversed(paths) if path.stem not in NOT_OVERLAYS}
    for path in sorted(distinct.values()):
        bundle = path.parts[-3] if path.parent.name == "configs" else EXAMPLES.get(path.stem, "head_ct")
        yield pytest.param(bundle, path, id=f"{bundle}-{path.stem}")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("precision")
    tiny.write_bert(folder / "bert")
    hub_vit("dinov2", folder / "vit")
    for bundle in BUNDLES:
        write_phantoms(bundle, folder / bundle, 6, 0)
    return folder


@pytest.fixture
def dtypes():
    """What the linear maps and the convolutions gave, in training and in scoring."""
    seen = set()

    def note(module, _, output):
        if isinstance(module, nn.Linear | nn.Conv2d | nn.Conv3d):
            seen.add((isinstance(module, nn.Linear), torch.is_grad_enabled(), output.dtype))

    with nn.modules.module.register_module_forward_hook(note):
        yield seen


def train(folder, output, bundle, *overlays, **settings):
    """One step in bfloat16, with the configs' own towers at a tiny size."""
    config = {}
    for path in tiny.config_files(bundle, "train", *overlays):
        with open(path) as file:
            config |= json.load(file)
    depth = 1 if bundle == "ultrasound" else 4
    tower = config["vision"]["_target_"].rpartition(".")[2]
    sizes = {"image_shape": [depth * min(depth, 2), 16, 16], "patch": [depth, 4, 4], "embedding": 16}
    if tower == "study_encoder":
        sizes |= {"width": 24, "depth": 2, "heads": 2}
    if tower != "monai_backbone" and config["vision_weights"]:
        sizes |= {"vision_weights": folder / "vit"} | ({"frozen_layers": [1, 2]} if "frozen_layers" in config else {})
    if "weights" in config["text"]:
        sizes |= {"text_weights": folder / "bert"}
    settings = ({} if "loaded" in config else sizes) | settings
    settings |= {"epochs": 1, "workers": 0, "val_split": None, "train_split": "train", "precision": "bf16"}
    tiny.run_bundle(bundle, "train", *overlays, dataset_dir=folder / bundle, output_dir=output, **settings)
    return output / "model.pt"


def check(folder, bundle, model, dtypes):
    scan = [series.path for series in read_manifest(folder / bundle)[0].series]
    prompts = [texts[0] for texts in json.loads((folder / bundle / "prompts.json").read_bytes()).values()]
    exact, rounded = (monai_itemclip.load(model, precision=each).score(scan, prompts) for each in ("fp32", "bf16"))
    assert rounded != exact and rounded == pytest.approx(exact, abs=0.05)
    assert (True, True, torch.bfloat16) in dtypes
    assert all(linear or dtype == torch.float32 for linear, _, dtype in dtypes)  # oneDNN's convolutions can be wrong


@pytest.mark.parametrize("bundle", BUNDLES)
def test_each_bundle_trains_evaluates_and_explains(bundle, folder, tmp_path, dtypes):
    model = train(folder, tmp_path, bundle)
    check(folder, bundle, model, dtypes)
    settings = {"dataset_dir": folder / bundle, "model": model, "workers": 0, "eval_precision": "bf16"}
    for config in ("evaluate", "inference"):
        dtypes.clear()
        tiny.run_bundle(bundle, config, output_dir=tmp_path / config, split="test", **settings)
        assert (True, False, torch.bfloat16) in dtypes


@pytest.mark.parametrize(("bundle", "path"), list(overlays()))
def test_each_overlay_and_example_trains_and_scores(bundle, path, folder, tmp_path, dtypes):
    config, name = json.loads(path.read_bytes()), str(path.with_suffix(""))
    if "loaded" in config:
        start = train(folder, tmp_path / "start", bundle, "small")
        dtypes.clear()
        model = train(folder, tmp_path / "run", bundle, name, model=start)
    else:
        settings = {"backbone_arguments": ARGUMENTS["ViT"]} if "backbone" in config else {}
        model = train(folder, tmp_path, bundle, name, **settings)
    check(folder, bundle, model, dtypes)


@pytest.mark.parametrize("backbone", ["SwinUNETR", "ResNet"])
def test_the_other_backbones_train_and_score(backbone, folder, tmp_path, dtypes):
    settings = {"backbone": backbone, "backbone_arguments": ARGUMENTS[backbone], "image_shape": [1, 32, 64]}
    check(folder, "ultrasound", train(folder, tmp_path, "ultrasound", "backbone", **settings), dtypes)


@pytest.mark.parametrize("native", [False, True])
def test_auto_is_bfloat16_only_on_a_gpu_that_has_it(native, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation=True: native or including_emulation)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"amx_bf16": True, "avx512_bf16": True})
    assert uses_bf16("cuda:1") == native and not uses_bf16("cpu") and uses_bf16("cpu", "bf16")
