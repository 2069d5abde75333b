"""The share of an epoch that the trainer waits for data, with one worker and one thread. `value` is the worst.

The first epoch reads the scans, and the second the cache. The run's first batch, which nothing can overlap, is left
out. The networks are far smaller than the recipe's, which makes it harder for the worker to keep up.
"""

import os
import tempfile
import time
from collections import Counter
from pathlib import Path

import nibabel
import torch
from ignite.engine import Events
from monai.bundle import ConfigWorkflow

from monai_itemclip.data import write_manifest
from monai_itemclip.phantoms import write_phantoms
from tests import tiny

from .harness import process
from .loading import AFFINE, chest

CHESTS = 12
FULL_SIZE = {"image_shape": [112, 336, 336], "patch": [8, 24, 24], "spacing": [3.0, 1.0, 1.0], "smooth": False}


def run():
    with tempfile.TemporaryDirectory() as folder, process() as fresh:
        small, large = write_phantoms("head_ct", Path(folder, "small"), 600).parent, Path(folder)
        nibabel.save(nibabel.Nifti1Image(chest(), AFFINE), large / "chest.nii.gz")
        for number in range(CHESTS):
            (large / f"{number}.nii.gz").hardlink_to(large / "chest.nii.gz")
        rows = (
            {"study": number, "split": "train", "series": [{"path": f"{number}.nii.gz"}], "findings": [f"{number} mm"]}
            for number in range(CHESTS)
        )
        write_manifest(large / "manifest.jsonl", rows)
        network = {"width": 384, "depth": 2, "heads": 6, "histogram_bins": 0, "muon_rate": 0.0, "batch_size": 2}
        shares = {
            "phantoms": fresh.submit(waits, "head_ct", small, atlas=False).result(),  # an atlas would fill the cache
            "chest_ct": fresh.submit(waits, "chest_ct", large, **FULL_SIZE, **network).result(),
        }
    return {"value": max(share for own in shares.values() for share in own.values()), **shares}


def waits(bundle, folder, **settings):
    torch.set_num_threads(1)
    os.dup2(2, 1)  # MONAI logs to stdout, whose last line is to be the result
    settings |= {"dataset_dir": str(folder), "output_dir": str(folder / "output"), "val_split": None}
    settings["run"] = ["$@train#trainer"]  # built, so that it can be given the handlers below
    workflow = ConfigWorkflow(
        tiny.config_files(bundle, "train", "small"), logging_file=False, epochs=2, workers=1, **settings
    )
    workflow.initialize()
    (trainer,), seconds, last = workflow.run(), Counter(), time.perf_counter()

    def lap(kind):
        nonlocal last
        now, step = time.perf_counter(), trainer.state.iteration
        seconds[kind, trainer.state.epoch] += (now - last) * (step > 0)
        last = now

    trainer.add_event_handler(Events.GET_BATCH_STARTED, lap, "work")
    trainer.add_event_handler(Events.GET_BATCH_COMPLETED, lap, "wait")
    trainer.run()
    return {
        name: round(seconds["wait", epoch] / (seconds["wait", epoch] + seconds["work", epoch]), 4)
        for epoch, name in enumerate(["first", "cached"], 1)
    }
