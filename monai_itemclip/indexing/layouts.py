"""All that the tables say of each study, whichever layout they are in."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..files import PathLike
from ..records import SPLIT_NAMES
from ..reports import Columns, StudyReport, read_reports
from . import ct_rate, study_json, us365k


@dataclass(frozen=True, slots=True)
class Tables:
    rows: list[StudyReport]
    has_reports: bool  # or labels alone
    series: dict[str, list[str]]  # their names, for the studies whose file lists them
    corrections: ct_rate.Metadata
    problems: list[str]  # of labels that were not used


def read_tables(
    root: Path,
    reports: Sequence[PathLike],
    labels: Sequence[PathLike],
    metadata: Sequence[PathLike],
    columns: Columns,
    sheet: str | None,
    encoding: str,
) -> Tables:
    """The tables that are given or, for a published layout, those that lie around the scans in `root`."""
    paths = [Path(os.path.abspath(path)) for path in reports]
    attribute_files = [path for path in map(Path, labels) if us365k.is_attributes(path)]
    labels = [path for path in labels if Path(path) not in attribute_files]
    if not paths and not labels:
        paths = ct_rate.tables("reports", root) or us365k.caption_files(root)
    if not paths and not labels:
        raise ValueError("Give a table of reports with --reports, or of labels alone with --labels.")
    rows, series = _read_reports(paths, replace(columns, labels=None) if labels else columns, sheet, encoding)
    no_chest = [path for path in map(Path, metadata) if path.match(ct_rate.NO_CHEST)]
    metadata = [path for path in metadata if Path(path) not in no_chest]
    if _is_ct_rate(rows):
        labels = labels or ct_rate.tables("labels", root, paths)
        metadata = metadata or ct_rate.tables("metadata", root, paths)

    if paths:  # the options for the other columns and the sheet are those of the reports
        columns, sheet = Columns(study=columns.study, labels=columns.labels), None
    labelled = [
        row
        for path in labels
        for row in read_reports(path, columns, sheet=sheet, encoding=encoding, require_text=False)
    ]
    if not paths:
        first: dict[object, StudyReport] = {}
        rows = [row for row in labelled if first.setdefault(row.problem or tuple(row.keys.items()), row) is row]
        labelled = [row for row in labelled if not row.problem]
    rows, problems = _with_labels(rows, labelled)
    if _is_ct_rate(rows):
        no_chest += ct_rate.tables("no chest", root, [*paths, *map(Path, [*labels, *metadata])])
    for path in attribute_files:
        rows = us365k.with_attributes(rows, path)
    return Tables(rows, bool(paths), series, ct_rate.Metadata(map(Path, metadata), no_chest), problems)


def _is_ct_rate(rows: list[StudyReport]) -> bool:
    return any(re.match(r"(train|valid)_\d+_[a-z]", row.study) for row in rows[:1])


def _read_reports(
    paths: list[Path], columns: Columns, sheet: str | None, encoding: str
) -> tuple[list[StudyReport], dict[str, list[str]]]:
    rows: list[StudyReport] = []
    series: dict[str, list[str]] = {}
    for path in paths:
        # In the published layouts a file's name is its split, though a training file alone is split anew.
        split = None if paths == [path] and path.stem == "train" else SPLIT_NAMES.get(path.stem)
        if studies := study_json.read_study_json(path, split):
            rows += [report for report, _ in studies]
            series |= {report.study: names for report, names in studies}
        elif columns == Columns() and us365k.is_captions(path):
            rows += us365k.read_captions(path, split)
        else:
            rows += read_reports(path, columns, sheet=sheet, encoding=encoding)
    return rows, series


def _with_labels(rows: list[StudyReport], labelled: list[StudyReport]) -> tuple[list[StudyReport], list[str]]:
    """The rows with the labels of every table, and a line for each label that is not used."""
    by_key = defaultdict(list)
    for other in labelled:
        for key in () if other.problem else set(other.keys.values()):
            by_key[key].append(other)
    joined, problems, used = [], [], set()
    for row in rows:
        others = [other for key in row.keys.values() for other in by_key.get(key, ()) if _one_study(row, other)]
        used |= set(map(id, others))
        given = dict.fromkeys(pair for other in others for pair in other.labels.items())
        disputed = [label for label, truth in given if truth and (label, 0) in given]
        problems += [
            f"label {label!r} of {row.study!r}: the tables of labels differ, so it is unknown. Correct one of them."
            for label in disputed
        ]
        labels = row.labels | dict(given.keys())
        labels = {label: labels[label] for label in labels if label not in disputed}
        joined.append(replace(row, labels=labels, person=sum((other.person for other in others), row.person)))
    return joined, problems + [
        other.problem or f"labels of {other.study!r} (line {other.line}): no report matches them."
        for other in labelled
        if id(other) not in used
    ]


def _one_study(row: StudyReport, other: StudyReport) -> bool:
    """For rows that share a key. It may be each table's own numbering, so any other key of both must agree."""
    return all(row.keys[kind] == other.keys[kind] for kind in (row.keys.keys() & other.keys.keys()) - {"study"})
