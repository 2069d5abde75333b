"""Which studies each step and each rank gets, and the workers that fetch them."""

import gc
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Sampler

from ..distributed import rank, ranks
from ..records import Record
from ..structures import StudyBatch
from .dataset import StudyDataset

MAX_WORKERS = 60
# A forkserver's workers would each import torch and MONAI and copy the data set, for every validation anew.
START_METHODS = {"forkserver": "fork"}
# Workers read two batches ahead each, and ranks must agree on a deal. So a size counts only once it is this old.
_LAG = 2 * MAX_WORKERS + 8


class StepSampler(Sampler):
    """This rank's share of each batch of a whole run, from step `start` on.

    It is one stream, so that workers read ahead across epochs. Every batch is full, since the loss depends on
    its size; the studies that an epoch leaves over differ each time. Ranks get about equal numbers of tokens:
    as counted, for a study that the run has met, and otherwise as its number of series suggests.

    `draw_rates`, if set, is asked at each epoch how often to draw each study; see `Method.draw_rates`. The stream
    then ends with each epoch, so that nothing is read ahead by old rates. The trainer moves `start` on.
    """

    def __init__(self, records: Sequence[Record], batch_size: int, epochs: int, seed: int = 0) -> None:
        if batch_size < 2 or len(records) < 2 or epochs < 1:
            raise ValueError(
                "training contrasts studies, so it needs at least 2 of them, a batch_size of at least 2 and an epoch; "
                f"found {len(records)} studies, a batch_size of {batch_size} and {epochs} epochs"
            )
        self.records, self.batch_size, self.seed = records, min(batch_size, len(records)), seed
        self.epoch_length = len(records) // self.batch_size
        self.steps, self.start = epochs * self.epoch_length, 0
        self.draw_rates: Callable[[int], np.ndarray | None] | None = None
        self._places = {record.study: index for index, record in enumerate(records)}
        self._series = np.array([len(record.series) for record in records])
        self._tokens, self._counted_at = np.zeros(len(records), np.int64), np.full(len(records), self.steps)

    def __len__(self) -> int:
        return self.steps - self.start

    def __iter__(self) -> Iterator[list[tuple[int, int, int]]]:
        for epoch in range(self.start // self.epoch_length, self.steps // self.epoch_length):
            for step, chosen in enumerate(self._batches(epoch), epoch * self.epoch_length):
                if step >= self.start:
                    if ranks() > 1:
                        chosen = chosen[dealt(self.sizes(chosen, step), ranks()) == rank()]
                    yield [(index, self.seed, step) for index in chosen.tolist()]
            if self.draw_rates is not None:
                return

    def _batches(self, epoch: int) -> np.ndarray:
        random, total = np.random.default_rng([self.seed, epoch]), self.epoch_length * self.batch_size
        order = random.permutation(len(self.records))
        if self.draw_rates is None or (rates := self.draw_rates(epoch)) is None:
            return order[:total].reshape(self.epoch_length, -1)
        if rates.shape != order.shape or not (np.isfinite(rates).all() and rates.min() >= 0 and rates.any()):
            raise ValueError(f"expected a draw rate of 0 or more for each of {len(order)} studies, found {rates}")
        visits = _capped(rates[order], total, self.epoch_length)
        drawn = visits.cumsum().searchsorted(np.arange(total) + random.random(), "right").clip(max=len(order) - 1)
        # Dealt like cards, so that no batch holds a study twice.
        return random.permutation(order[drawn].reshape(-1, self.epoch_length).T)

    def sizes(self, chosen: np.ndarray, step: int) -> np.ndarray:
        tokens, series, counted = self._tokens[chosen], self._series[chosen], self._counted_at[chosen] + _LAG <= step
        each = tokens[counted].sum() / series[counted].sum() if counted.any() else 1
        return np.where(counted, tokens, each * series)

    def note_sizes(self, tokens: Mapping[str, int], step: int) -> None:
        for study, count in tokens.items():
            if not self._tokens[index := self._places[study]]:
                self._tokens[index], self._counted_at[index] = count, step

    def state_dict(self) -> dict[str, Any]:
        return {"tokens": torch.from_numpy(self._tokens), "counted_at": torch.from_numpy(self._counted_at)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._tokens, self._counted_at = state["tokens"].numpy(), state["counted_at"].numpy()


def _capped(rates: np.ndarray, total: int, most: int) -> np.ndarray:
    """`total` divided in proportion to `rates`, but evened out as far as it takes for none to pass `most`."""
    visits, even = rates * (total / rates.sum()), total / len(rates)
    return visits if visits.max() <= most else even + (visits - even) * (most - even) / (visits.max() - even)


def dealt(sizes: np.ndarray, hands: int) -> np.ndarray:
    """Each item's hand: the largest item first, to whichever holds least."""
    loads, owners = np.zeros(hands), np.empty(len(sizes), int)
    for item in np.argsort(-sizes, kind="stable"):
        owners[item] = loads.argmin()
        loads[owners[item]] += sizes[item]
    return owners


def study_batches(
    dataset: StudyDataset, sampler: Iterable[list] | None = None, batch_size: int = 1, workers: int = 0
) -> DataLoader:
    """A loader of packed batches: the sampler's, or else each study once over all ranks, `batch_size` at a time."""
    if workers > MAX_WORKERS or batch_size < 1:
        raise ValueError(
            f"expected up to {MAX_WORKERS} workers and a batch of 1 or more, found {workers}, {batch_size}"
        )
    if workers:
        gc.freeze()  # a collection in any of the processes would touch, and so copy, every object that they share
    share = range(len(dataset) * rank() // ranks(), len(dataset) * (rank() + 1) // ranks())
    # A rank with no studies gets one empty batch, since MONAI would skip its run and the others would wait.
    in_order = [share[start : start + batch_size] for start in range(0, len(share) or 1, batch_size)]
    method = multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
    return DataLoader(
        dataset,
        batch_sampler=in_order if sampler is None else sampler,  # type: ignore[arg-type]
        num_workers=workers,
        multiprocessing_context=START_METHODS.get(method, method) if workers else None,
        collate_fn=StudyBatch.join,
        pin_memory=torch.cuda.is_available(),
        worker_init_fn=_start_worker,
        generator=torch.Generator(),  # or starting the loader would draw from the global stream
    )


def _start_worker(_: int) -> None:
    gc.freeze()  # a worker that was spawned, not forked, has objects of its own
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches every process too
    if hasattr(signal, "sigwaitinfo"):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        threading.Thread(target=_obey_parent_only, daemon=True).start()


def _obey_parent_only() -> None:
    """A scheduler signals every process of a job, and a worker's death would break the step that is to be saved."""
    trainer: Any = multiprocessing.parent_process()  # under a forkserver, os.getppid() is the server
    while signal.sigwaitinfo([signal.SIGTERM]).si_pid != trainer.pid:
        pass
    os._exit(0)
