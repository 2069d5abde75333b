"""Peak memory of evaluate.json on 2,000 studies, over that on 200.

The model is tiny, so that it hides nothing. Every study has two masks and five findings that no other has.
"""

import contextlib
import json
import sys
import tempfile
import time
from pathlib import Path

import nibabel
import numpy as np
import psutil
import torch
from monai.bundle import ConfigParser, ConfigWorkflow

from monai_itemclip import data, networks
from monai_itemclip.files import shipped
from monai_itemclip.metrics import Calibration

from .harness import peak_bytes, process

SHAPE, PATCH = [8, 32, 32], [4, 4, 4]
PROMPTS = {f"label {number}": [f"finding {number}"] for number in range(16)}


def write_files(folder):
    voxels = {"scan": np.random.default_rng(0).random((32, 32, 8), np.float32)}
    voxels |= {"low": np.uint8(voxels["scan"] < 0.01), "high": np.uint8(voxels["scan"] > 0.99)}
    for name, values in voxels.items():
        nibabel.save(nibabel.Nifti1Image(values, np.diag([4.0, 4, 8, 1])), folder / f"{name}.nii")
    (folder / "prompts.json").write_text(json.dumps(PROMPTS))
    fragment = ConfigParser(
        json.loads((shipped("transforms") / "brain_mri.json").read_bytes()) | {"image_shape": SHAPE}
    )
    torch.manual_seed(0)
    vision = networks.StudyEncoder(SHAPE, PATCH, width=32, depth=1, heads=2, embedding=64)
    network = networks.ItemCLIP(vision, networks.WordEncoder(64), networks.CrossAttention(64, 2))
    network.text(["finding"])
    loader = data.StudyLoader(fragment.get_parsed_content("preprocessing"), PATCH, None)
    networks.write_model(folder / "model.pt", network, loader, Calibration(map_threshold=0.5).notes())


def evaluate(folder, studies):
    random = np.random.default_rng(0)
    rows = (
        {
            "study": f"s{study}",
            "split": "test",
            "series": [{"path": "scan.nii"}],
            "findings": [f"finding {study} {number}" for number in range(study + 1, study + 6)],
            "labels": {label: int(random.random() < 0.3) for label in PROMPTS},
            "masks": {"label 0": "low.nii", "label 1": "high.nii"},
        }
        for study in range(studies)
    )
    data.write_manifest(folder / "manifest.jsonl", rows)
    before, start = psutil.Process().memory_info().rss, time.process_time()
    config = str(shipped("bundles") / "brain_mri" / "configs" / "evaluate.json")
    settings = {"dataset_dir": str(folder), "output_dir": str(folder), "cache_dir": None, "workers": 0, "device": "cpu"}
    with contextlib.redirect_stdout(sys.stderr):
        workflow = ConfigWorkflow(config, logging_file=False, **settings)
        workflow.initialize()
        workflow.run()
    metrics = json.loads((folder / "metrics.json").read_text())
    assert (metrics["studies"], metrics["masks"]["findings"]) == (studies, 2 * studies)
    seconds = round(time.process_time() - start, 1)
    return {"peak_mb": peak_bytes() >> 20, "extra_mb": (peak_bytes() - before) >> 20, "cpu_seconds": seconds}


def run() -> dict:
    result = {}
    with tempfile.TemporaryDirectory() as folder:
        write_files(Path(folder))
        for studies in (200, 2000):
            with process() as fresh:
                figures = fresh.submit(evaluate, Path(folder), studies).result()
            result |= {f"{name}_{studies}": value for name, value in figures.items()}
    return {"value": round(result["peak_mb_2000"] / result["peak_mb_200"], 3), **result}
