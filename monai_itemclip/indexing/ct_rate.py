"""The layout of CT-RATE: where its tables are, what a volume's name says, and what its first release lacks."""

import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ..readers.files import format_of, stem
from ..readers.names import CT_RATE_VOLUME
from ..readers.nifti import read_header
from ..readers.tables import read_table
from .join import Match

FRACTIONS = (0.95, 0.05, 0.0)  # of its training patients; its own `valid` set is the published test
NO_CHEST = "no_chest_*.txt"  # the path of a volume on each line
_TABLES = {
    "reports": ("radiology_text_reports", "*_reports.csv"),
    "labels": ("multi_abnormality_labels", "*_predicted_labels.csv"),
    "metadata": ("metadata", "*_metadata.csv"),
    "no chest": ("metadata", NO_CHEST),
}
_METADATA = ("VolumeName", "RescaleSlope", "RescaleIntercept", "XYSpacing", "ZSpacing")


def volume_name(match: Match) -> re.Match[str] | None:
    return CT_RATE_VOLUME.fullmatch(stem(match.scans[0].files[0]))


def tables(kind: str, root: Path, reports: Sequence[Path] = ()) -> list[Path]:
    """CT-RATE's tables of one kind, where its download puts them or beside the reports."""
    folder, pattern = _TABLES[kind]
    near = [root, root / "dataset", root.parent, *(path.parent for path in reports)]
    near += [path.parent.parent for path in reports]
    found = (path for place in near for inside in (place / folder, place) for path in sorted(inside.glob(pattern)))
    return list({path.name: path for path in reversed(list(found))}.values())


class Metadata:
    """The rescale and spacing that the NIfTI files of CT-RATE's first release lack, and the volumes of heads."""

    def __init__(self, paths: Iterable[Path], no_chest: Iterable[Path]) -> None:
        self.no_chest = {
            volume[0]: path
            for path in no_chest
            for volume in CT_RATE_VOLUME.finditer(path.read_text("utf-8", "replace"))
        }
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
