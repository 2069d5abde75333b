"""Write a copy of a manifest with some reports made wrong on purpose, to test training and the audit.

swap: reports go to other studies. false_finding: a report gains a finding of another. delete: findings lose words.
unrelated: studies are added that pair a scan with a text on something else. Labels and masks stay true.
"""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", help="a manifest, or a folder with a manifest.jsonl")
    parser.add_argument("--kind", required=True, choices=["swap", "false_finding", "delete", "unrelated"])
    parser.add_argument("--share", type=float, default=0.3, help="of reports, or for delete of words (default: 0.3)")
    parser.add_argument("--out", required=True, type=Path, metavar="FILE.jsonl", help="a file that does not exist yet")
    parser.add_argument("--split", default="train", help="the split to spoil, or all (default: train)")
    parser.add_argument("--source", help="spoil only this source's reports")
    parser.add_argument("--seed", type=int, default=0)


def run(options: argparse.Namespace) -> None:
    from monai_itemclip import data

    if options.out.exists():
        raise FileExistsError(f"{options.out} exists, and true reports must not be lost; choose a new name for --out")
    archive = data.read_manifest(options.dataset)
    chosen = data.select(archive, options.split, missing_ok=True)
    noisy = data.with_noise(chosen, options.kind, options.share, options.seed, options.source)
    data.write_records(options.out, {record.study: record for record in [*archive, *noisy]}.values())
    changed = sum(new != old for new, old in zip(noisy, chosen, strict=False))
    print(f"Changed {changed} of {len(chosen)} reports and added {len(noisy) - len(chosen)}: {options.out}")
