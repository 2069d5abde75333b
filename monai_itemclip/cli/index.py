"""Join a folder of scans and a table of reports into a data set.

Rows are matched to scans by accession number, study UID, or folder or file name. Studies and patients get
pseudonymous ids, and whatever identifies a patient stays in OUT/private.
"""

import argparse
import sys

from ._tables import add_table_arguments, chosen_columns

_SHOWN = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("scans", help="a folder of DICOM, NIfTI, NRRD, MetaImage or picture files, nested in any way")
    add("--reports", nargs="+", default=(), metavar="TABLE", help="CSV, TSV, xlsx, JSON lines or ItemizedCLIP's JSON")
    add("--out", required=True, help="the data set's folder; indexing into it again keeps its ids, splits and prompts")
    add("--labels", nargs="+", default=(), metavar="TABLE", help="labels that are not in the table of reports")
    add("--metadata", nargs="+", default=(), metavar="TABLE", help="CT-RATE's metadata and no-chest lists, if moved")
    add("--seed", type=int, help="of the split of new patients (default: as before, or 0)")
    add("--fractions", nargs=3, type=float, metavar=("TRAIN", "VAL", "TEST"), help="default: as before, or 0.8 0.1 0.1")
    add("--workers", type=int, help="processes that read headers (default: one a core, up to 16)")
    add_table_arguments(parser)


def run(options: argparse.Namespace) -> int:
    from monai_itemclip.indexing import index
    from monai_itemclip.records import SPLITS

    passed = ("labels", "metadata", "sheet", "encoding", "seed", "fractions", "workers")
    settings = {name: getattr(options, name) for name in passed}
    summary = index(options.scans, options.out, options.reports, columns=chosen_columns(options), **settings)
    splits = ", ".join(f"{summary.studies[split]} {split}" for split in SPLITS)
    print(f"Indexed {summary.studies.total()} studies of {summary.patients} patients ({splits}) in {options.out}.")
    if summary.labels:
        print(f"Labels: {', '.join(summary.labels)}. Their prompts are in prompts.json.")
    else:
        print("No labels, and so no prompts.json: training needs neither, and will keep its last epoch.")
    if summary.left_out:
        print(f"warning: {len(summary.left_out)} reports and scans were left out:", file=sys.stderr)
        for line in summary.left_out[:_SHOWN]:
            print(f"  {line}", file=sys.stderr)
    if summary.skipped_files:
        print(f"warning: {summary.skipped_files.total()} files are not scans to learn from:", file=sys.stderr)
        for reason, count in summary.skipped_files.most_common(_SHOWN):
            print(f"{count:6}  {reason}", file=sys.stderr)
    if summary.left_out or summary.skipped_files:
        print(f"Each is listed with its reason in {summary.listing}.", file=sys.stderr)
    return 0
