"""Memory late in a run of train.json over that early in it. `value` is the worst of the ratios.

One run has 2,000 steps, with validation and checkpoints. The other has 250,000 rows, which 2 workers read in random
order. The network and the scans are tiny, so that they hide nothing. Linux only: it needs each process's share.
"""

import contextlib
import gc
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import psutil
import torch
from ignite.engine import Events
from monai.bundle import ConfigWorkflow

from monai_itemclip import data
from tests import tiny

from .harness import process

LABELS = [f"label {number}" for number in range(15)]
SCANS, VALIDATION = 8, 8
SMALL = {**tiny.QUICK, "depth": 1, "image_shape": [8, 16, 16], "series_names": None, "device": "cpu"}
RUNS = {
    "steps": {"rows": 400, "early": 200, "late": 2000, "batch_size": 4, "epochs": 20, "workers": 0},
    "rows": {"rows": 250_000, "early": 10, "late": 200, "batch_size": 32, "epochs": 1, "workers": 2},
}


def write_files(folder, rows):
    random = np.random.default_rng(0)
    for number in range(SCANS + 1):
        tiny.write_nifti(folder / f"{number}.nii", random.random((16, 16, 8), np.float32), np.diag([4, 4, 8, 1]))
    (folder / "prompts.json").write_text(json.dumps({label: [f"finding {label}"] for label in LABELS}))
    manifest = (
        {
            "study": f"s{row}",
            "patient": f"p{row}",
            "split": "train" if row < rows else "val",
            "series": [{"path": f"{row % SCANS if row < rows else SCANS}.nii", "name": "T1"}],
            "findings": [f"A finding of {row} by {number} mm in the left frontal lobe." for number in range(4)],
            "labels": {label: (row + number) % 2 for number, label in enumerate(LABELS)},
        }
        for row in range(rows + VALIDATION)
    )
    data.write_manifest(folder / "manifest.jsonl", manifest)


def megabytes(workers):
    """Of the whole job, with each shared page counted once, and the most that one worker has to itself."""
    own, *others = (each.memory_full_info() for each in [psutil.Process(), *psutil.Process().children()])
    assert len(others) == workers
    whole = {"job": sum(each.pss for each in [own, *others]) / 2**20}
    return whole | ({"worker": max(each.uss for each in others) / 2**20} if workers else {})


def train(folder, rows, early, late, **settings):
    torch.set_num_threads(1)
    torch.multiprocessing.set_start_method("fork", force=True)  # as from a shell; this process inherits "spawn"
    write_files(folder, rows)
    settings = {**SMALL, **settings, "dataset_dir": str(folder), "output_dir": str(folder / "out")}
    files, found = tiny.config_files("brain_mri", "train", "small"), []
    workflow = ConfigWorkflow(files, logging_file=False, run=["$@train#trainer"], **settings)
    workflow.initialize()
    (trainer,) = workflow.run()  # built, and not yet started
    at = Events.ITERATION_COMPLETED(once=[early, late])
    # Sooner or later a long run meets a full collection, which writes to pages that the workers share.
    trainer.add_event_handler(Events.ITERATION_COMPLETED(once=late), lambda: gc.collect())
    trainer.add_event_handler(at, lambda: found.append(megabytes(settings["workers"])))
    trainer.add_event_handler(Events.ITERATION_COMPLETED(once=late), trainer.terminate)
    with contextlib.redirect_stdout(sys.stderr):
        trainer.run()
    return {name: [round(each[name], 1) for each in found] for name in found[0]}


def run():
    figures = {}
    for name, settings in RUNS.items():
        with tempfile.TemporaryDirectory() as folder, process() as fresh:
            measured = fresh.submit(train, Path(folder), **settings).result()
        figures |= {f"{name}_{kind}_mb": pair for kind, pair in measured.items()}
    return {"value": round(max(late / early for early, late in figures.values()), 3), **figures}
