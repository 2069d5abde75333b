"""A run that is stopped, in any way, goes on to the same weights.

ITEMCLIP_KILLS=20 sets how many seeded moments are tried; the default keeps the suite quick.
"""

import errno
import json
import multiprocessing
import os
import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import monai_itemclip
from monai_itemclip import data, files
from monai_itemclip.engines import ItemTrainer
from monai_itemclip.handlers import Checkpointer
from monai_itemclip.phantoms import write_phantoms
from monai_itemclip.transforms import RandShiftd

from . import tiny
from .conftest import ROOT

SETTINGS = {**tiny.QUICK, "epochs": 3, "checkpoint_interval": 2, "drop_path": 0.2}
STEPS, SAVES = 9, 6


def train(folder, output, **settings):
    text = {
        "_target_": "monai_itemclip.networks.pretrained_text_encoder",
        "embedding": 16,
        "weights": str(folder / "bert"),
    }
    settings = {"dataset_dir": folder / "data", "cache_dir": folder / "cache", "text": text, **SETTINGS, **settings}
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # the rounding of a sum depends on it
    try:
        tiny.run_bundle("head_ct", "train", "small", output_dir=output, **settings)
    finally:
        torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resuming")
    write_phantoms("head_ct", folder / "data", 20, 0)
    tiny.write_bert(folder / "bert")
    train(folder, folder / "unbroken")
    return folder


def assert_same_end(folder, output):
    for name, key in [("checkpoint.pt", "network"), ("model.pt", "model")]:
        found, expected = (torch.load(place / name)[key] for place in (output, folder / "unbroken"))
        torch.testing.assert_close(found, expected, rtol=0, atol=0)
    torch.testing.assert_close(
        *(torch.load(place / "checkpoint.pt")["learnt_scans"] for place in (output, folder / "unbroken"))
    )


def struck(folder, output, blow, during, count, workers):
    """Train until the `count`th step or save, and there send the signal to the whole process group."""
    os.setpgid(0, 0)
    owner, name = (ItemTrainer, "backward") if during == "step" else (torch, "save")
    original, calls = getattr(owner, name), iter(range(1, 99))

    def wrapped(*args):
        result = original(*args)
        if next(calls) == count:
            if during == "save":
                args[1].truncate(1000)
            subprocess.run(f"kill -{int(blow)} -{os.getpid()}", shell=True, start_new_session=True, check=True)
        return result

    setattr(owner, name, wrapped)
    train(folder, output, workers=workers)


def exit_code(*args):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "transformers.models.bert.modeling_bert"])
    process = context.Process(target=struck, args=args)
    process.start()
    process.join(300)
    return process.exitcode


@pytest.mark.parametrize("moment", range(int(os.environ.get("ITEMCLIP_KILLS", 3))))
def test_a_killed_run_resumes_bit_for_bit(folder, tmp_path, moment):
    during = "save" if moment % 3 == 1 else "step"
    count = random.Random(moment).randint(1, SAVES if during == "save" else STEPS)
    assert exit_code(folder, tmp_path, signal.SIGKILL, during, count, 0) == -signal.SIGKILL
    train(folder, tmp_path)
    assert_same_end(folder, tmp_path)
    assert not list(tmp_path.glob(".*.partial"))


@pytest.mark.parametrize("blow", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_to_the_whole_job_saves_the_step_in_hand(folder, tmp_path, blow):
    assert exit_code(folder, tmp_path, blow, "step", 5, 1) == 1
    assert torch.load(tmp_path / "checkpoint.pt")["step"] == 5
    train(folder, tmp_path)
    assert_same_end(folder, tmp_path)


@pytest.mark.parametrize("method", ["forkserver", "spawn"])
def test_workers_give_the_same_batches_and_obey_the_trainer_under_any_start_method(folder, method, monkeypatch):
    monkeypatch.setattr(data.batches, "START_METHODS", dict.fromkeys(multiprocessing.get_all_start_methods(), method))
    records, shift = data.read_manifest(folder / "data"), [RandShiftd("image", [1, 2, 2])]
    dataset = data.StudyDataset(records, tiny.model("head_ct").loader, None, shift)
    alone, ahead = (iter(data.study_batches(dataset, data.StepSampler(records, 2, 9), workers=n)) for n in (0, 1))
    for _ in range(3):
        assert torch.equal(next(alone).patches, next(ahead).patches)
    (worker,) = ahead._workers
    worker.terminate()  # as Python does at exit, and then waits
    worker.join(60)
    assert worker.exitcode == 0


def test_a_killed_rank_ends_the_job_and_the_same_command_resumes(folder, tmp_path):
    settings = {"dataset_dir": folder / "data", "cache_dir": folder / "cache", **SETTINGS}
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node", "2", "--rdzv_backend", "c10d"]
    command += ["--rdzv_endpoint", "127.0.0.1:0", "--local_addr", "127.0.0.1", "-m", "tests.lost_rank", "run"]
    command += ["--config_file", str(tiny.config_files("head_ct", "train", "small", "multi_gpu_train"))]
    command += [f"--{name}={value}" for name, value in {**settings, "output_dir": tmp_path / "two"}.items()]

    def launch(fatal_step):
        environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo", "FATAL_STEP": fatal_step}
        return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=300)

    lost = launch("5")
    assert lost.returncode and "SIGKILL" in lost.stderr
    own = lost.stderr.partition("ChildFailedError")[0].rpartition("Traceback")[0]  # torchrun's report follows
    assert "error: lost touch with another rank; the same command resumes" in own and "Traceback" not in own
    assert torch.load(tmp_path / "two" / "checkpoint.pt")["step"] == 4

    resumed = launch("")
    assert resumed.returncode == 0, resumed.stderr
    assert f"Resuming at step 4 of {STEPS}" in resumed.stdout
    tiny.run_bundle("head_ct", "train", "small", **settings, output_dir=tmp_path / "one")
    one, two = (torch.load(tmp_path / name / "checkpoint.pt") for name in ("one", "two"))
    assert two["step"] == STEPS
    torch.testing.assert_close(two["network"], one["network"], rtol=0, atol=2e-3)


def test_a_full_disk_leaves_the_last_checkpoint(folder, tmp_path, monkeypatch):
    def fsync(_):
        if (tmp_path / "checkpoint.pt").exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(files.os, "fsync", fsync)
        assert "No space left on device. Any earlier file there is intact" in refusal(folder, tmp_path)
    assert torch.load(tmp_path / "checkpoint.pt")["step"] == 2
    train(folder, tmp_path / "elsewhere", resume=tmp_path / "checkpoint.pt")
    assert_same_end(folder, tmp_path / "elsewhere")


def refusal(*args, **settings):
    with pytest.raises(RuntimeError) as caught:
        train(*args, **settings)
    assert isinstance(caught.value.__cause__, ValueError | OSError)
    return str(caught.value.__cause__).replace("[Errno 28] ", "")


def test_only_the_same_run_may_use_a_folder(folder, tmp_path):
    output = shutil.copytree(folder / "unbroken", tmp_path / "run")
    other = shutil.copytree(folder / "data", tmp_path / "data")
    (other / "manifest.jsonl").write_text((other / "manifest.jsonl").read_text().replace("left", "right", 1))
    assert "a different learning_rate" in refusal(folder, output, learning_rate=0.1)
    assert "a different manifest" in refusal(folder, output, dataset_dir=other)
    assert "no checkpoint at" in refusal(folder, output, resume=tmp_path / "absent.pt")
    assert "not a training checkpoint" in refusal(folder, output, resume=output / "model.pt")
    rival = Checkpointer(output, json.loads((output / "run.json").read_bytes()), {})
    with rival._lock:
        assert "another run is using" in refusal(folder, output)
    train(folder, output, token_budget=99)  # it has finished, so nothing changes
    assert_same_end(folder, output)
    (output / "run.json").unlink()
    assert "unknown origin" in refusal(folder, output)


def test_a_run_of_the_first_release_resumes_with_todays_bundle(shared, tmp_path, capsys):
    released = shutil.copytree(shared / "released/2ee7c1f/head_ct", tmp_path / "r", copy_function=shutil.copyfile)
    settings = {"dataset_dir": released / "data", "output_dir": released / "unfinished", "epochs": 60}
    settings["output_dir"].chmod(0o755)
    with pytest.raises(RuntimeError) as caught:
        tiny.run_bundle("head_ct", "train", "small", "confidence", **settings, seed=1)
    assert "a different seed." in str(caught.value.__cause__)
    tiny.run_bundle("head_ct", "train", "small", "confidence", **settings)
    assert "Resuming at step" in capsys.readouterr().out and (released / "unfinished/model.pt").exists()


def test_a_worse_model_never_replaces_a_better_one(folder, tmp_path):
    output = shutil.copytree(folder / "unbroken", tmp_path / "run")
    (output / "checkpoint.pt").unlink()
    best = monai_itemclip.load(output / "model.pt")
    best.network.bias.data += 1
    best.notes["training"] = {"epoch": 1, "validation": 1.01}
    best.save(output / "model.pt")
    train(folder, output)
    torch.testing.assert_close(monai_itemclip.load(output / "model.pt").state_dict(), best.state_dict())


def test_unreadable_studies_are_skipped_up_to_a_limit(folder, tmp_path):
    dataset = shutil.copytree(folder / "data", tmp_path / "data")
    records = data.select(data.read_manifest(dataset), "train")[:3]
    contents = {record.series[0].path: Path(record.series[0].path).read_bytes() for record in records}
    for path, content in contents.items():
        Path(path).write_bytes(content[:999])
    with pytest.warns(UserWarning, match="skipping .*manifest.jsonl line"):
        message = refusal(folder, tmp_path / "run", dataset_dir=dataset)
    assert "3 studies cannot be read" in message and all(path in message for path in contents)
    assert torch.load(tmp_path / "run" / "checkpoint.pt")["step"] < STEPS

    for path in list(contents)[1:]:
        Path(path).write_bytes(contents[path])
    with pytest.warns(UserWarning, match="1 unreadable studies were skipped"):
        train(folder, tmp_path / "run", dataset_dir=dataset)
    assert records[0].study in (tmp_path / "run" / "skipped.txt").read_text()
