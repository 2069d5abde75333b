import json
import os
import shutil

import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from safetensors import safe_open
from safetensors.torch import load_file

import monai_itemclip
from monai_itemclip.cli import main
from monai_itemclip.storage.authors import read_released
from monai_itemclip.structures import StudyBatch

from . import tiny


@pytest.fixture
def reference(shared):
    return shared / "reference"


def command(reference, checkpoint, recipe, out, *more):
    text = ["--text-encoder", str(reference / "text_encoder")]
    return main(["import-checkpoint", str(checkpoint), "--recipe", recipe, "--out", str(out), *text, *more])


def pattern(shape, number, name):
    d, h, w = np.indices(shape)
    voxels = (7 * d + 3 * h + 5 * w + (d * h + h * w) // 17 + 61 * number) % 256
    return MetaTensor(torch.from_numpy(voxels.astype(np.uint8))[None], meta={"name": name})


def changed(reference, folder, change):
    content = torch.load(reference / "checkpoint_chest_ct.pt", weights_only=True)
    change(content, content["state_dict"])
    torch.save(content, folder / "changed.pt")
    return folder / "changed.pt"


@pytest.mark.parametrize(("file", "recipe"), [("chest_ct", "chest_ct"), ("brain", "brain_mri"), ("brain", "head_ct")])
def test_imported_model_matches_reference(reference, tmp_path, file, recipe):
    assert command(reference, reference / f"checkpoint_{file}.pt", recipe, tmp_path / "m.pt", "--vision-heads=2") == 0
    model = monai_itemclip.load(tmp_path / "m.pt")
    path = reference / f"checkpoint_{file}_expected.safetensors"
    with safe_open(path, "pt") as stored:
        settings = json.loads(stored.metadata()["settings"])
    series = [pattern(settings["shape"], *each) for each in enumerate(settings["series_names"] or ["CT"])]
    # Behind another study, so that the packing is part of what is checked.
    batch = StudyBatch.join([model.loader.pack([pattern(settings["shape"], 9, "other")]), model.loader.pack(series)])
    with torch.no_grad():
        embeddings, items = model.network.vision(batch), model.network.text(settings["prompts"])
        _, (tcsim, attention) = model.network.attend(embeddings, items)
    tokens = embeddings.tokens[batch.lengths[0] :]
    found = {"global": embeddings.studies[1], "tokens": tokens, "items": items, "tcsim": tcsim, "attention": attention}
    torch.testing.assert_close(found, load_file(path), atol=1e-4, rtol=0)
    # Attention weights are near 1 / tokens, where 1e-4 alone would let much through.
    torch.testing.assert_close(attention, load_file(path)["attention"], atol=0, rtol=1e-3)


def test_imported_reference_model_scores_a_scan_with_all_its_patches(reference, tmp_path):
    network, loader = read_released(reference / "checkpoint_brain.pt", "head_ct", 2, reference / "text_encoder")
    voxels = np.full((32, 32, 8), -1000, np.int16)
    voxels[8:24, 8:24] = 30
    batch = loader(tiny.write_nifti(tmp_path / "ct.nii", voxels, np.diag([6, 6, 20, 1])))
    assert [series.name for series in batch.series] == ["AX_BrainWindow", "AX_BloodWindow", "AX_BoneWindow"]
    assert batch.lengths == [3 * 6 * 14 * 14]
    weights = torch.load(reference / "checkpoint_brain.pt", weights_only=True)["state_dict"]
    assert (network.log_scale, network.bias) == (weights["module.logit_scale"], weights["module.logit_bias"])


def test_what_real_files_carry_is_ignored(reference, tmp_path):
    def train(content, state):
        content["optimizer"] = {"state": {0: {"exp_avg": torch.ones(2)}}, "param_groups": [{"lr": np.float64(1e-4)}]}
        content["epoch"] = np.int64(24)
        state["module.text.transformer.embeddings.position_ids"] = torch.arange(256)[None]
        state["module.text.transformer.pooler.dense.weight"] = torch.ones(32, 32)

    path = changed(reference, tmp_path, train)
    old = tmp_path / "numpy1.pt"
    torch.save(torch.load(path, weights_only=False), old, _use_new_zipfile_serialization=False)
    old.write_bytes(old.read_bytes().replace(b"numpy._core.multiarray", b"numpy.core.multiarray"))
    states = [
        read_released(file, "chest_ct", 2, reference / "text_encoder")[0].state_dict()
        for file in (reference / "checkpoint_chest_ct.pt", path, old)
    ]
    torch.testing.assert_close(states[1:], states[:1] * 2, atol=0, rtol=0)


BIAS = "module.visual.trunk.blocks.3.mlp.fc2.bias"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop(BIAS), "has no vision.blocks.3.fc2.bias"),
        (lambda state: state.pop("module.visual.trunk.spatial_posemb"), "vision.position"),
        (lambda state: state.update({"module.visual.trunk.extra": torch.ones(1)}), "vision.extra has no place"),
        (lambda state: state.update({BIAS: torch.ones(3)}), "is [3], not [48]"),
        (lambda state: state[BIAS].fill_(torch.nan), "NaN"),
        (lambda state: state.clear(), "not in the released layout"),
    ],
)
def test_loading_is_strict(reference, tmp_path, capsys, change, message):
    path = changed(reference, tmp_path, lambda _, state: change(state))
    assert command(reference, path, "chest_ct", tmp_path / "m.pt", "--vision-heads=2") == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "m.pt").exists()


def test_wrong_options_are_named(reference, tmp_path, capsys):
    brain, out = shutil.copyfile(reference / "checkpoint_brain.pt", tmp_path / "brain.pt"), tmp_path / "m.pt"
    (tmp_path / "text").mkdir()
    shutil.copy(reference / "text_encoder" / "config.json", tmp_path / "text")
    for arguments, message in [
        (("chest_ct", out, "--vision-heads=2"), "not the chest_ct recipe"),
        (("brain_mri", out), "give --vision-heads"),
        (("brain_mri", brain, "--vision-heads=2"), "the checkpoint itself"),
        (("brain_mri", out, "--vision-heads=2", "--text-encoder", str(tmp_path / "text")), "Give --text-encoder"),
        (("brain_mri", out, "--vision-heads=2", "--text-encoder", str(tmp_path / "none")), "Give --text-encoder"),
    ]:
        assert command(reference, brain, *arguments) == 1
        assert message in capsys.readouterr().err
    assert not out.exists()


def test_no_code_is_run(reference, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path = changed(reference, tmp_path, lambda content, _: content.update(extra=MakesFolder()))
    assert command(reference, path, "chest_ct", tmp_path / "m.pt", "--vision-heads=2") == 1

    # CXR-BERT's repository names classes of its own in this way.
    text = tmp_path / "text"
    text.mkdir()
    shutil.copy(reference / "text_encoder" / "vocab.txt", text)
    (text / "own.py").write_text(f"import os; os.mkdir({str(tmp_path / 'ran')!r})")
    config = json.loads((reference / "text_encoder" / "config.json").read_text())
    own = {"model_type": "cxr-bert", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}
    (text / "config.json").write_text(json.dumps(config | own))
    words = {"tokenizer_class": "Own", "auto_map": {"AutoTokenizer": ["own.Own", None]}}
    (text / "tokenizer_config.json").write_text(json.dumps(words))
    network, _ = read_released(reference / "checkpoint_chest_ct.pt", "chest_ct", 2, text)
    expected = load_file(reference / "checkpoint_chest_ct_expected.safetensors")["items"][2]
    torch.testing.assert_close(network.text(["Acute STROKE"])[0], expected, atol=1e-4, rtol=0)
    assert not (tmp_path / "ran").exists()
