"""The evaluator's handler that explains each study, and writes the batch's index."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ignite.engine import Engine, Events

from ..data import StudyLoader
from ..distributed import gathered, rank
from ..engines.scorer import Scorer
from ..files import PathLike
from ..handlers.figures import each_study
from ..metrics import Calibration
from ..networks.provenance import weights_hash
from ..records import Record
from .answers import Answers
from .explanation import Explanation
from .heatmaps import file_name
from .regions import Region
from .writing import PAGE, write_explanation

_OUTPUTS = ("heatmaps", "pages", "scores")


class ExplanationSaver:
    """Writes a folder for each study, and adds it to index.html and scores.csv. Pages need a `ScanDataset`.

    Args:
        loader, notes: the model's.
        outputs: "heatmaps" writes everything, "pages" leaves out the heatmap files, and "scores" the pages too.
        precision: by default the evaluator's.
        deletion, region: see `write_explanation`.
    """

    def __init__(
        self,
        output_dir: PathLike,
        loader: StudyLoader,
        notes: Mapping[str, Any],
        outputs: str = "heatmaps",
        precision: str | None = None,
        deletion: bool = False,
        region: Region | None = None,
    ) -> None:
        if outputs not in _OUTPUTS or not isinstance(deletion, bool):
            raise ValueError(
                f"expected outputs to be one of {', '.join(_OUTPUTS)} and deletion to be True or False, "
                f"found {outputs!r} and {deletion!r}"
            )
        self.folder, self.loader, self.calibration = Path(str(output_dir)), loader, Calibration.from_notes(notes)
        self.outputs, self.precision, self.deletion, self.region = outputs, precision, deletion, region
        self.studies: list[tuple[str, dict[str, Any]]] = []

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self.start)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self.explain)
        engine.add_event_handler(Events.COMPLETED, self.finish)

    def start(self, engine: Any) -> None:
        self.studies = []
        folder = self.folder.resolve()
        for record in (
            getattr(getattr(engine.data_loader, "dataset", None), "records", ()) if self.outputs != "scores" else ()
        ):
            for source in record.series:
                if folder.is_relative_to(os.path.realpath(source.path)):
                    raise ValueError(
                        f"{self.folder} lies within the scan {source.path}, so its heatmaps would be read as series "
                        "the next time. Choose an output folder outside it."
                    )
        self.answers = Answers(
            self.folder, weights_hash(engine.network) + self.calibration.hash(), engine.inferer.prompts
        )
        self.answers.earlier()

    def explain(self, engine: Any) -> None:
        output = engine.state.output
        scorer = Scorer(engine.network, engine.inferer, self.precision or engine.scorer.precision)
        for number, record, embeddings in each_study(output):
            scores = dict(zip(engine.inferer.labels, output["pred"][number].tolist(), strict=True))
            self.studies.append((_folder_name(record), answer := {"study": record.study, "scores": scores}))
            if self.outputs == "scores":
                continue
            study = output["batch"][number : number + 1]
            explanation = Explanation(scorer, self.loader, study, self.calibration, embeddings)
            page = write_explanation(
                explanation,
                self.folder / _folder_name(record),
                record.study,
                self.outputs == "heatmaps",
                self.deletion,
                self.region,
                index="../index.html",
            )
            answer["link"] = quote(page.relative_to(self.folder).as_posix())
            answer["findings"] = {
                finding.label: {name: getattr(finding, name) for name in ("label", "score", "probability", "verdict")}
                for finding in explanation.findings
            }

    def finish(self, engine: Any) -> None:
        self.studies = gathered(self.studies)
        if not rank():
            failures = [(_folder_name(r), {"study": r.study, "reason": why}) for r, why in engine.state.unreadable]
            self.answers.add(self.studies + failures)
            if self.studies and self.outputs != "scores":
                print(f"Report:  {self.folder / self.studies[0][0] / PAGE}")


def _folder_name(record: Record) -> str:
    """The hash keeps apart studies whose names differ only in case or punctuation, or that share a name."""
    identity = repr([record.study, *(os.path.abspath(source.path) for source in record.series)])
    return f"{file_name(record.study)}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}"
