"""What users call besides training, each at a small and a large size, in CPU seconds of one thread.

`value` is the worst growth of the time for one item from the small size to the large: 1 is linear.
The model is head_ct's small.json, untrained, so that the network hides little of the rest.
"""

import contextlib
import csv
import functools
import io
import itertools
import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import nibabel
import numpy as np
import torch
from monai.bundle import ConfigParser

from monai_itemclip import cli, data, networks
from monai_itemclip.metrics import Calibration
from monai_itemclip.phantoms import write_phantoms
from tests import tiny
from tests.dicom_files import write_series

PHANTOMS = 20
COMMAND = Path(sys.executable).with_name("monai-itemclip")


def write_shared(folder):
    write_phantoms("head_ct", folder, PHANTOMS, 7)
    parser = ConfigParser()
    parser.read_config(tiny.config_files("head_ct", "train", "small"))
    torch.manual_seed(0)
    network, loader = map(parser.get_parsed_content, ("network_def", "loader"))
    network.text([*prompts(1000), *(text for row in phantom_rows(folder, PHANTOMS) for text in row["findings"])])
    networks.write_model(folder / "model.pt", network, loader, Calibration(map_threshold=0.5).notes())


def prompts(count):
    return {f"finding {number}": [f"finding {number}"] for number in range(count)}


def phantom_rows(folder, count, **fields):
    """Any number of studies, on the files of the few phantoms. `fields` are functions of a number and its row."""
    rows = itertools.cycle(map(json.loads, (folder / "manifest.jsonl").read_text().splitlines()))
    for number, row in zip(range(count), rows, strict=False):
        names = {"study": f"s{number}", "patient": f"p{number // 2}", "split": "test"}
        yield row | names | {name: make(number, row) for name, make in fields.items()}


def data_set(folder, name, rows, labels):
    data.write_manifest(folder / f"{name}.jsonl", rows)
    (folder / f"{name}.json").write_text(json.dumps(prompts(labels)))
    return folder / f"{name}.jsonl", folder / f"{name}.json"


def labelled(folder, labels, split):
    random = np.random.default_rng(0)
    rows = phantom_rows(
        folder,
        200,
        split=lambda *_: split,
        labels=lambda *_: {label: int(random.random() < 0.2) for label in prompts(labels)},
        masks=lambda _, row: dict(zip(prompts(labels), row["masks"].values(), strict=False)),
    )
    return data_set(folder, "labelled", rows, labels)


def command(*arguments):
    def work():
        assert cli.main([*map(str, arguments)]) == 0

    return work


def evaluation(folder, files, **settings):
    paths = {"manifest": files[0], "prompts_file": files[1], "model": folder / "model.pt", "output_dir": folder / "out"}
    return functools.partial(tiny.run_bundle, "head_ct", "evaluate", **paths, **settings, workers=0, device="cpu")


def evaluate(folder, labels):
    """200 studies with a truth for each prompt and a mask for each finding; intervals from 1,000 resamples."""
    return evaluation(folder, labelled(folder, labels, "test"))


def calibrate(folder, labels):
    manifest, listed = labelled(folder, labels, "val")
    (model := folder / "calibrated.pt").write_bytes((folder / "model.pt").read_bytes())
    return command("calibrate", model, manifest, "--prompts", listed, "--cache-dir", folder / "out" / "cache")


def retrieval(folder, studies):
    """Every study meets every distinct finding, so both sizes have the same 1,000."""
    rows = phantom_rows(
        folder,
        studies,
        findings=lambda number, _: [f"finding {(5 * number + place) % 1000}" for place in range(5)],
        labels=lambda *_: {},
        masks=lambda *_: {},
    )
    return evaluation(folder, data_set(folder, "retrieval", rows, 1), retrieval_studies=studies)


def search(folder, studies):
    manifest, _ = data_set(folder, "search", phantom_rows(folder, studies), 1)
    cache = folder / "out" / "cache"
    return command("search", folder / "model.pt", manifest, "--prompt", "finding 1", "--cache-dir", cache)


def head(folder, slices, tilt=0.0):
    """A phantom at a scanner's 512 x 512, with its noise."""
    image = nibabel.as_closest_canonical(nibabel.load(data.read_manifest(folder)[0].series[0].path))
    shape = (512, 512, slices)
    voxels = np.asarray(image.dataobj)[
        np.ix_(*(np.arange(n) * m // n for n, m in zip(shape, image.shape, strict=True)))
    ]
    noise = np.random.default_rng(0).integers(-8, 9, shape, np.int16)
    affine = np.diag([*np.multiply(image.header.get_zooms(), image.shape) / shape, 1])
    affine[1, 2] = tilt * affine[2, 2]
    return tiny.write_nifti(folder / "head.nii", voxels.astype(np.int16) + noise, affine)


def ask(folder, scan, labels, *options):
    _, listed = data_set(folder, "ask", [], labels)
    return command("ask", folder / "model.pt", scan, "--prompts", listed, "--out", folder / "out", *options)


def itemize(folder, reports):
    random = np.random.default_rng(0)
    findings = [text for row in phantom_rows(folder, PHANTOMS) for text in row["findings"]]
    with open(folder / "reports.csv", "w", newline="") as file:
        csv.writer(file).writerow(["study", "report"])
        for number in range(reports):
            first, second = random.choice(findings, 2)
            report = (
                f"HISTORY: Fall {number} hours ago.\nFINDINGS: {first} There is {random.integers(2, 99)} mm of midline "
                f"shift. No hydrocephalus or mass. The orbits and sinuses are clear. {second}\nIMPRESSION: {first}"
            )
            csv.writer(file).writerow([f"s{number}", report])
    return command("itemize", folder / "reports.csv")


def index(folder, studies):
    """DICOM studies of 3 slices, with their reports."""
    itemize(folder, studies)
    for number in range(studies):
        voxels, ids = np.zeros((8, 8, 3), np.int16), {"PatientID": f"p{number}", "StudyInstanceUID": f"1.2.{number}"}
        write_series(folder / f"scans{studies}" / f"s{number}", voxels, np.eye(4), **ids)
    paths = ["--reports", folder / "reports.csv", "--out", folder / f"indexed{studies}"]
    return command("index", folder / f"scans{studies}", *paths, "--workers", 1)


def manifest(folder, rows):
    """Of about 900 bytes a row, with 15 labels."""
    return functools.partial(data.read_manifest, data_set(folder, "long", phantom_rows(folder, rows), 1)[0])


# name: (what gives the work, what is counted, the two sizes)
PATHS = {
    "evaluate": (evaluate, "prompts", (100, 1000)),
    "calibrate": (calibrate, "prompts", (100, 1000)),
    "retrieval": (retrieval, "studies", (200, 2000)),
    "search": (search, "studies", (200, 2000)),
    "heatmaps": (lambda folder, slices: ask(folder, head(folder, slices), 15), "slices", (32, 256)),
    "heatmaps_tilted": (lambda folder, slices: ask(folder, head(folder, slices, 0.3), 15), "slices", (8, 32)),
    "page": (
        lambda folder, labels: ask(folder, head(folder, 32), labels, "--outputs", "pages"),
        "prompts",
        (100, 1000),
    ),
    "itemize": (itemize, "reports", (200, 2000)),
    "index": (index, "studies", (50, 500)),
    "manifest": (manifest, "rows", (25_000, 250_000)),
}


def cpu_seconds(work):
    def used():
        return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))

    with contextlib.redirect_stdout(io.StringIO()):
        start = used()
        work()
        return round(used() - start, 2)


def cold(*arguments):
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    return cpu_seconds(lambda: subprocess.run(arguments, check=True, stdout=subprocess.DEVNULL, env=environment))


def run():
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as name:
        write_shared(folder := Path(name))
        cpu_seconds(search(folder, PHANTOMS))  # fills the cache
        paths = {}
        for path, (make, unit, (few, many)) in PATHS.items():
            small, large = (cpu_seconds(make(folder, size)) for size in (few, many))
            paths[path] = {unit: [few, many], "seconds": [small, large], "growth": round(large / many * few / small, 2)}
            print(path, paths[path], file=sys.stderr)
        scan = head(folder, 32)
        starts = {
            "help": cold(COMMAND, "--help"),
            "ask": cold(COMMAND, "ask", folder / "model.pt", scan, "--prompt", "finding 1", "--out", folder / "out"),
            "import_monai": cold(sys.executable, "-c", "import monai"),
        }
    return {"value": max(path["growth"] for path in paths.values()), **paths, "cold_start_seconds": starts}
