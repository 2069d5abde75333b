"""Ask scans about findings, and see where each answer comes from.

Adds to OUT/explanations: index.html, scores.csv, and for each study a page and a heatmap for each prompt and series.
A study that cannot be read is listed with its reason, the others are finished, and the status is then 1.
"""

import argparse
import json
import logging
import os
import statistics
from collections import Counter
from pathlib import Path

from monai_itemclip.records import Record, SeriesSource

from ._running import add_device_argument, chosen_device
from ._startup import import_monai


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a model.pt")
    parser.add_argument("scans", nargs="+", metavar="scan", help="a study's file or folder, or a data set's folder")
    parser.add_argument("--prompt", action="append", default=[], help="a finding in words; repeat it for more")
    parser.add_argument("--prompts", metavar="FILE", help="a prompts.json (default, with no --prompt: the data set's)")
    parser.add_argument("--out", default="output", help="the output folder (default: %(default)s)")
    parser.add_argument("--together", action="store_true", help="the scans are the series of one study")
    parser.add_argument("--split", default="all", help="of a data set (default: %(default)s)")
    parser.add_argument("--outputs", choices=("heatmaps", "pages", "scores"), help="pages: without the heatmap files")
    add_device_argument(parser)
    checks = parser.add_argument_group("checks on an explanation")
    checks.add_argument("--deletion", action="store_true", help="score again without the highlighted patches")
    region = checks.add_mutually_exclusive_group()
    region.add_argument("--mask", metavar="FILE", help="rank the prompts for this region of the one study")
    region.add_argument(
        "--box", nargs="+", type=int, metavar="N", help="or for voxels I0 J0 K0 I1 J1 K1, or ROW0 COLUMN0 ROW1 COLUMN1"
    )
    checks.add_argument("--box-series", type=int, default=1, metavar="N", help="whose voxels those are (default: 1)")


def run(options: argparse.Namespace) -> None:
    import_monai()
    from ignite.engine import Events

    from monai_itemclip.data import study_batches
    from monai_itemclip.engines import StudyEvaluator, ZeroShotInferer
    from monai_itemclip.explain import Box, ExplanationSaver, ScanDataset
    from monai_itemclip.handlers import Progress
    from monai_itemclip.model import load

    records, prompts, region = _records(options), _prompts(options), options.mask
    if options.box:
        half = len(options.box) // 2
        region = Box(options.box[:half], options.box[half:], options.box_series - 1)
    if region is not None and len(records) > 1:
        raise ValueError(f"a mask or a box belongs to one study, found {len(records)}. Give one, or add --together.")
    model = load(options.model, chosen_device(options))
    outputs = options.outputs or ("scores" if model.network.attention is None else "heatmaps")
    if outputs == "scores" and (region is not None or options.deletion):
        raise ValueError(
            "--deletion, --mask and --box need a model with cross-attention, and more --outputs than scores"
        )
    folder = Path(options.out) / "explanations"
    saver = ExplanationSaver(folder, model.loader, model.notes, outputs, deletion=options.deletion, region=region)
    evaluator = StudyEvaluator(
        model.device, study_batches(ScanDataset(records, model.loader)), model.network, ZeroShotInferer(prompts)
    )
    evaluator.logger.addHandler(logging.NullHandler())  # or Ignite prints an error twice more
    if len(records) > 1:
        Progress("Explaining").attach(evaluator)
    else:
        evaluator.add_event_handler(Events.COMPLETED, lambda: _print_findings(folder, saver.studies))
    saver.attach(evaluator)
    evaluator.run()


def _manifest(scan: str) -> str | None:
    path = os.path.join(scan, "manifest.jsonl") if os.path.isdir(scan) else scan
    return path if path.endswith(".jsonl") and os.path.isfile(path) else None


def _records(options: argparse.Namespace) -> list[Record]:
    from monai_itemclip.data import read_manifest, select
    from monai_itemclip.readers.files import stem

    if any(map(_manifest, options.scans)):
        if len(options.scans) > 1:
            raise ValueError("expected one data set, or any number of scans, found a data set among several paths")
        return select(read_manifest(options.scans[0]), options.split, missing_ok=True)
    paths = list(dict.fromkeys(map(os.path.abspath, options.scans)))
    if options.together:
        return [Record(os.path.basename(os.path.commonpath(paths)), tuple(map(SeriesSource, paths)))]
    # Scans that share a name, such as a/ct.nii.gz and b/ct.nii.gz, go by their paths.
    names, common = Counter(map(stem, paths)), os.path.commonpath(paths)
    return [
        Record(stem(path) if names[stem(path)] == 1 else os.path.relpath(path, common), (SeriesSource(path),))
        for path in paths
    ]


def _prompts(options: argparse.Namespace) -> dict[str, list[str]]:
    from monai_itemclip.data import read_prompts
    from monai_itemclip.model import checked_prompts

    asked = {text: [text] for text in checked_prompts(options.prompt)} if options.prompt else {}
    if options.prompts:
        listed = read_prompts(options.prompts)
        if both := [text for text in asked if listed.get(text, [text]) != [text]]:
            raise ValueError(f"{both[0]!r} is a --prompt and also a label of {options.prompts}; give it once")
        return listed | asked
    if not asked and (manifest := _manifest(options.scans[0])):
        return read_prompts(Path(manifest).with_name("prompts.json"))
    if not asked:
        raise ValueError('there is nothing to ask; add --prompt "a finding" or --prompts FILE')
    return asked


def _print_findings(folder: Path, studies: list[tuple[str, dict]]) -> None:
    if not studies or "link" not in studies[0][1]:
        return
    answer = json.loads((folder / studies[0][0] / "findings.json").read_bytes())
    for row in answer["findings"]:
        verdict = f"{row['verdict']} (p = {row['probability']:.2f})" if row["verdict"] else "uncalibrated"
        print(f"{row['score']:6.3f}  {verdict:18}  {row['label']}")
        if check := row.get("deletion"):
            rest, others = row["score"] - check["fall"], row["score"] - statistics.fmean(check["other_falls"])
            print(f"{'':8}{rest:z.3f} without the highlighted patches, {others:z.3f} without as many others")
    if "region" in answer:
        print("In the region:", *(f"{score:6.3f}  {label}" for label, score in answer["region"].items()), sep="\n")
