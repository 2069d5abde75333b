"""Runs a table of bundle runs in this process. A table is a JSON file:

bundle: its name under bundles/.
overlays: configs that follow train.json, from the repository's root.
train, evaluate: overrides for every run (optional).
rows: {name: its overrides for training}. Two keys of a row are the runner's own: "overlays", which follow the table's,
    and "noise", the arguments of `with_noise` for the training split, which is spoilt afresh for each seed.
splits: those to evaluate; "val+test" is both as one.
columns: {heading: "split/key/key"}, a path into that split's metrics.json, or to a figure of figures.py.
"""

import hashlib
import json
import re
import statistics
import time
from pathlib import Path

from monai.bundle import ConfigWorkflow

from monai_itemclip.data import read_manifest, with_noise, write_records
from monai_itemclip.files import replacing

from .figures import from_audit, from_scores

ROOT = Path(__file__).resolve().parent.parent


class Table:
    def __init__(self, path, dataset_dir, output_dir, rows=None):
        self.spec = json.loads(Path(path).read_bytes())
        self.dataset_dir, self.output_dir, self.rows = Path(dataset_dir), Path(output_dir), rows or self.spec["rows"]
        if unknown := [row for row in self.rows if row not in self.spec["rows"]]:
            raise ValueError(f"{path} has no row {unknown[0]!r}; choose from {list(self.spec['rows'])}")
        self.configs = ROOT / "bundles" / self.spec["bundle"] / "configs"

    def run(self, seeds):
        """Seed by seed, so that a table that is cut short has all its rows."""
        for seed in seeds:
            for row in self.rows:
                if self.result(row, seed) is None:
                    self._run(row, seed)

    def result(self, row, seed):
        path = self.folder(row, seed) / "result.json"
        return json.loads(path.read_bytes()) if path.exists() else None

    def markdown(self, seeds):
        columns = {**self.spec["columns"], "CPU seconds": "cpu_seconds"}
        lines = [["", "Seeds", *columns], ["---"] * (2 + len(columns))]
        for row in self.rows:
            results = [result for seed in seeds if (result := self.result(row, seed))]
            cells = [_spread([_at(result, path) for result in results]) for path in columns.values()]
            lines.append([row, str(len(results)), *cells])
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)

    def _overlays(self, row):
        return [ROOT / overlay for overlay in (*self.spec["overlays"], *self.spec["rows"][row].get("overlays", ()))]

    def _settings(self, row, seed):
        settings = {**self.spec.get("train", {}), **self.spec["rows"][row], "seed": seed}
        return {name: value for name, value in settings.items() if name != "overlays"}

    def folder(self, row, seed):
        """Named after the overlays, overrides and data too, so that a change of them never meets an old result."""
        settings = json.dumps([self._settings(row, seed), self.spec.get("evaluate"), self.spec["splits"]])
        files = [*self._overlays(row), self.dataset_dir / "manifest.jsonl", self.dataset_dir / "prompts.json"]
        digest = hashlib.sha256(b"".join([settings.encode(), *map(Path.read_bytes, files)])).hexdigest()[:8]
        return self.output_dir / "_".join([*re.findall(r"\w+", row.lower()), str(seed), digest])

    def _run(self, row, seed):
        folder, start = self.folder(row, seed), time.process_time()
        print(f"{row}, seed {seed}: {folder}", flush=True)
        settings = self._settings(row, seed)
        manifest = self.dataset_dir
        if noise := settings.pop("noise", None):
            archive = read_manifest(self.dataset_dir)
            noisy = with_noise([record for record in archive if record.split == "train"], **noise, seed=seed)
            write_records(folder / "noisy.jsonl", [*noisy, *(record for record in archive if record.split != "train")])
            manifest = settings["manifest"] = str(folder / "noisy.jsonl")
        self._bundle([self.configs / "train.json", *self._overlays(row)], folder, settings)
        result = {"cpu_seconds": time.process_time() - start}  # since the last start, if it was resumed
        for split in self.spec["splits"]:
            settings = {**self.spec.get("evaluate", {}), "model": str(folder / "model.pt"), "split": split.split("+")}
            self._bundle([self.configs / "evaluate.json"], folder / split, settings)
            result[split] = json.loads((folder / split / "metrics.json").read_bytes())
            result[split] |= from_scores(folder / split / "scores.csv", read_manifest(self.dataset_dir))
        audited = (folder / "audit").exists()
        result["audit"] = from_audit(folder, self.dataset_dir, manifest, self.output_dir / "cache") if audited else None
        with replacing(folder / "result.json") as file:
            json.dump(result, file, indent=2)

    def _bundle(self, configs, folder, settings):
        paths = {"dataset_dir": self.dataset_dir, "output_dir": folder, "cache_dir": self.output_dir / "cache"}
        settings = {**{name: str(path) for name, path in paths.items()}, **settings}
        workflow = ConfigWorkflow(list(map(str, configs)), logging_file=False, **settings)
        workflow.initialize()
        workflow.run()
        workflow.finalize()


def _at(result, path):
    for key in path.split("/"):
        if result is not None and key not in result:
            raise ValueError(f"the column {path!r} asks for {key!r}, and there the results have {list(result)}")
        result = None if result is None else result[key]
    return result


def _spread(values):
    if not values or None in values:
        return "-"
    digits = 0 if min(values) >= 10 else 3
    deviation = f" ± {statistics.stdev(values):.{digits}f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.{digits}f}{deviation}"
