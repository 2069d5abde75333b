"""What engines/monai_internals.py assumes of MONAI. A failure here means that a new MONAI needs work there."""

import json
import re

import monai.bundle
import pytest
import torch

from monai_itemclip.engines import monai_internals

from .conftest import ROOT

pytestmark = pytest.mark.filterwarnings("ignore")
SEEN = {}
NETWORK = {"_target_": f"{__name__}.noted_network"}
SHAPE = {"num_channels": 1, "spatial_shape": [2], "dtype": "float32"}


def noted_network():
    names = ("config_folder", "given_overrides", "given_weights", "loading_overrides")
    SEEN.update({name: getattr(monai_internals, name)() for name in names})
    return torch.nn.Conv1d(1, 1, 1)


@pytest.fixture
def bundle(tmp_path):
    SEEN.clear()
    for name in ("configs", "models"):
        (tmp_path / "b" / name).mkdir(parents=True)
    config = {"network_def": NETWORK, "run": ["@network_def"], "a": 1, "b": 1}
    metadata = {"network_data_format": {"inputs": {"image": SHAPE}, "outputs": {"pred": SHAPE}}}
    for name, content in [("train", config), ("metadata", metadata)]:
        (tmp_path / f"b/configs/{name}.json").write_text(json.dumps(content))
    torch.save(torch.nn.Conv1d(1, 1, 1).state_dict(), tmp_path / "b/models/model.pt")
    return tmp_path / "b"


def test_a_run_shows_its_folder_and_overrides(bundle):
    monai.bundle.run(config_file=str(bundle / "configs/train.json"), logging_file=False, a=2, b=None)
    assert {
        "config_folder": bundle / "configs",
        "given_overrides": {"a": 2, "b": None},
        "given_weights": None,
        "loading_overrides": None,
    } == SEEN, "MONAI's run has changed"


def test_load_shows_its_weights(bundle):
    monai.bundle.load("b", bundle_dir=bundle.parent, device="cpu")
    assert (SEEN["given_weights"], SEEN["loading_overrides"]) == (str(bundle / "models/model.pt"), {})


@pytest.mark.parametrize("tool", ["ckpt_export", "onnx_export", "verify_net_in_out"])
def test_each_tool_shows_its_folder_and_weights(bundle, tool):
    files = {"config_file": str(bundle / "configs/train.json"), "meta_file": str(bundle / "configs/metadata.json")}
    if tool.endswith("export"):
        files |= {"ckpt_file": str(bundle / "models/model.pt"), "filepath": str(bundle / "export.file")}
    getattr(monai.bundle, tool)("network_def", **files)
    assert (SEEN["config_folder"], SEEN["given_weights"]) == (bundle / "configs", files.get("ckpt_file"))


def test_no_other_module_reads_frames_or_monais_private_names():
    private = re.compile(r"f_locals|currentframe|_getframe|_register_handlers|monai[\w.]*(\.| import )_[a-z]")
    files = [path for path in (ROOT / "monai_itemclip").rglob("*.py") if path.name != "monai_internals.py"]
    assert [path for path in files if private.search(path.read_text().replace("monai_itemclip", ""))] == []
