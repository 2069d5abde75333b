"""Open each study as training would, and gather all that is wrong with it."""

import hashlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from monai.data import MetaTensor
from PIL import Image

from ..data import StudyLoader, label_prompts, select
from ..data.cache import StudyCache
from ..data.maps import on_patch_grid
from ..files import PathLike
from ..metrics.masks import Mask
from ..records import Record, SeriesSource
from ..structures import StudyBatch
from ..transforms import CheckHounsfieldd, Windowd
from ..workers import in_parallel
from .contact_sheet import study_strip
from .modality import check_ct_values, is_ct

_START_SECONDS = 3.0  # for a worker to import torch and MONAI


@dataclass
class Checked:
    """`problems` would stop or spoil training or evaluation. `warnings` are worth a look."""

    record: Record
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    patches: tuple[int, int] | None = None  # kept, and in all; None if the study cannot be read
    digest: bytes = b""
    strip: Image.Image | None = None


def check_studies(
    records: Sequence[Record],
    loader: StudyLoader,
    cache_dir: PathLike | None,
    shown: int = 24,
    workers: int = 0,
    prepare: Callable[[], None] | None = None,
) -> Iterator[Checked]:
    """Checks every study and fills the cache. `shown` of them, evenly spread, come with a strip for a contact sheet."""
    seen: dict[bytes, Record] = {}
    drawn = set(np.linspace(0, len(records) - 1, min(shown, len(records))).round().tolist())
    tasks = [(record, index in drawn) for index, record in enumerate(records)]
    for checked in in_parallel(_Check(loader, cache_dir), tasks, workers, _START_SECONDS, prepare):
        if checked.digest and (first := seen.setdefault(checked.digest, checked.record)) is not checked.record:
            if first.split == checked.record.split:
                checked.warnings.append(f"it has the same voxels as study {first.study!r}")
            else:
                checked.problems.append(
                    f"it has the same voxels as study {first.study!r} of another split; keep one of the two"
                )
        yield checked


def prompt_problems(path: Path, records: Sequence[Record]) -> list[str]:
    try:
        label_prompts(path, records)
    except (ValueError, OSError) as error:
        return [str(error)]
    return []


class _Check:
    def __init__(self, loader: StudyLoader, cache_dir: PathLike | None) -> None:
        self.loader = loader
        self.cache = None if cache_dir is None else StudyCache(loader, cache_dir)

    def __call__(self, task: tuple[Record, bool]) -> Checked:
        record, shown = task
        checked = Checked(record)
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as raised:
            try:
                select([record], "all", training=record.split == "train", missing_ok=True)
            except ValueError as error:
                checked.problems.append(str(error).removeprefix(f"{record.where}: "))
            try:
                self._open(checked, shown)
            except (ValueError, OSError) as error:
                checked.problems.append(str(error))
                missing = [path for path in record.masks.values() if not Path(path).exists()]
                checked.problems += [f"the mask {path} does not exist; correct its path" for path in missing]
        checked.warnings += dict.fromkeys(str(warning.message) for warning in raised)
        return checked

    def _open(self, checked: Checked, shown: bool) -> None:
        sources = checked.record.series
        try:
            cached = self.cache and self.cache.reader(sources)
            scans = self.loader.load(sources)
        except (ValueError, OSError) as error:
            # Reading stops at the first bad series, and the others may be bad too.
            *others, last = self._unreadable(sources) or [str(error)]
            checked.problems += others
            raise ValueError(last) from error
        self._check_values([scan for scan in scans if scan.meta["kind"] == "volume"], checked)
        series = cached(lambda: self.loader.prepare(scans)) if cached else self.loader.prepare(scans)
        study = self.loader.pack(series)
        checked.patches = len(study.cells), len(series) * int(np.prod(study.grid))
        checked.digest = hashlib.blake2b(study.patches.numpy().data, digest_size=16).digest()
        checked.strip = study_strip(checked.record.study, series, study) if shown else None
        for label in checked.record.masks:
            try:
                self._check_mask(label, study, series, checked)
            except (ValueError, OSError) as error:
                checked.problems.append(f"mask {label!r}: {error}")

    def _unreadable(self, sources: Sequence[SeriesSource]) -> list[str]:
        reasons = []
        for source in sources if len(sources) > 1 else ():
            try:
                self.loader.load([source])
            except (ValueError, OSError) as error:
                reasons.append(str(error))
        return reasons

    def _check_values(self, scans: Sequence[MetaTensor], checked: Checked) -> None:
        steps = self.loader.preprocessing
        if not any(isinstance(step, Windowd) for step in steps):
            checked.warnings += [
                f"{scan.meta['filename_or_obj']} looks like CT, but this preprocessing is not for CT; "
                "if it is CT, choose --bundle head_ct or chest_ct"
                for scan in filter(is_ct, scans)
            ]
        elif not any(isinstance(step, CheckHounsfieldd) for step in steps):  # which leaves a bad series out itself
            for scan in [scan for scan in scans if scan.meta["modality"] in ("", "CT")] or scans:
                check_ct_values(scan)

    def _check_mask(self, label: str, study: StudyBatch, series: Sequence[MetaTensor], checked: Checked) -> None:
        path = checked.record.masks[label]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* lies outside what the model sees")  # a problem, below
            whole = StudyLoader([], self.loader.patch, None).pack(series)
            mask = Mask(path, whole)
        if not mask.voxels.any():
            if checked.record.labels.get(label) == 1:
                raise ValueError(f"{path} is empty, but the label is 1. Mark the finding, or leave the mask out.")
            return
        if not mask.touched.any():
            raise ValueError(
                f"{path} lies outside what the network sees. Check that it is this study's, with its affine."
            )
        kept = on_patch_grid(study, torch.ones(len(study.cells), dtype=torch.bool)).flatten()
        if lost := int((mask.touched & ~kept).sum()):
            checked.warnings.append(
                f"mask {label!r}: {lost} of the {int(mask.touched.sum())} patches that it touches are dropped as air; "
                "check that it fits the scan, or lower `air`"
            )
