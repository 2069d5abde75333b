"""What the commands that run a model share: their start, their device, and how they write."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from monai_itemclip import networks
from monai_itemclip.cli import main
from monai_itemclip.files import replacing
from monai_itemclip.model import Model

from . import tiny


@pytest.fixture
def scan(tmp_path):
    (tmp_path / "scans").mkdir()
    voxels = np.random.default_rng(0).random((16, 16, 8), np.float32)
    return tiny.write_nifti(tmp_path / "scans" / "a.nii", voxels, np.diag([4, 4, 8, 1]))


def printed(program, *arguments):
    done = subprocess.run([sys.executable, "-c", program, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_help_imports_nothing_heavy():
    program = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules)); import monai_itemclip.cli as c; c.main()"
    )
    *usage, modules = printed(program, "--help")
    assert "usage" in usage[0] and not {"monai", "scipy", "torch"} & set(modules.split())


def test_a_cold_start_skips_optional_packages_and_still_opens_a_bert_model(tmp_path, scan):
    text = networks.pretrained_text_encoder(tiny.write_bert(tmp_path / "bert"), embedding=16)
    model = Model(tiny.network(text=text), tiny.model().loader)
    model.save(tmp_path / "model.pt")
    program = (
        "import sys; from monai_itemclip.cli import _startup, main; _startup.import_monai(); "
        "print(*sys.modules); sys.exit(main())"
    )
    modules, match = printed(program, "search", tmp_path / "model.pt", scan.parent, "--prompt", "left glioma")
    assert "monai" in modules.split() and not {"transformers", "sklearn", "scipy.signal"} & set(modules.split())
    assert json.loads(match)["score"] == pytest.approx(model.score(scan, "left glioma")["left glioma"], abs=1e-5)


@pytest.mark.parametrize("command", ["ask", "search"])
def test_a_wrong_device_is_a_short_error(tmp_path, scan, capsys, command):
    tiny.model().save(tmp_path / "model.pt")
    assert main([command, str(tmp_path / "model.pt"), str(scan.parent), "--prompt=glioma", "--device=gpu"]) == 1
    assert "cannot use the device 'gpu'" in capsys.readouterr().err


def test_a_damaged_text_tower_gives_no_score_and_no_ranking(tmp_path, scan, capsys):
    model = tiny.model()
    model.network.text.projection.weight.data[0] = torch.nan
    model.save(tmp_path / "model.pt")
    for ask in (model.score, model.explain):
        with pytest.raises(ValueError, match="weights are damaged"):
            ask(scan, "glioma")
    assert main(["search", str(tmp_path / "model.pt"), str(scan.parent), "--prompt=glioma"]) == 1
    assert "weights are damaged" in capsys.readouterr().err


@pytest.mark.skipif(os.name != "posix", reason="permission bits")
def test_a_private_file_stays_private_when_it_is_replaced(tmp_path):
    (path := tmp_path / "scores.csv").touch(0o600)
    with replacing(path) as file:
        file.write("new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)
