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
from ..files import PathLike
from ..handlers.figures import each_study
from ..metrics import Calibration
from ..records import Record
from .explanation import Explanation
from .heatmaps import file_name
from .pages import write_index
from .regions import Region
from .writing import write_explanation

_OUTPUTS = ("heatmaps", "pages", "scores")
_LISTED = 3  # uncalibrated findings of a study in the index, besides all that are present


class ExplanationSaver:
    """Writes index.html and a folder for each study. The evaluator must read from a `ScanDataset`.

    Args:
        loader, notes: the model's.
        outputs: "heatmaps" writes everything, "pages" leaves out the heatmap files, and "scores" does nothing.
        deletion, region: see `write_explanation`.
    """

    def __init__(
        self,
        output_dir: PathLike,
        loader: StudyLoader,
        notes: Mapping[str, Any],
        outputs: str = "heatmaps",
        precision: str = "fp32",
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
        self.studies: list[dict[str, Any]] = []

    def attach(self, engine: Engine) -> None:
        if self.outputs != "scores":
            engine.add_event_handler(Events.STARTED, self.start)
            engine.add_event_handler(Events.ITERATION_COMPLETED, self.explain)
            engine.add_event_handler(Events.COMPLETED, self.finish)

    def start(self, engine: Any) -> None:
        self.studies.clear()
        folder = self.folder.resolve()
        for record in getattr(getattr(engine.data_loader, "dataset", None), "records", ()):
            for source in record.series:
                if folder.is_relative_to(os.path.realpath(source.path)):
                    raise ValueError(
                        f"{self.folder} lies within the scan {source.path}, so its heatmaps would be read as series "
                        "the next time. Choose an output folder outside it."
                    )

    def explain(self, engine: Any) -> None:
        output = engine.state.output
        for number, record, embeddings in each_study(output):
            explanation = Explanation(
                engine.network,
                self.loader,
                output["batch"][number : number + 1],
                engine.inferer,
                self.calibration,
                self.precision,
                embeddings,
            )
            page = write_explanation(
                explanation,
                self.folder / _folder_name(record),
                record.study,
                self.outputs == "heatmaps",
                self.deletion,
                self.region,
                index="../index.html",
            )
            findings = [finding for finding in explanation.findings if finding.verdict == "present"]
            findings += [finding for finding in explanation.findings if finding.verdict is None][:_LISTED]
            link = quote(page.relative_to(self.folder).as_posix())
            self.studies.append({"study": record.study, "page": page, "link": link, "findings": findings})

    def finish(self, engine: Any) -> None:
        self.studies = gathered(self.studies)
        if not rank():
            unreadable = [(record.study, reason) for record, reason in engine.state.unreadable]
            write_index(self.folder / "index.html", self.studies, unreadable)
            print(f"Index:   {self.folder / 'index.html'}")
            if self.studies:
                print(f"Report:  {self.studies[0]['page']}")


def _folder_name(record: Record) -> str:
    """The hash keeps apart studies whose names differ only in case or punctuation, or that share a name."""
    identity = repr([record.study, *(os.path.abspath(source.path) for source in record.series)])
    return f"{file_name(record.study)}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}"
