"""The metrics that compare attention maps with masks, as a handler."""

import itertools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ..metrics import Calibration, MapIoUMetric, Mask, PointingMetric
from .figures import NO_MAPS, Figures, defined, each_study


class Localisation(Figures):
    """Pointing, and "pointing_named", "pointing_other" and "miou". A mask's map is the mean over its label's prompts.

    mIoU is taken at the threshold in a model's `notes`. With no `notes` it is taken at many, for `iou.best_threshold`.
    """

    def __init__(self, notes: Mapping[str, Any] | None) -> None:
        self.threshold = Calibration.from_notes(notes or {}).map_threshold
        self.iou = MapIoUMetric() if notes is None else MapIoUMetric([] if self.threshold is None else [self.threshold])
        self.pointing, self.has_maps = PointingMetric(), True
        super().__init__(self.pointing, self.iou)

    def collect(self, engine: Any, output: dict[str, Any]) -> None:
        network, inferer = engine.network, engine.inferer
        self.has_maps = network.attention is not None
        for index, record, embeddings in each_study(output) if self.has_maps else ():
            for label in record.masks.keys() - inferer.prompts.keys():
                warnings.warn(f"there are no prompts for the masks of {label!r}, which are not evaluated", stacklevel=2)
            if not (asked := [label for label in record.masks if label in inferer.prompts]):
                continue
            try:
                masks = {label: Mask(path, output["batch"][index : index + 1]) for label, path in record.masks.items()}
            except (ValueError, OSError) as error:
                engine.skip(record, f"it was scored, but its masks were not used: {error}")
                continue
            with engine.inference():
                # Only the masks' own prompts: a map for each of a thousand would cost as much as scoring them.
                vectors = [inferer.vectors(network)[_rows(inferer.prompts, label)] for label in asked]
                ((_, maps),) = network.attend(embeddings, torch.cat(vectors))
            means = [own.mean(0).cpu() for own in maps.split([len(own) for own in vectors])]
            self._compare(dict(zip(asked, means, strict=True)), masks)

    def _compare(self, maps: Mapping[str, torch.Tensor], masks: Mapping[str, Mask]) -> None:
        drawn = {label: mask for label, mask in masks.items() if mask.voxels.any()}  # an empty mask says "absent"
        for label, mask in drawn.items():
            if label in maps:
                others = [other.touched for other in drawn.values() if other.identity != mask.identity]
                self.pointing(mask.peak(maps[label]), mask.touched, torch.stack(others).any(0) if others else None)
                if self.iou.thresholds:
                    self.iou(mask.values(maps[label]), mask.voxels)

    def compute(self) -> float:
        return self._defined(self.pointing.aggregate(), "no study has a mask with prompts")

    def details(self) -> dict[str, Any]:
        named, other, count = self.pointing.among_others()
        alone = "no study has two different masks"
        unfitted = "the model has no map threshold; `monai-itemclip calibrate` fits one on validation masks"
        miou = float("nan") if self.threshold is None else self.iou.aggregate()
        return {
            "pointing_named": self._defined(named, alone),
            "pointing_other": self._defined(other, alone),
            "miou": self._defined(miou, unfitted if len(self.pointing) else "no study has a mask with prompts"),
            "masks": {"findings": len(self.pointing), "beside_another": count, "threshold": self.threshold},
        }

    def _defined(self, value: float, reason: str) -> float:
        return defined(value, reason if self.has_maps else NO_MAPS)


def _rows(prompts: Mapping[str, Sequence[str]], label: str) -> slice:
    """Where a label's prompts stand among those of all labels."""
    start = sum(len(prompts[other]) for other in itertools.takewhile(lambda other: other != label, prompts))
    return slice(start, start + len(prompts[label]))
