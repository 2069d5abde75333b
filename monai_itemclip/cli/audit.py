"""List the findings in a manifest that a trained model doubts, lowest confidence first.

It writes confidence.csv, audit.html with the worst reports beside their scans, and confident.jsonl, a new manifest
without the doubted findings. A model knows its own training pairs by heart, so for those prefer the audit that
training writes with confidence.json.
"""

import argparse
from pathlib import Path

from ._running import add_running_arguments, chosen_device, unreadable_status
from ._startup import import_monai


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a model.pt")
    parser.add_argument("dataset", type=Path, help="a manifest, or a folder with a manifest.jsonl")
    parser.add_argument("--out", required=True, help="a folder for the three files")
    parser.add_argument("--split", nargs="+", default=["all"], help="default: all")
    parser.add_argument("--keep-from", type=float, default=0.3, help="the least confidence that is kept (default: 0.3)")
    add_running_arguments(parser)


def run(options: argparse.Namespace) -> int:
    import_monai()
    from monai_itemclip import auditing, data, load

    manifest = options.dataset / "manifest.jsonl" if options.dataset.is_dir() else options.dataset
    auditing.check_audit(options.out, manifest, options.keep_from)
    archive = data.read_manifest(manifest)
    chosen = data.select(archive, options.split, missing_ok=True)
    records = [record for record in chosen if record.findings or record.normal]
    if len(records) < len(chosen):
        print(f"{len(chosen) - len(records)} studies have no report, so there is nothing of theirs to audit.")
    model = load(options.model, chosen_device(options))
    ledger, unreadable = auditing.audit(model, records, options.cache_dir, options.batch_size, options.workers)
    auditing.write_audit(options.out, ledger, model.loader, archive, manifest, options.keep_from)
    return unreadable_status(unreadable, len(records))
