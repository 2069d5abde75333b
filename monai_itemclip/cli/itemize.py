"""Print the abnormal findings of each report in a table.

Each line of output is JSON: {"study", "findings", "normal"}. Rows that cannot be read are listed on stderr,
and the status is then 1.
"""

import argparse
import json
import sys
from dataclasses import replace

from ._tables import add_table_arguments, chosen_columns


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("reports", help="a CSV, TSV, xlsx or JSON lines file with a row for each study")
    add_table_arguments(parser, ("study", "report", "findings", "impression", "items", "normal"))


def run(options: argparse.Namespace) -> int:
    from monai_itemclip.reports import read_reports

    columns = replace(chosen_columns(options), patient="", split="", source="", labels=())
    reports = read_reports(options.reports, columns, sheet=options.sheet, encoding=options.encoding)
    for report in reports:
        if not report.problem:
            print(json.dumps({"study": report.study, "findings": report.findings, "normal": report.normal}))
    problems = [report.problem for report in reports if report.problem]
    for problem in problems:
        print(problem, file=sys.stderr)
    if problems:
        print(f"error: {len(problems)} of {len(reports)} rows could not be read", file=sys.stderr)
    return 1 if problems else 0
