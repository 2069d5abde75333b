"""Owns a run's folder: records the run, saves it as it goes, and resumes it."""

import hashlib
import importlib.metadata
import json
import os
import re
import signal
import threading
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import filelock
from ignite.engine import Engine, Events

from ..distributed import gathered, rank, ranks
from ..engines.monai_internals import running_workflow
from ..engines.trainer import ItemTrainer, TooManyUnreadable
from ..files import PathLike, replacing
from ..networks.provenance import LearntScans
from ..networks.weights import read_tensors, write_tensors

FORMAT_VERSION = 1

# These say where and how fast a run goes, not what it learns, so they may change between its starts.
_FREE = {
    *("_meta_", "imports", "initialize", "finalize", "bundle_root", "dataset_dir", "output_dir", "cache_dir"),
    *("manifest", "prompts_file", "device", "workers", "token_budget", "recompute", "precision", "resume"),
    *("eval_batch_size", "log_interval", "checkpoint_interval", "timeout_minutes", "compile_layers", "packed_kernel"),
}
_WIRING = {"train", "validate", "run"}
_SIGNALS: dict[int, str] = {signal.SIGTERM: "SIGTERM", signal.SIGINT: "Ctrl-C"}
_PACKAGES = ("monai_itemclip", "monai", "torch", "pytorch-ignite", "transformers", "numpy")


def describe_run(seed: int, **data_files: PathLike) -> dict[str, Any]:
    """The running config with its overlays and overrides, the versions, and a hash of each data file."""
    files = {name: Path(str(path)) for name, path in data_files.items()}
    return {
        "seed": seed,
        "data": {name: hashlib.sha256(path.read_bytes()).hexdigest() for name, path in files.items() if path.is_file()},
        "versions": {name: importlib.metadata.version(name) for name in _PACKAGES},
        "ranks": ranks(),
        "config": json.loads(json.dumps(running_workflow().parser.config, default=str)),
    }


class Checkpointer:
    """Writes checkpoint.pt every `interval` steps, on SIGTERM or Ctrl-C, and at the end. Attach it last.

    The same run resumes from it exactly. Any other run is refused the folder.

    Args:
        run: what `describe_run` gives; it is written to run.json.
        parts: what to save beside the network and the optimizer, such as the schedule.
        resume: a checkpoint of the same run from another folder.
    """

    def __init__(
        self,
        output_dir: PathLike,
        run: Mapping[str, Any],
        parts: Mapping[str, Any],
        interval: int = 200,
        resume: PathLike | None = None,
    ) -> None:
        if interval < 1:
            raise ValueError(f"expected a checkpoint_interval of 1 or more steps, found {interval}")
        self.folder, self.run, self.parts, self.interval = Path(str(output_dir)), run, dict(parts), interval
        self.path, self.resume = self.folder / "checkpoint.pt", None if resume is None else Path(str(resume))
        self._lock = filelock.FileLock(self.folder / ".lock", blocking=False)
        self._stopped_by, self._saved_step = "", 0
        self._previous_handlers: dict[int, Any] = {}

    def attach(self, trainer: ItemTrainer) -> None:
        self.parts |= {"network": trainer.network, "optimizer": trainer.optimizer, "sampler": trainer.sampler}
        self.parts |= {"learnt_scans": LearntScans.of(trainer.network), **trainer.remembered}
        trainer.add_event_handler(Events.STARTED, self.start)
        trainer.add_event_handler(Events.ITERATION_COMPLETED, self.after_step)
        trainer.add_event_handler(Events.EPOCH_COMPLETED, self.save_if_due)
        trainer.add_event_handler(Events.COMPLETED, self.finish)
        trainer.add_event_handler(Events.EXCEPTION_RAISED, self.fail)

    def start(self, trainer: Any) -> None:
        problem = ""
        if rank() == 0:
            try:
                self._claim()
            except (ValueError, OSError) as error:
                problem = str(error)
        if problem := gathered([problem])[0]:  # on every rank, so that none is left waiting
            raise ValueError(problem)
        if threading.current_thread() is threading.main_thread():
            self._previous_handlers = {number: signal.signal(number, self._stop) for number in _SIGNALS}
        checkpoints = [self._read(path) for path in (self.path, self.resume) if path is not None and path.exists()]
        if checkpoints:
            self._restore(trainer, max(checkpoints, key=lambda checkpoint: checkpoint["step"]))
        if len(set(gathered([trainer.state.iteration]))) > 1:
            raise ValueError(f"the ranks see different checkpoints at {self.path}; use an output_dir that all share")
        if rank() == 0:
            with replacing(self.folder / "run.json") as file:
                json.dump(self.run, file, indent=2)

    def after_step(self, trainer: Engine) -> None:
        # An epoch's last step waits for its validation, which a resumed run would otherwise skip.
        if trainer.state.iteration % (trainer.state.epoch_length or 1):
            self.save_if_due(trainer)

    def save_if_due(self, trainer: Any) -> None:
        step, cause = trainer.state.iteration, max(gathered([self._stopped_by]))
        if cause or step % self.interval == 0 or step == trainer.sampler.steps:
            self._save(trainer, step)
        if cause and step < trainer.sampler.steps:
            raise InterruptedError(f"stopped by {cause}, and saved at step {step}; the same command resumes the run")

    def finish(self, trainer: Any) -> None:
        self._release()
        if trainer.unreadable and rank() == 0:
            with replacing(self.folder / "skipped.txt") as file:
                file.writelines(f"{problem}\n" for problem in trainer.unreadable.values())
            count = len(trainer.unreadable)
            warnings.warn(f"{count} unreadable studies were skipped; see {self.folder / 'skipped.txt'}", stacklevel=2)

    def fail(self, trainer: Any, error: BaseException) -> None:
        try:
            if isinstance(error, TooManyUnreadable):
                trainer.unreadable.clear()  # they are to be repaired, and must not count against the resumed run
                self._save(trainer, trainer.state.iteration - 1)
        finally:
            self._release()
        raise error

    def _stop(self, number: int, _: object) -> None:
        if self._stopped_by and number == signal.SIGINT:
            raise KeyboardInterrupt
        self._stopped_by = _SIGNALS[number]
        if number == signal.SIGINT:  # not print, which the signal may have interrupted
            os.write(2, b"\nFinishing this step to save it. Ctrl-C again stops at once.\n")

    def _release(self) -> None:
        self._lock.release()
        while self._previous_handlers:
            signal.signal(*self._previous_handlers.popitem())

    def _claim(self) -> None:
        if self.resume is not None and not self.resume.is_file():
            raise FileNotFoundError(f"there is no checkpoint at {self.resume}; give --resume a run's checkpoint.pt")
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire()
        except filelock.Timeout as error:
            raise ValueError(
                f"another run is using {self.folder}; wait for it, or choose another output_dir"
            ) from error
        if self.path.exists() or (self.folder / "model.pt").exists():
            record = self.folder / "run.json"
            if not record.exists():
                raise ValueError(f"{self.folder} holds a model of unknown origin; choose another output_dir")
            self._require_same(json.loads(record.read_bytes()), self.folder)
        for leftover in self.folder.glob(".*.pt.*.partial"):
            leftover.unlink()

    def _require_same(self, other: Mapping[str, Any], place: Path) -> None:
        ours, theirs = (
            {**{name: value for name, value in run["config"].items() if name not in _FREE}, **run["data"]}
            for run in (self.run, other)
        )
        names = ours.keys() | theirs.keys()
        if len({run["config"].get("_meta_", {}).get("version") for run in (self.run, other)}) > 1:
            # Another version of the bundle joins the same parts in another way.
            names = {
                name for name in ours.keys() & theirs.keys() - _WIRING if not re.search(r"(^|')\$", str(theirs[name]))
            }
        if differing := sorted(name for name in names if ours.get(name) != theirs.get(name)):
            raise ValueError(
                f"{place} holds a run with a different {', '.join(differing)}. Choose another output_dir, "
                "or repeat that run's command to resume it; its run.json has the settings."
            )

    def _read(self, path: Path) -> dict[str, Any]:
        checkpoint = read_tensors(path)
        if checkpoint.get("checkpoint_version") != FORMAT_VERSION:
            raise ValueError(f"{path} is not a training checkpoint that this release reads; give a run's checkpoint.pt")
        self._require_same(json.loads(checkpoint["run"]), path)
        return checkpoint

    def _restore(self, trainer: Any, checkpoint: Mapping[str, Any]) -> None:
        for name, part in self.parts.items():
            if name in checkpoint or name != "learnt_scans":  # which the first checkpoints lack
                part.load_state_dict(checkpoint[name])
        self._saved_step = trainer.state.iteration = step = checkpoint["step"]
        trainer.state.epoch, trainer.unreadable = step // trainer.state.epoch_length, checkpoint["unreadable"]
        if rank() == 0:
            print(f"Resuming at step {step} of {trainer.sampler.steps}.")

    def _save(self, trainer: Any, step: int) -> None:
        trainer.check()
        if rank() == 0 and step > self._saved_step:
            content = {"checkpoint_version": FORMAT_VERSION, "run": json.dumps(self.run), "step": step}
            content |= {name: part.state_dict() for name, part in self.parts.items()}
            write_tensors(self.path, {**content, "unreadable": trainer.unreadable})
        self._saved_step = step
        gathered([])  # no rank may exit, and so have rank 0 killed, before the file is whole
