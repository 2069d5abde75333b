"""Writes model.pt during training."""

import json
import math
from pathlib import Path
from typing import Any

from ignite.engine import Events

from ..data import StudyLoader
from ..distributed import gathered, rank
from ..files import PathLike
from ..networks.weights import read_tensors
from ..storage.model_file import check_storable, write_model


class ModelSaver:
    """Every `interval` epochs and after the last, writes the model, unless the one written is better.

    Better is a higher key metric of the evaluator or, on a tie or without one, a later epoch. The file
    itself holds both, so a restart cannot forget them. Attach it after the ValidationHandler.
    """

    def __init__(self, path: PathLike, loader: StudyLoader, evaluator: Any = None, interval: int = 1) -> None:
        self.path, self.loader, self.interval = Path(path), loader, interval
        self.evaluator = evaluator if getattr(evaluator, "active", True) else None
        self._written: dict[str, Any] | None = None

    def attach(self, engine: Any) -> None:
        check_storable(engine.network, self.loader)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self.save)
        engine.add_event_handler(Events.COMPLETED, self.announce)

    def save(self, engine: Any) -> None:
        epoch = engine.state.epoch
        if epoch % self.interval and epoch < engine.state.max_epochs:
            return
        training = {"epoch": epoch, "validation": None}
        if self.evaluator is not None:
            if self.evaluator.state.epoch != epoch:
                self.evaluator.run(epoch)
            value = self.evaluator.state.metrics[self.evaluator.state.key_metric_name]
            training["validation"] = None if math.isnan(value) else value
        if rank() == 0 and _merit(training) > _merit(self.written()):
            write_model(self.path, engine.network, self.loader, {"training": training})
            self._written = training
        gathered([])  # the other ranks may go on to read the file

    def written(self) -> dict[str, Any]:
        if self._written is None:
            notes = json.loads(read_tensors(self.path)["notes"]) if self.path.exists() else {}
            self._written = notes.get("training", {"epoch": 0, "validation": None})
        return self._written

    def announce(self) -> None:
        if rank() == 0:
            written = self.written()
            validation = "" if written["validation"] is None else f", validation {written['validation']:.3f}"
            print(f"Model:   {self.path} (epoch {written['epoch']}{validation})")


def _merit(training: dict[str, Any]) -> tuple[float, int]:
    return -math.inf if training["validation"] is None else training["validation"], training["epoch"]
