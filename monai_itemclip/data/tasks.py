"""What the overlays for published recipes and benchmarks need: a task's labels and series names, and whole volumes."""

import dataclasses
import re
from collections.abc import Collection, Sequence

from ..records import Record
from ..registry import describe, rebuild
from ..transforms.intensity import Windowd
from .loader import StudyLoader


def with_task_labels(records: Sequence[Record], labels: Collection[str]) -> list[Record]:
    """`records` with exactly these labels, matched whatever their case, spacing and punctuation.

    A label that no study has is refused, since a mean over the others would not be the published one.
    """
    names = {_letters(label): label for label in labels}
    renamed = []
    for record in records:
        pairs = {(names[key], truth) for label, truth in record.labels.items() if (key := _letters(label)) in names}
        if len(dict(pairs)) < len(pairs):
            raise ValueError(f"{record.where}: two spellings of one label disagree; keep one")
        renamed.append(dataclasses.replace(record, labels=dict(pairs)))
    if missing := [label for label in labels if not any(label in record.labels for record in renamed)]:
        found = sorted({label for record in records for label in record.labels})
        raise ValueError(f"this task needs the labels {missing}, and the studies have {found}; name them as it does")
    return renamed


def with_window_names(loader: StudyLoader, pattern: str) -> StudyLoader:
    """A copy of `loader` whose CT windows are named by `pattern`, as in `Windowd`."""
    if not any(isinstance(transform, Windowd) for transform in loader.preprocessing):
        raise ValueError("this task is for CT, and the model's preprocessing has no windows; give a head CT model")
    return _changed(loader, "Windowd", name=pattern)


def with_whole_volumes(loader: StudyLoader) -> StudyLoader:
    """A copy of `loader` that leaves cropping to `RandCropd`."""
    return _changed(loader, "ResampleVolumesd", shape=None)


def _changed(loader: StudyLoader, part: str, **arguments: str | None) -> StudyLoader:
    settings = describe(loader)
    steps = [step | arguments if step["_part_"] == part else step for step in settings["preprocessing"]]
    return rebuild(settings | {"preprocessing": steps})


def _letters(label: str) -> str:
    return re.sub(r"[\W_]", "", label.lower())
