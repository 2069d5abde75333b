"""Studies that keep their scans as read, so that explaining them needs no second read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from monai.data import MetaTensor

from ..data import StudyDataset, StudyLoader
from ..records import Record
from ..structures import StudyBatch, StudyLayout


@dataclass(frozen=True)
class ScannedLayout(StudyLayout):
    scans: tuple[MetaTensor, ...] = ()


def with_scans(loader: StudyLoader, scan: Any, record: Record | None = None) -> StudyBatch:
    """What `loader(scan)` gives, with the source scans in its layout: those that preprocessing did not leave out."""
    scans = loader.load(scan)
    study = loader.pack(loader.prepare(scans))
    used = sorted({series.scan for series in study.series})
    layouts = tuple(replace(series, scan=used.index(series.scan)) for series in study.series)
    return replace(study, studies=(ScannedLayout(layouts, record, scans=tuple(scans[index] for index in used)),))


class ScanDataset(StudyDataset):
    """The studies for an `ExplanationSaver`. It has no cache, since heatmaps lie on the scans themselves."""

    def __init__(self, records: Sequence[Record], loader: StudyLoader) -> None:
        super().__init__(records, loader)

    def __getitem__(self, index: Any) -> StudyBatch:
        record = self.records[index]
        try:
            return with_scans(self.loader, record.series, record)
        except (ValueError, OSError) as error:
            return StudyBatch.empty((record, str(error)))
