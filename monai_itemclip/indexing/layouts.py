"""Two published layouts: CT-RATE, and the study JSON of the ItemizedCLIP authors."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ..readers.files import format_of, stem
from ..readers.nifti import read_header
from ..readers.tables import MAX_TABLE_BYTES, read_table
from ..readers.tensors import CT_RATE_VOLUME
from ..reports import StudyReport
from .join import Match

CT_RATE_FRACTIONS = (0.95, 0.05, 0.0)  # of its training patients; its own `valid` set is the published test
_CT_RATE_TABLES = {
    "reports": ("radiology_text_reports", "*_reports.csv"),
    "labels": ("multi_abnormality_labels", "*_predicted_labels.csv"),
    "metadata": ("metadata", "*_metadata.csv"),
}
_METADATA = ("VolumeName", "RescaleSlope", "RescaleIntercept", "XYSpacing", "ZSpacing")
_NORMAL = re.compile(r"(no significant abnormalities|no abnormalities detected|(the )?study is unremarkable)\.?", re.I)
_SPLIT_FILES = {"train": "train", "val": "val", "valid": "val", "test": "test"}


def ct_rate_name(match: Match) -> re.Match[str] | None:
    return CT_RATE_VOLUME.fullmatch(stem(match.scans[0].files[0]))


def ct_rate_tables(kind: str, root: Path, reports: Sequence[Path] = ()) -> list[Path]:
    """CT-RATE's tables of one kind, where its download puts them or beside the reports."""
    folder, pattern = _CT_RATE_TABLES[kind]
    near = [root, root / "dataset", root.parent, *(path.parent for path in reports)]
    near += [path.parent.parent for path in reports]
    found = (path for place in near for inside in (place / folder, place) for path in sorted(inside.glob(pattern)))
    return list({path.name: path for path in reversed(list(found))}.values())


class CtRateMetadata:
    """The rescale and spacing that the NIfTI files of CT-RATE's first release lack."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self.rows: dict[str, tuple[str, list[str]]] = {}
        for path in paths:
            table = read_table(path, headers=_METADATA)
            volume, *columns = map(table.column, _METADATA)
            for row in table.rows:
                self.rows[stem(row.cells[volume])] = f"{path} line {row.line}", [row.cells[name] for name in columns]

    def corrections(self, path: str) -> dict[str, Any]:
        """The fields of a series entry for this file. The reader leaves values alone that are already HU."""
        if format_of(path) != "nifti":
            return {}
        lacks_spacing = tuple(read_header(path).get_zooms()[:3]) == (1, 1, 1)
        if stem(path) not in self.rows:
            if lacks_spacing:
                raise ValueError(f"{path} has no true spacing. Give CT-RATE's metadata table with --metadata.")
            return {}
        where, (slope, intercept, in_plane, between) = self.rows[stem(path)]
        try:
            rescale = {"slope": float(slope), "intercept": float(intercept)}
            spacing = [*map(float, in_plane.strip("[]()").split(",")), float(between)] if lacks_spacing else [1, 1, 1]
            if len(spacing) != 3 or min(spacing) <= 0 or not math.isfinite(sum([*spacing, *rescale.values()])):
                raise ValueError(f"found {spacing} and {rescale}")
        except ValueError as error:
            raise ValueError(f"{where}: {', '.join(_METADATA[1:])} must hold numbers ({error}).") from error
        return rescale | {"spacing": spacing} if lacks_spacing else rescale


def read_study_json(path: Path, alone: bool) -> list[tuple[StudyReport, list[str]]] | None:
    """The reports in {study: {"series" or "recons": ..., "report": [...]}}, each with the names of its series.

    Gives None for any other file. The file's name is the split, except that a train.json `alone` is split anew.
    """
    if path.suffix.lower() != ".json" or path.stat().st_size > MAX_TABLE_BYTES:
        return None
    try:
        studies = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        return None  # JSON lines, or broken: the table reader names the line
    if not isinstance(studies, dict) or not studies or not all(isinstance(each, dict) for each in studies.values()):
        return None
    split = None if alone and path.stem == "train" else _SPLIT_FILES.get(path.stem)
    found: list[tuple[StudyReport, list[str]]] = []
    for number, (key, study) in enumerate(studies.items(), 1):
        items, names = study.get("report"), study.get("series", study.get("recons"))
        keys = {"folder": key}
        if not (_texts(items, list) and _texts(names, list | dict)):
            problem = f'{path}, study {key!r}: expected a "report" list of texts and "series", neither empty.'
            found.append((StudyReport(key, number, keys, problem=problem), []))
            continue
        findings = tuple(item for item in items if not _NORMAL.fullmatch(item.strip()))
        report = StudyReport(key, number, keys, findings=findings, normal=not findings, split=split)
        found.append((report, [stem(name) if "recons" in study else name for name in names]))
    return found


def _texts(value: Any, kind: Any) -> bool:
    texts = list(value) if isinstance(value, kind) else []
    return bool(texts) and all(isinstance(text, str) and text.strip() for text in texts)


def authors_name(path: str) -> str:
    """What the study JSON calls the series in a file."""
    return os.path.basename(os.path.dirname(path)) if stem(path) == "img" else stem(path)
