"""Fit a saved model's thresholds on a validation split."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ..distributed import gathered, rank
from ..engines import StudyEvaluator, ZeroShotInferer
from ..files import PathLike
from ..metrics import AUROCMetric, Calibration
from ..storage.model_file import read_model, write_model
from .figures import Figures
from .localisation import Localisation
from .progress import Progress


class _PromptScores(Figures):
    """Each prompt's scores, beside its label's truth."""

    metric_fn: AUROCMetric

    def collect(self, engine: Any, output: dict[str, Any]) -> None:
        sizes = torch.tensor([len(texts) for texts in engine.inferer.prompts.values()])
        self.metric_fn(output["prompt_scores"], output["label"].repeat_interleave(sizes, 1))


def calibrate(
    model_path: PathLike,
    dataloader: Iterable,
    prompts: Mapping[str, Sequence[str]],
    device: torch.device | str = "cpu",
    strict: bool = False,
    refit: bool = False,
) -> Calibration:
    """Fit thresholds, probabilities and the map threshold on `dataloader`, and store them in the model file.
    Every rank calls it, with its share of the validation split. A model that is calibrated already stays as it is,
    unless `refit` is set; then a new fit replaces the one for the same prompts, and the others are kept.

    An unreadable study raises a warning; with `strict`, an error that leaves the file as it was.
    """
    gathered([])  # the first rank may still be writing the model
    network, loader, notes = read_model(model_path)
    calibration = Calibration.from_notes(notes)
    if prompts and (refit or "calibration" not in notes):
        scores, masks, inferer = _PromptScores(AUROCMetric()), Localisation(None), ZeroShotInferer(prompts)
        StudyEvaluator(
            device,
            dataloader,
            network.to(device),
            inferer,
            strict=strict,
            key_val_metric={"prompt_auroc": scores, "pointing": masks},
            val_handlers=[Progress("Calibrating")],
        ).run()
        table, truth = scores.metric_fn.table(len(inferer.texts))
        firsts = np.cumsum([0, *map(len, prompts.values())])[:-1]
        fitted = Calibration.fit(prompts, table, truth[:, firsts], masks.iou.best_threshold())
        calibration |= fitted
        if rank() == 0:
            write_model(model_path, network, loader, notes | calibration.notes())
            unfitted = [label for label, texts in prompts.items() if fitted.lookup(texts) is None]
            left = f"; no new threshold for {', '.join(unfitted)}" if unfitted else ""
            print(f"Fitted:  {len(prompts) - len(unfitted)} of {len(prompts)} labels on {len(table)} studies{left}")
    gathered([])  # so that no rank goes on to read the old file
    return calibration
