"""An evaluation's scores.csv, metrics.json and unreadable.csv."""

import csv
import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ignite.engine import Engine, Events

from ..distributed import gathered, rank
from ..files import PathLike, replacing, spreadsheet_text
from ..networks.provenance import LearntScans, weights_hash
from .figures import Undefined

_SHOWN = ("mean_balanced_accuracy", "pointing", "pointing_named", "miou", "mll", "mams")


class ResultsSaver:
    """Writes a row of scores for each study and, if the evaluator has metrics, those too. Undefined is null.

    The studies that could not be read go in unreadable.csv, each with its reason.
    """

    def __init__(self, output_dir: PathLike) -> None:
        self.folder = Path(str(output_dir))
        self.rows: list[tuple[str, dict[str, float]]] = []

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, lambda: self.rows.clear())
        engine.add_event_handler(Events.ITERATION_COMPLETED, self.collect)
        engine.add_event_handler(Events.COMPLETED, self.save)

    def collect(self, engine: Any) -> None:
        output = engine.state.output
        for record, scores in zip(output["records"], output["pred"].tolist(), strict=True):
            self.rows.append((record.study, dict(zip(engine.inferer.labels, scores, strict=True))))

    def save(self, engine: Any) -> None:
        rows = gathered(self.rows)
        if rank():
            return
        failures = [(record.study, reason) for record, reason in engine.state.unreadable]
        if engine.state.metrics:
            reasons: dict[str, str] = {}
            metrics = _subject(engine) | {"studies": len(rows), "unreadable": len(failures)}
            metrics |= _plain(engine.state.metrics, reasons)
            with replacing(self.folder / "metrics.json") as file:
                json.dump({**metrics, "undefined": reasons}, file, indent=2, allow_nan=False)
            _show(metrics)
            print(f"Metrics: {self.folder / 'metrics.json'}")
        write_scores(self.folder, engine.inferer.labels, rows, failures)


def write_scores(
    folder: Path,
    labels: Sequence[str],
    rows: Sequence[tuple[str, Mapping[str, float]]],
    failures: Sequence[tuple[str, str]],
) -> None:
    """scores.csv, with an empty cell for a label that a study was not asked, and unreadable.csv if it has rows."""
    with replacing(folder / "scores.csv") as file:
        (writer := csv.writer(file)).writerow(["study", *map(spreadsheet_text, labels)])
        for study, scores in rows:
            writer.writerow([spreadsheet_text(study), *(round(scores[n], 7) if n in scores else "" for n in labels)])
    print(f"Scores:  {folder / 'scores.csv'}")
    (folder / "unreadable.csv").unlink(missing_ok=True)
    if failures:
        with replacing(folder / "unreadable.csv") as file:
            csv.writer(file).writerows(map(spreadsheet_text, row) for row in [("study", "reason"), *failures])
        print(f"Unread:  {folder / 'unreadable.csv'}")


def _subject(engine: Any) -> dict[str, Any]:
    """What the figures are of."""
    state, manifests = engine.state, sorted({Path(path).absolute() for path, _ in engine.state.scored if path})
    return {
        "model": weights_hash(engine.network),
        "dataset": ", ".join(path.parent.name for path in manifests),
        "manifest": hashlib.sha256(b"".join(map(Path.read_bytes, manifests))).hexdigest() if manifests else None,
        "split": ", ".join(sorted({split or "none" for _, split in state.scored})),
        "learnt_studies": len(state.learnt) if LearntScans.of(engine.network).checksums else None,
        "left_out_as_learnt": len(state.left_out),
    }


def _plain(value: Any, reasons: dict[str, str], path: tuple[str, ...] = ()) -> Any:
    """`value` with None for NaN. The reasons for those go into `reasons`."""
    if isinstance(value, dict):
        return {name: _plain(item, reasons, (*path, name)) for name, item in value.items()}
    if isinstance(value, Undefined):
        reasons["/".join(path)] = value.reason
    return None if isinstance(value, float) and math.isnan(value) else value


def _show(metrics: dict[str, Any]) -> None:
    intervals = metrics.get("auroc_interval", {})
    lines = [(f"AUROC, {name}", value, intervals.get(name)) for name, value in metrics.get("auroc", {}).items()]
    lines.append(("mean AUROC", metrics.get("mean_auroc"), metrics.get("mean_auroc_interval")))
    for task, figures in metrics.get("exclusive", {}).items():
        lines.append((f"balanced accuracy, {task}", figures["balanced_accuracy"], None))
    lines += [(name, metrics[name], None) for name in _SHOWN if metrics.get(name) is not None]
    print(
        f"Model {metrics['model'][:12]}, on {metrics['studies']} studies of {metrics['dataset']} ({metrics['split']})"
    )
    if metrics["learnt_studies"]:
        print(f"It was trained on {metrics['learnt_studies']} of them, so these figures say nothing of new studies.")
    width = max(len(name) for name, _, _ in lines)
    for name, value, interval in lines:
        spread = "  ({:.3f} to {:.3f})".format(*interval) if interval else ""
        print(f"{name:{width}}  {'undefined' if value is None else format(value, '.3f')}{spread}")
