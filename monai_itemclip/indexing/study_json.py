"""The study JSON of the ItemizedCLIP authors."""

import json
import re
from pathlib import Path
from typing import Any

from ..readers.files import stem
from ..readers.tables import MAX_TABLE_BYTES
from ..reports import StudyReport

_NORMAL = re.compile(r"(no significant abnormalities|no abnormalities detected|(the )?study is unremarkable)\.?", re.I)


def read_study_json(path: Path, split: str | None) -> list[tuple[StudyReport, list[str]]] | None:
    """The reports in {study: {"series" or "recons": ..., "report": [...]}}, each with the names of its series.

    Gives None for any other file.
    """
    if path.suffix.lower() != ".json" or path.stat().st_size > MAX_TABLE_BYTES:
        return None
    try:
        studies = json.loads(path.read_bytes())
    except ValueError, RecursionError:
        return None  # JSON lines, or broken: the table reader names the line
    if not isinstance(studies, dict) or not studies or not all(isinstance(each, dict) for each in studies.values()):
        return None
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
