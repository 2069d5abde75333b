"""A map over worker processes that works alike under fork, forkserver and spawn."""

import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from time import monotonic
from types import ModuleType


def in_parallel[Task, Result](
    function: Callable[[Task], Result],
    tasks: Sequence[Task],
    workers: int,
    start_seconds: float,
    prepare: Callable[[], None] | None = None,
) -> Iterator[Result]:
    """The results in order. Workers take `start_seconds` to import what they need, so a short job gets none.

    Each calls `prepare` first.
    """
    began = monotonic()
    for done, task in enumerate(tasks):
        spent, left = monotonic() - began, len(tasks) - done
        if min(workers, left) > 1 and done and min(spent, spent / done * left) > start_seconds:
            pool = ProcessPoolExecutor(min(workers, left), initializer=_start, initargs=(prepare,))
            yield from _in_pool(pool, function, tasks[done:])
            return
        yield function(task)


def _in_pool[Task, Result](
    pool: ProcessPoolExecutor, function: Callable[[Task], Result], tasks: Sequence[Task]
) -> Iterator[Result]:
    try:
        # A new process first runs its parent's script again, all of it if that has no `__main__` guard.
        script, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
        try:
            results = pool.map(function, tasks)
        finally:
            sys.modules["__main__"] = script
        yield from results
    except BrokenProcessPool as error:
        raise ChildProcessError(
            "a worker process died, most often for want of memory. Run it again with fewer --workers."
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)


def _start(prepare: Callable[[], None] | None) -> None:
    os.environ["OMP_NUM_THREADS"] = "1"  # for a torch that is yet to be imported
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    if prepare:
        prepare()


def _end_with_parent() -> None:
    """Or the workers of a killed command would wait for ever, and with them whatever reads its output."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
