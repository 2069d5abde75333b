"""Runs what README.md and docs/ show: each page from top to bottom, in a folder of its own.

Shell and Python blocks are run, on a few phantoms and with `small.json`. A block with a title is written to that file.
A `text` block is output of the block before it, apart from its numbers. Any other must be listed in NOT_RUN.
"""

import ast
import contextlib
import csv
import dataclasses
import doctest
import itertools
import json
import re
import runpy
import shutil
import sys
from pathlib import Path
from unittest import mock

import nibabel
import numpy as np
import pytest
import torch
from monai.networks.nets import SwinUNETR
from torch.distributed.run import get_args_parser as torchrun_parser

import monai_itemclip
from monai_itemclip.cli import main
from monai_itemclip.data import read_manifest, read_prompts, write_manifest
from monai_itemclip.phantoms import write_phantoms
from monai_itemclip.records import Record, SeriesSource

from . import messy_export, tiny
from .conftest import ROOT
from .dicom_files import write_series
from .manual_pages import PAGES, anchors, blocks, commands, prose

# A block that holds one of these texts is not run. The files and options that its commands name must still exist.
NOT_RUN = {
    "make demo": "installs the package and trains for minutes; .ci/wheel runs the demo in miniature",
    "torchrun": "needs GPUs or a cluster; test_ranks.py runs the overlay",
    "import-checkpoint": "needs the authors' checkpoint and the hub; test_released.py runs the command",
    "python -m experiments": "trains for minutes to hours",
}
MAX_WORDS = 11_000
STUDIES = 12
QUICK = {"epochs": 1, "batch_size": 4, "width": 24, "embedding": 16, "workers": 0}
FOLDERS = ("benchmarks", "bundles", "examples", "experiments", "tasks", "tests", "transforms")
SHIPPED_PATH = re.compile(rf"(?<![\w/.$-])(?:{'|'.join(FOLDERS)}|monai_itemclip)/[\w/.*-]*[\w*]")
CONFIGS = sorted(ROOT.glob("bundles/*/configs/*.json"))

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    """What the pages' placeholders stand for, under those very names."""
    stock = tmp_path_factory.mktemp("stock")
    records = read_manifest(write_phantoms("head_ct", stock / "D", STUDIES))
    write_phantoms("ultrasound", stock / "L", STUDIES)
    tiny.run_bundle("head_ct", "train", "small", dataset_dir=stock / "D", output_dir=stock / "run", **QUICK)
    (stock / "O").mkdir()
    for name in ("O/model.pt", "model.pt", "chest_ct.pt"):
        shutil.copy(stock / "run/model.pt", stock / name)

    rows = messy_export.write_export(stock / "D", stock)
    labels = [
        [rows[0][0], "Subdural haematoma"],
        *([row[0], "yes" * ("ubdural" in row[2]) or "no"] for row in rows[1:]),
    ]
    for name, table in (("reports.csv", rows), ("labels.csv", labels)):
        with open(stock / name, "w", newline="") as file:
            csv.writer(file).writerows(table)
    for name in ("SCAN", "scan_folder"):
        shutil.copytree(stock / "SCANS/batch 0/DOE_JANE_0", stock / name)
    shutil.copytree(stock / "D/studies", stock / "STUDIES")
    scan = nibabel.load(records[0].series[0].path)
    voxels, affine = np.asarray(scan.dataobj).repeat(2, 0).repeat(2, 1), scan.affine @ np.diag([0.5, 0.5, 1, 1])
    tiny.write_nifti(stock / "scan.nii.gz", voxels, affine)
    tiny.write_nifti(stock / "mask.nii.gz", (voxels > 500).astype(np.uint8), affine)
    write_series(stock / "export", voxels, affine, Modality="MR", SeriesDescription="AX FLAIR")

    sizes = {"feature_size": 12, "depths": [1, 1, 1, 1], "num_heads": [1, 1, 1, 1], "window_size": 2}
    for part in ("configs", "models"):
        (stock / "path/to/another_bundle" / part).mkdir(parents=True)
    (stock / "path/to/another_bundle/configs/inference.json").write_text(json.dumps({"network_def": sizes}))
    torch.save(SwinUNETR(1, 1, **sizes).state_dict(), stock / "path/to/another_bundle/models/model.pt")
    return stock


def lay_out_published_set(words):
    """The three layouts of indexing.md, which each mean something else by their folder."""
    scan = Path(words[2])
    volume, affine = np.zeros((3, 4, 4), np.uint8), np.diag([2, 2, 2, 1])
    if "CT-RATE" in scan.parts:
        (scan / "radiology_text_reports").mkdir(parents=True)
        (scan / "radiology_text_reports/train_reports.csv").write_text("VolumeName,Findings_EN\ntrain_1_a_1,A nodule.")
        tiny.write_nifti(scan / "train_1_a_1.nii.gz", volume, affine)
    elif "train.json" in words:
        for split in ("train", "valid"):
            (scan / split / "T1").mkdir(parents=True)
            torch.save(torch.from_numpy(volume), scan / split / "T1/img.pt")
            Path(f"{split}.json").write_text(json.dumps({split: {"series": {"T1": {}}, "report": ["A glioma."]}}))
    elif scan.name == "images":
        scan.mkdir(parents=True)
        shutil.copy(ROOT / "docs/report.png", scan / "a.png")
        (scan.parent / "train.jsonl").write_text(json.dumps({"image": "a.png", "caption": "A cyst."}))
        Path("labels.json").write_text(json.dumps([{"media_name": "a.png", "Diagnosis": "cyst"}]))


def supply(stock, words):
    """Copy the placeholders that are named, unless an earlier block has made them."""
    for name in {word.strip("/").partition("/")[0] for word in words} & {path.name for path in stock.iterdir()}:
        if not Path(name).exists():
            (shutil.copytree if (stock / name).is_dir() else shutil.copy)(stock / name, name)


def value_of(option, words):
    return words[words.index(option) + 1] if option in words else None


def with_value(option, value, words):
    at = words.index(option) if option in words else len(words)
    return [*words[:at], option, str(value), *words[at + 2 :]]


def in_miniature(words):
    """`monai.bundle run`, with the small network if it trains, and with the labels that its task needs."""
    given = value_of("--config_file", words)
    first, *overlays = ast.literal_eval(given) if given.startswith("[") else [given]
    for task in (Path(overlay) for overlay in overlays if overlay.startswith("tasks/")):
        manifest, labels = Path(value_of("--dataset_dir", words), "manifest.jsonl"), task.parent / "prompts" / task.name
        rows = enumerate(map(json.loads, manifest.read_text().splitlines()))
        write_manifest(manifest, [row | {"labels": dict.fromkeys(read_prompts(labels), n % 2)} for n, row in rows])
    settings = {"logging_file": False, "workers": 0}  # the bundle's logging would outlive the test
    if Path(first).name == "train.json":
        small = str(Path(first).with_name("small.json"))
        settings |= QUICK | {"config_file": [first, *[small] * (small not in overlays), *overlays]}
        if re.search("backbone|fine_tune|linear_probe", given):  # these have sizes of their own
            del settings["width"], settings["embedding"]
        for name in ("run.json", "checkpoint.pt"):  # a page may train several ways into one folder
            Path(value_of("--output_dir", words), name).unlink(missing_ok=True)
    for name, value in settings.items():
        words = with_value(f"--{name}", value, words)
    return words


def execute(words):
    """A command in this process, through its own parsing of the command line. Gives its status."""
    try:
        if words[0] == "monai-itemclip":
            return main(words[1:])
        assert words[:2] == ["python", "-m"], f"cannot run {words}; list its block in NOT_RUN"
        with mock.patch.object(sys, "argv", words[2:]), mock.patch.object(sys, "excepthook", sys.excepthook):
            runpy.run_module(words[2], run_name="__main__")
    except SystemExit as stop:
        return stop.code
    return 0


def run_command(words, stock):
    if words[1] == "phantoms":
        words = with_value("--studies", STUDIES, words)
    else:
        supply(stock, [word for before, word in itertools.pairwise(words) if before not in ("--out", "--output_dir")])
    if words[1] == "index":
        lay_out_published_set(words)
    assert not execute(in_miniature(words) if words[2:4] == ["monai.bundle", "run"] else words), words


def run_python(block, names, stock):
    examples = doctest.DocTestParser().get_doctest(block.text, names, block.where, None, 0)
    if examples.examples:
        assert not doctest.DocTestRunner().run(examples).failed
        return
    if "write_phantoms" not in block.text:
        supply(stock, re.findall(r'"([^"\n]+)"', block.text))
    exec(compile(re.sub(r"studies=\d+", f"studies={STUDIES}", block.text), block.where, "exec"), names)


def check_names(words, capsys):
    """For a command that is not run: its files, targets and options exist."""
    for path in SHIPPED_PATH.findall(" ".join(words)):
        assert (ROOT / path).exists(), path
    if "torchrun" in words:
        launch = torchrun_parser().parse_args(words[words.index("torchrun") + 1 :])
        words = ["python", "-m", launch.training_script, *launch.training_script_args]
    options = {word for word in words if word.startswith("--")}
    if words[0] == "make":
        assert f"\n{words[1]}:" in (ROOT / "Makefile").read_text()
    elif words[2:4] == ["monai.bundle", "run"]:
        files = SHIPPED_PATH.findall(value_of("--config_file", words))
        assert options <= {"--config_file", *(f"--{name}" for file in files for name in read_config(ROOT / file))}
    elif words[0] in ("monai-itemclip", "python"):
        assert not execute([*words[: 2 + (words[0] == "python")], "--help"])
        assert options <= set(re.findall(r"--[\w-]+", capsys.readouterr().out))


def check_output(block, printed):
    for line in block.text.splitlines():
        shape = re.sub(r"\d+", r"\\d+", re.escape(" ".join(line.split()))).replace(r"\.\.\.", ".*")
        assert re.search(shape, " ".join(printed.split())), f"{block.where}: {line!r} is not in\n{printed}"


def run_page(page, stock, capsys):
    names = {"monai_itemclip": monai_itemclip, "model": monai_itemclip.load(stock / "model.pt"), "scan": stock / "SCAN"}
    scripts, printed = [], ""
    for block in blocks(page):
        if block.is_shell:
            for folder, words in commands(block, scripts):
                with contextlib.chdir(folder):
                    if any(text in block.text for text in NOT_RUN):
                        check_names(words, capsys)
                    else:
                        run_command(words, stock)
            scripts.append(block)
            printed = "".join(capsys.readouterr())
        elif block.language == "python" and not block.title:
            run_python(block, names, stock)
        elif block.language == "text":
            check_output(block, printed)
        else:
            assert block.title, f'{block.where}: name the file that this block is, as in ```json title="mine.json"'
            Path(block.title).parent.mkdir(exist_ok=True)
            Path(block.title).write_text(block.text)
            readers = {"manifest.jsonl": read_manifest, "prompts.json": read_prompts}
            if block.language == "json":
                assert readers.get(Path(block.title).name, read_config)(Path(block.title))


def read_config(path):
    return json.loads(path.read_bytes())


@pytest.fixture
def clone(tmp_path, monkeypatch):
    for name in FOLDERS:
        (tmp_path / name).symlink_to(ROOT / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)  # as `python -m` does


@pytest.mark.parametrize("page", [page for page in PAGES if page.stem != "tutorial"], ids=lambda page: page.name)
def test_a_page_runs(page, stock, clone, capsys):
    run_page(page, stock, capsys)


def test_the_tutorial_takes_a_messy_export_to_a_bundle(stock, clone, capsys):
    run_page(ROOT / "docs/tutorial.md", stock, capsys)
    ids, records = read_config(Path("D/private/ids.json"))["studies"], {r.study: r for r in read_manifest("D")}
    phantoms = {messy_export.accession(n): phantom for n, phantom in enumerate(read_manifest(stock / "D"))}
    assert phantoms.keys() - ids.keys() == set(map(messy_export.accession, messy_export.UNMATCHED))
    loader = monai_itemclip.load("DIR/models/model.pt").loader
    for accession, study in ids.items():
        record, phantom = records[study], phantoms[accession]
        assert (record.findings, record.normal) == (phantom.findings, phantom.normal)
        assert torch.equal(loader(record.series).patches, loader(phantom.series).patches)
    assert Path("O/explanations/index.html").exists() and Path("O/metrics.json").exists()


def test_no_block_is_passed_over():
    texts = [block.text for page in PAGES for block in blocks(page)]
    assert [listed for listed in NOT_RUN if not any(listed in text for text in texts)] == []
    assert [page.name for page in PAGES if re.search(r"(?m)^ *(```|~~~)", prose(page))] == []


@every_page
def test_links_and_paths_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?://)([^)#]*)#?([^)]*)\)", prose(page)):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"
    for path in SHIPPED_PATH.findall(" ".join(re.findall(r"`([^`]+)`", prose(page)))):
        assert any(ROOT.glob(path.replace("NAME", "*"))), path


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"](docs/{page.name})" not in prose(PAGES[0]).split("## Doc")[1]] == []


def test_the_manual_is_short():
    assert sum(len(page.read_text().split()) for page in PAGES) <= MAX_WORDS


def named_in(*pages):
    """The words that the pages set as code."""
    return {name for page in pages for name in re.findall(r"`(\w+)`", prose(ROOT / f"docs/{page}.md"))}


def test_every_setting_is_in_the_reference():
    listed = named_in("settings", "confidence", "ultrasound", "monai")
    missing = set()
    for path in (path for path in CONFIGS if path.stem not in ("metadata", "export_prompts")):
        # What names a class, holds an expression or reaches into another entry is a part, not a setting.
        plain = {
            name for name, value in read_config(path).items() if not re.search(r'_target_|"[$@]', json.dumps(value))
        }
        missing |= {f"{path.name}: {name}" for name in plain - listed if "#" not in name}
    assert not missing


def test_every_field_of_the_manifest_is_in_the_reference():
    fields = {field.name for kind in (Record, SeriesSource) for field in dataclasses.fields(kind)}
    assert fields - named_in("data") == {"origin"}
