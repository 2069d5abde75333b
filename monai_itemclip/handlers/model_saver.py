"""Writes model.pt during training."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

from ignite.engine import Engine, Events

from ..data import StudyLoader
from ..files import PathLike
from ..networks import write_model


class ModelSaver:
    """Every `interval` epochs and after the last, writes the model unless it validates worse than the one written.

    Attach it after the ValidationHandler. With no evaluator, or no defined metric, the latest weights are kept.
    """

    def __init__(self, path: PathLike, loader: StudyLoader, evaluator: Engine | None = None, interval: int = 1) -> None:
        self.path, self.loader, self.evaluator, self.interval = Path(path), loader, evaluator, interval
        self.best, self.epoch = -math.inf, 0

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.EPOCH_COMPLETED, self.save)
        engine.add_event_handler(Events.COMPLETED, self.announce)

    def save(self, engine: Any) -> None:
        epoch = engine.state.epoch
        if epoch % self.interval and epoch < engine.state.max_epochs:
            return
        if self.evaluator is not None:
            evaluator: Any = self.evaluator
            if evaluator.state.epoch != epoch:
                evaluator.run(epoch)
            value = evaluator.state.metrics[evaluator.state.key_metric_name]
            if value < self.best:
                return
            self.best = self.best if math.isnan(value) else value
        self.epoch = epoch
        write_model(self.path, engine.network, self.loader)

    def announce(self) -> None:
        validation = f", validation {self.best:.3f}" if math.isfinite(self.best) else ""
        print(f"Model:   {self.path} (epoch {self.epoch}{validation})")

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best, "epoch": self.epoch}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.best, self.epoch = state["best"], state["epoch"]
