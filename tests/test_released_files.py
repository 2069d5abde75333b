"""What released commits stored still opens. released/write.py wrote each archive."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest
import torch
from monai.bundle import ConfigWorkflow

import monai_itemclip
from monai_itemclip.engines import ItemTrainer
from monai_itemclip.networks import FixedPrompts
from monai_itemclip.networks.weights import read_tensors

ARCHIVES = sorted(Path(__file__).with_name("released").glob("*.zip"))
MODELS = [
    pytest.param(archive, name, case, id=f"{archive.stem}/{name}")
    for archive in ARCHIVES
    for name, case in json.loads(zipfile.Path(archive, "scores.json").read_bytes()).items()
]


@pytest.fixture(autouse=True)
def unpacked(archive, tmp_path, monkeypatch):
    shutil.unpack_archive(archive, tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.mark.filterwarnings("ignore:no word of")
@pytest.mark.parametrize(("archive", "name", "case"), MODELS)
def test_a_model_gives_its_scores_also_when_saved_again(name, case):
    monai_itemclip.load(name).save("again.pt")
    for path in (name, "again.pt"):
        assert monai_itemclip.load(path).score(case["scan"], case["scores"]) == pytest.approx(case["scores"], abs=1e-4)


@pytest.mark.parametrize("archive", ARCHIVES)
def test_an_export_takes_a_file_without_a_later_setting():
    model, content = monai_itemclip.load("bert.pt"), read_tensors("bert.pt")
    fixed = FixedPrompts(model.network, model.loader, {"glioma": ["glioma"]}, ["T1"])
    fixed.load_state_dict({**content, "settings": content["settings"].replace(', "recompute": false', "")})
    with pytest.raises(ValueError, match="another architecture"):
        fixed.load_state_dict({**content, "settings": content["settings"].replace('"air": 0.05', '"air": 0.1')})


@pytest.mark.parametrize("archive", ARCHIVES)
def test_a_checkpoint_resumes_with_its_own_configs(monkeypatch):
    stored, backward, steps = read_tensors("run/checkpoint.pt"), ItemTrainer.backward, []

    def watched(trainer, batch):
        if not steps:
            state = trainer.network.state_dict()
            torch.testing.assert_close({name: state[name] for name in stored["network"]}, stored["network"])
            torch.testing.assert_close(trainer.optimizer.state_dict()["state"], stored["optimizer"]["state"])
        steps.append(trainer.state.iteration)
        return backward(trainer, batch)

    monkeypatch.setattr(ItemTrainer, "backward", watched)
    settings = json.loads(Path("settings.json").read_bytes())
    workflow = ConfigWorkflow(["configs/train.json", "configs/small.json"], logging_file=False, **settings)
    workflow.initialize()
    workflow.run()
    assert steps[0] == stored["step"] + 1 > 1
    assert monai_itemclip.load("run/model.pt").notes["training"]["epoch"] == settings["epochs"]
