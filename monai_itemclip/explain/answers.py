"""Every answer in a folder, whichever run gave it. The folder's index and table are written from them."""

import itertools
import json
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock

from ..files import replacing
from ..handlers.results import write_scores
from .pages import write_index

_LISTED = 3  # uncalibrated findings of a study in the index, besides all that are present
_FILES = ("answers.json", "index.html", "scores.csv", "unreadable.csv")


class Answers:
    """`model` names the weights and their calibration. Scores of two models never share a table."""

    def __init__(self, folder: Path, model: str, prompts: Mapping[str, Sequence[str]]) -> None:
        self.folder, self.model, self.prompts = folder, model, {label: list(own) for label, own in prompts.items()}
        self.lock = filelock.FileLock(folder / ".lock")

    def earlier(self) -> dict[str, Any]:
        """The answers that ours can join. Any others are set aside, under a number."""
        with self.lock:
            try:
                path = self.folder / _FILES[0]
                stored: Any = json.loads(path.read_bytes()) if path.exists() else {"model": None}
                if (
                    stored["model"] == self.model
                    and self.prompts | stored["prompts"] == stored["prompts"] | self.prompts
                ):
                    return stored
            except (ValueError, KeyError, TypeError) as error:
                raise ValueError(f"{path} is not from an earlier run. Move it, or choose another folder.") from error
            if files := [file for name in _FILES if (file := self.folder / name).exists()]:
                number = next(n for n in itertools.count(1) if not any(self.folder.glob(f"*.{n}.*")))
                for file in files:
                    file.rename(file.with_suffix(f".{number}{file.suffix}"))
                kept = self.folder / f"scores.{number}.csv"
                warnings.warn(
                    f"earlier answers are of another model or other prompts, and stay in {kept}", stacklevel=2
                )
            return self._store({}, {})

    def add(self, studies: Sequence[tuple[str, dict[str, Any]]]) -> None:
        """Each is a folder's name, with "study" and any of "scores", "findings" (by label), "link" and "reason"."""
        with self.lock:
            stored = self.earlier()
            for key, new in studies:
                old = stored["studies"].get(key, {}) | {"reason": None}
                merged = {name: old.get(name, {}) | new.get(name, {}) for name in ("scores", "findings")}
                stored["studies"][key] = old | new | merged
            self._write(**self._store(stored["prompts"] | self.prompts, stored["studies"]))

    def _store(self, prompts: dict[str, Any], studies: dict[str, Any]) -> dict[str, Any]:
        with replacing(self.folder / _FILES[0], durable=False) as file:
            file.write(json.dumps(stored := {"model": self.model, "prompts": prompts, "studies": studies}))
        return stored

    def _write(self, model: str, prompts: dict[str, Any], studies: dict[str, Any]) -> None:
        names = Counter(row["study"] for row in studies.values())  # two runs may each have met a ct.nii.gz
        rows = [row | {"study": key if names[row["study"]] > 1 else row["study"]} for key, row in studies.items()]
        failures = [(row["study"], row["reason"]) for row in rows if row["reason"]]
        write_scores(
            self.folder, [*prompts], [(row["study"], row["scores"]) for row in rows if row["scores"]], failures
        )
        if (pages := [row | {"findings": _listed(row)} for row in rows if "link" in row]) or failures:
            write_index(self.folder / "index.html", pages, failures)
            print(f"Index:   {self.folder / 'index.html'}")


def _listed(row: Mapping[str, Any]) -> list[dict[str, Any]]:
    findings = sorted(row["findings"].values(), key=lambda finding: -finding["score"])
    uncalibrated = [finding for finding in findings if finding["verdict"] is None]
    return [finding for finding in findings if finding["verdict"] == "present"] + uncalibrated[:_LISTED]
