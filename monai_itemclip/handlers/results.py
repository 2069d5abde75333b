"""An evaluation's scores.csv and metrics.json."""

from __future__ import annotations

import csv
import json
import math
from pathlib import Path
from typing import Any

from ignite.engine import Engine, Events

from ..distributed import gathered, rank
from ..files import PathLike, replacing, spreadsheet_text


class ResultsSaver:
    """Writes a row of scores for each study and, if the evaluator has metrics, those too. Undefined is null.

    The studies that could not be read go in unreadable.csv, each with its reason.
    """

    def __init__(self, output_dir: PathLike) -> None:
        self.folder = Path(str(output_dir))
        self.rows: list[list[Any]] = []

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, lambda: self.rows.clear())
        engine.add_event_handler(Events.ITERATION_COMPLETED, self.collect)
        engine.add_event_handler(Events.COMPLETED, self.save)

    def collect(self, engine: Any) -> None:
        output = engine.state.output
        for record, scores in zip(output["records"], output["pred"].tolist(), strict=True):
            self.rows.append([spreadsheet_text(record.study), *(round(score, 7) for score in scores)])

    def save(self, engine: Any) -> None:
        self.rows = gathered(self.rows)
        if rank():
            return
        failures = [[record.study, reason] for record, reason in engine.state.unreadable]
        (self.folder / "unreadable.csv").unlink(missing_ok=True)
        if failures:
            with replacing(self.folder / "unreadable.csv") as file:
                csv.writer(file).writerows(map(spreadsheet_text, row) for row in [["study", "reason"], *failures])
            print(f"Unread:  {self.folder / 'unreadable.csv'}")
        with replacing(self.folder / "scores.csv") as file:
            csv.writer(file).writerows([["study", *map(spreadsheet_text, engine.inferer.labels)], *self.rows])
        if metrics := _defined(engine.state.metrics):
            with replacing(self.folder / "metrics.json") as file:
                json.dump({"studies": len(self.rows), **metrics}, file, indent=2, allow_nan=False)
            for name, value in {**metrics.get("auroc", {}), "mean AUROC": metrics.get("mean_auroc")}.items():
                print(f"{name:40} {'undefined' if value is None else format(value, '.3f')}")
            print(f"Metrics: {self.folder / 'metrics.json'}")
        print(f"Scores:  {self.folder / 'scores.csv'}")


def _defined(metrics: dict[str, Any]) -> dict[str, Any]:
    return {name: None if isinstance(value, float) and math.isnan(value) else value for name, value in metrics.items()}
