"""Open every study of a data set, fill the cache, list all problems, and draw a contact sheet.

The preprocessing is that of --model, or of --bundle and --config_file, or else of the bundle that suits the scans.
The status is 1 if there is a problem.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from monai_itemclip.publishing import bundle_names
from monai_itemclip.records import Record

from ._startup import import_monai

if TYPE_CHECKING:
    from monai_itemclip.data import StudyLoader


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", help="a folder with manifest.jsonl")
    parser.add_argument("--bundle", choices=bundle_names(), help="use this bundle's train.json")
    parser.add_argument(
        "--config_file", "--config-file", nargs="+", action="extend", default=[], metavar="FILE",
        help="as for training: a train.json and its overlays, or with --bundle only the overlays",
    )  # fmt: skip
    parser.add_argument("--model", help="use this model.pt's own preprocessing")
    parser.add_argument("--out", help="for the contact sheet (default: the data set's folder, or output if read-only)")
    parser.add_argument("--cache_dir", "--cache-dir", help="default: cache in the data set's folder, or else in --out")
    parser.add_argument("--shown", type=int, default=24, help="studies on the contact sheet (default: %(default)s)")
    parser.add_argument(
        "--workers", type=int, default=min(8, (os.cpu_count() or 1) // 4), help="(default: %(default)s)"
    )


def run(options: argparse.Namespace) -> int:
    import_monai()
    from tqdm import tqdm

    from monai_itemclip.checking.contact_sheet import write_contact_sheet
    from monai_itemclip.checking.studies import check_studies, prompt_problems
    from monai_itemclip.data.cache import default_cache_dir, writable_folder
    from monai_itemclip.data.manifest import parse_manifest
    from monai_itemclip.indexing.privacy import PRIVATE, owner_only

    if options.workers < 0 or not 0 <= options.shown <= 400:
        raise ValueError("expected --workers of 0 or more, and --shown from 0 to 400")
    records, problems = parse_manifest(options.dataset)
    dataset = Path(options.dataset) if os.path.isdir(options.dataset) else Path(options.dataset).parent
    problems += prompt_problems(dataset / "prompts.json", records)
    loader, title, for_training = _loader(options, records)
    print(title)
    out, cache = Path(options.out or (dataset if writable_folder(dataset) else "output")), None
    is_indexed = (dataset / PRIVATE).is_dir()  # from an export, whose pixels may show a name or a face
    if for_training:
        if not options.cache_dir and writable_folder(dataset):
            (dataset / "cache").mkdir(exist_ok=True)
            if is_indexed:
                owner_only(dataset / "cache")
        cache = options.cache_dir or default_cache_dir(dataset, out)

    notes, strips, opened, kept, patches = [], [], 0, 0, 0
    checks = check_studies(records, loader, cache, options.shown, options.workers, import_monai)
    for checked in tqdm(checks, "Checking", len(records), disable=None, leave=False):
        problems += [f"{checked.record.where}: {problem}" for problem in checked.problems]
        notes += [f"{checked.record.where}: {warning}" for warning in checked.warnings]
        strips += [checked.strip] if checked.strip else []
        if checked.patches:
            opened, kept, patches = opened + 1, kept + checked.patches[0], patches + checked.patches[1]
    for line in [*(f"warning: {note}" for note in notes), *(f"error: {problem}" for problem in problems)]:
        print(line, file=sys.stderr)
    print(f"Opened {opened} of {len(records)} studies. Problems: {len(problems)}. Warnings: {len(notes)}.")
    if opened:
        print(f"Patches: {kept / opened:,.0f} a study on average, with {1 - kept / patches:.0%} dropped as air")
    if opened and cache:
        print(f"Cache:   {cache}")
    if strips:
        write_contact_sheet(out / "contact_sheet.png", strips, f"{len(strips)} of {len(records)} studies")
        if is_indexed:
            owner_only(out / "contact_sheet.png")
        print(f"Sheet:   {out / 'contact_sheet.png'}")
    return 1 if problems else 0


def _config_files(given: str) -> list[str]:
    """One path, or the "['a.json', 'b.json']" that training takes."""
    from fire.parser import DefaultParseValue

    return list(map(str, listed)) if isinstance(listed := DefaultParseValue(given), list) else [given]


def _loader(options: argparse.Namespace, records: Sequence[Record]) -> tuple[StudyLoader, str, bool]:
    """The loader, what it is in words, and whether a run could use its cache."""
    from monai_itemclip.checking.modality import OTHER_CT, bundle_loader, guess_modality, plain_ct_loader
    from monai_itemclip.storage.model_file import read_model

    if options.model:
        if options.bundle or options.config_file:
            raise ValueError("a model has its own preprocessing; give --model without --bundle and --config_file")
        return read_model(options.model)[1], f"Preprocessing: that of {options.model}", True
    if options.bundle or options.config_file:
        files = [file for given in options.config_file for file in _config_files(given)]
        names = ", ".join([options.bundle, *files] if options.bundle else files)
        return bundle_loader(options.bundle, files), f"Preprocessing: {names}", True
    modality, others = guess_modality(records), "--bundle, --config_file or --model"
    if modality in (None, OTHER_CT):
        cause = "no sampled study could be read" if modality is None else "this CT is not clearly of heads or of chests"
        said = f"Preprocessing: a plain CT view and no cache, since {cause}. To choose one, give {others}."
        return plain_ct_loader(), said, False
    said = f"Preprocessing: {modality}, going by the scans. For another, give {others}."
    return bundle_loader(modality, []), said, True
