"""How well confidence finds swapped reports, beside ranking by low TCSim.

Every figure comes from a run of the bundle with confidence.json. It takes about 10 minutes on one core.
"""

import contextlib
import os
import statistics
import sys
import tempfile
from pathlib import Path

from experiments.runner import ROOT, Table
from monai_itemclip.phantoms import write_phantoms

SEEDS = [0, 1, 2]
NODULES = Path(os.environ.get("ITEMCLIP_SHARED", ROOT.parent / "shared")) / "data" / "lung_nodules"
FIGURES = ("swap_auroc", "low_tcsim_auroc")


def run():
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        phantoms = write_phantoms("head_ct", Path(folder, "phantoms"), 800).parent
        result = {"phantoms": found("swaps_phantoms", phantoms, folder)}
        result["lung_nodules"] = found("swaps_nodules", NODULES, folder) if NODULES.is_dir() else None
    return {"value": result["phantoms"]["swap_auroc"]["mean"], **result}


def found(name, dataset_dir, output_dir):
    row = "30% swapped"
    table = Table(ROOT / "experiments" / "tables" / f"{name}.json", dataset_dir, output_dir, [row])
    table.run(SEEDS)
    values = {figure: [table.result(row, seed)["audit"][figure] for seed in SEEDS] for figure in FIGURES}
    return {
        figure: {"mean": round(statistics.mean(own), 4), "deviation": round(statistics.stdev(own), 4)}
        for figure, own in values.items()
    }
