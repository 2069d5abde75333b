"""Real processes on loopback."""

import json
import os
import subprocess
import sys

import pytest
import torch

from monai_itemclip import load
from monai_itemclip.phantoms import write_phantoms

from . import tiny
from .conftest import ROOT
from .ranks import CONFIDENT, METHODS, gradients


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    tiny.write_bert(folder / "bert", dropout=0)
    write_phantoms("head_ct", folder / "data", 20, 0)
    for count in (2, 3):
        command = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node", str(count)]
        command += ["--rdzv_backend", "c10d", "--rdzv_endpoint", "127.0.0.1:0", "--local_addr", "127.0.0.1"]
        environment = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
        subprocess.run([*command, "-m", "tests.ranks", folder], cwd=ROOT, env=environment, check=True, timeout=500)
    return folder


@pytest.mark.parametrize("method", METHODS)
def test_one_batch_micro_batches_and_ranks_give_the_same_gradient(method, folder):
    whole = gradients(method, folder / "bert", 10**6)
    others = [torch.load(folder / f"gradients_{count}.pt")[method] for count in (2, 3)]
    for found in [gradients(method, folder / "bert", 1), *others]:
        torch.testing.assert_close(found, whole, rtol=0, atol=1e-9)


def test_training_on_three_ranks_follows_training_on_one(folder):
    tiny.run_bundle("head_ct", "train", "small", dataset_dir=folder / "data", output_dir=folder / "one", **tiny.QUICK)
    one, three = (torch.load(folder / name / "checkpoint.pt")["network"] for name in ("one", "three"))
    assert torch.equal(one["text.trained"], three["text.trained"])
    torch.testing.assert_close(three, one, rtol=0, atol=2e-3)
    assert load(folder / "three" / "model.pt").notes["calibration"]


def test_confidence_on_three_ranks_draws_and_scores_as_on_one(folder):
    paths = {"dataset_dir": folder / "data", "output_dir": folder / "one_confident"}
    tiny.run_bundle("head_ct", "train", "small", "confidence", **paths, **CONFIDENT)
    one, three = (torch.load(folder / f"{n}_confident/checkpoint.pt")["confidence"]["sums"] for n in ("one", "three"))
    assert one[:, 1].all() and torch.equal(one[:, 1], three[:, 1])
    torch.testing.assert_close(three, one, rtol=0.05, atol=1e-4)


def test_metrics_on_three_ranks_equal_those_on_one(folder):
    paths = {"dataset_dir": folder / "data", "output_dir": folder / "scored", "model": folder / "three" / "model.pt"}
    tiny.run_bundle("head_ct", "evaluate", **paths, split="train", bootstrap=20)
    one, three = ((folder / name / "metrics.json").read_bytes() for name in ("scored", "three"))
    assert json.loads(three)["studies"] % 3
    assert json.loads(three) == json.loads(one, parse_float=lambda text: pytest.approx(float(text), abs=1e-5))
