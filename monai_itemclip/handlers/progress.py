"""One progress bar for a whole run, with the time left."""

import sys
from typing import Any

from ignite.engine import Engine, Events
from monai.engines import Trainer
from tqdm import tqdm


class Progress:
    """For a trainer it also shows each loss term, every `interval` steps, and the evaluator's last key metric."""

    def __init__(self, title: str, interval: int = 10, evaluator: Engine | None = None) -> None:
        self.title, self.interval, self.evaluator = title, interval, evaluator

    def attach(self, engine: Any) -> None:
        if engine.state.rank == 0:
            engine.add_event_handler(Events.STARTED, self.start)
            engine.add_event_handler(Events.ITERATION_COMPLETED, self.advance)
            engine.add_event_handler(Events.COMPLETED, lambda: self.bar.close())

    def start(self, engine: Any) -> None:
        state = engine.state
        total = state.epoch_length * (state.max_epochs if isinstance(engine, Trainer) else 1)
        pause = 0.2 if sys.stderr.isatty() else 20  # a log file keeps every redraw
        self.bar = tqdm(
            desc=self.title, total=total, initial=state.iteration, mininterval=pause, maxinterval=60, smoothing=0.02
        )

    def advance(self, engine: Any) -> None:
        if isinstance(engine, Trainer) and engine.state.iteration % self.interval == 0:
            shown = {
                name: value for name, value in engine.state.output.items() if name not in ("gradient_norm", "scale")
            }
            metrics = {} if self.evaluator is None else self.evaluator.state.metrics
            shown |= {f"val_{name}": value for name, value in metrics.items() if isinstance(value, float)}
            self.bar.set_postfix({name: f"{float(value):.3f}" for name, value in shown.items()}, refresh=False)
        self.bar.update()
