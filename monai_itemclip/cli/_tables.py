"""The options of every command that reads a table of reports."""

import argparse
from collections.abc import Collection

from monai_itemclip.reports.columns import PURPOSES, Columns


def add_table_arguments(parser: argparse.ArgumentParser, roles: Collection[str] | None = None) -> None:
    """Add --sheet, --encoding and a --ROLE-column for each of `roles`; None is all of them, with --label-columns."""
    group = parser.add_argument_group("the table", 'Columns with an obvious header need no option; "" ignores one.')
    for role, purpose in PURPOSES.items():
        if roles is None or role in roles:
            group.add_argument(f"--{role}-column", metavar="HEADER", help=purpose)
    if roles is None:
        group.add_argument("--label-columns", nargs="*", metavar="HEADER", help="default: all columns of yes and no")
    group.add_argument("--sheet", help="the sheet of a workbook, where several hold a table")
    group.add_argument("--encoding", default="utf-8-sig", help="of a text file (default: UTF-8)")


def chosen_columns(options: argparse.Namespace) -> Columns:
    labels = getattr(options, "label_columns", None)
    single = {role: getattr(options, f"{role}_column", None) for role in PURPOSES}
    return Columns(**single, labels=None if labels is None else tuple(labels))
