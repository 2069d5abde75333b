"""The layout of US-365K: pictures, rows of {"image", "caption"} by split, and a JSON list of attributes."""

import json
import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..readers.files import stem
from ..readers.tables import check_table_size, read_table
from ..reports import StudyReport

_TYPES = {
    "Diagnosis": "diagnosis",
    "Body_system_level": "body_system",
    "Organ_level": "organ",
    "Shape": "shape",
    "Margins": "margins",
    "Echogenicity": "echogenicity",
    "InternalCharacteristics": "internal_characteristics",
    "PosteriorAcoustics": "posterior_acoustics",
    "Vascularity": "vascularity",
}
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[A-Z])")
_HEAD = 1 << 16  # bytes that tell what a file is


def caption_files(root: Path) -> list[Path]:
    """The files of captions in the pictures' folder or, failing that, beside it."""
    near = ([place / f"{name}.jsonl" for name in ("train", "valid", "val", "test")] for place in (root, root.parent))
    return next(filter(None, ([path for path in paths if path.is_file() and is_captions(path)] for paths in near)), [])


def is_captions(path: Path) -> bool:
    return path.suffix.lower() == ".jsonl" and _starts_with_keys(path, "image", "caption")


def is_attributes(path: Path) -> bool:
    return path.suffix.lower() == ".json" and _starts_with_keys(path, "media_name")


def _starts_with_keys(path: Path, *keys: str) -> bool:
    with open(path, "rb") as file:
        head = file.read(_HEAD)
    return all(re.search(rf'"{key}"\s*:'.encode(), head) for key in keys)


def read_captions(path: Path, split: str | None) -> list[StudyReport]:
    """Each sentence of a caption is a finding."""
    table = read_table(path, headers=("image", "caption"))
    image, caption = table.column("image"), table.column("caption")
    reports = []
    for row in table.rows:
        name, findings = row.cells[image], tuple(filter(None, _SENTENCE_END.split(row.cells[caption].strip())))
        # The path may be within the scans' folder or from above it, so the file's own name is a key too.
        keys = {"folder": name, "study": Path(name).name}
        problem = None if name and findings else f"{path} line {row.line}: expected an image and a caption."
        reports.append(StudyReport(name, row.line, keys, findings=findings, split=split, problem=problem))
    return reports


def with_attributes(reports: Sequence[StudyReport], path: Path) -> list[StudyReport]:
    """The reports with the attributes that a file lists for their pictures, as it spells them."""
    check_table_size(path, path.stat().st_size)
    by_name: dict[str, dict[str, list[str]]] = {}
    try:
        for row in json.loads(path.read_bytes()):
            own = {kind: names for key, kind in _TYPES.items() if (names := _names(row.get(key)))}
            if by_name.setdefault(stem(row["media_name"]), own) != own:
                raise ValueError(f"{row['media_name']!r} stands twice, with different attributes")
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise ValueError(
            f"{path}: expected a list with one object a picture, holding media_name and texts or lists ({error})."
        ) from error
    if unmatched := by_name.keys() - {stem(report.study) for report in reports}:
        warnings.warn(f"{path}: {len(unmatched)} pictures have no caption, such as {min(unmatched)!r}.", stacklevel=2)
    return [replace(report, attributes=report.attributes | by_name.get(stem(report.study), {})) for report in reports]


def _names(value: Any) -> list[str]:
    return [name.strip() for name in ([value] if isinstance(value, str) else value or ()) if name.strip()]
