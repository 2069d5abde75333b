"""Times two workloads in turn, each in a process of its own so that their peak memories stay apart."""

import multiprocessing
import resource
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil
import torch

PAIRS, SECONDS = 7, 60  # as many pairs as start within this time

_state = {}


def process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def peak_bytes():
    status = Path("/proc/self/status")
    if status.exists():  # Linux's ru_maxrss starts from the parent's
        return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _build(make):
    _state.update(work=make(), before=psutil.Process().memory_info().rss)


def _time():
    start = time.perf_counter()
    _state["work"]()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def _memory():
    if torch.cuda.is_initialized():
        return {"peak_mb": torch.cuda.max_memory_allocated() >> 20}
    return {"peak_mb": peak_bytes() >> 20, "extra_mb": (peak_bytes() - _state["before"]) >> 20}


def compare(ours, baseline, seconds=SECONDS):
    """Each argument is a picklable function that returns the work to time. Both run once untimed first."""
    with process() as first, process() as second:
        sides = {"ours": first, "baseline": second}
        for side, make in zip(sides.values(), (ours, baseline), strict=True):
            side.submit(_build, make).result()
            side.submit(_time).result()
        pairs = []
        while len(pairs) < PAIRS and sum(sum(pair.values()) for pair in pairs) < seconds:
            pairs.append({name: side.submit(_time).result() for name, side in sides.items()})
            print(", ".join(f"{name} {taken:.3f} s" for name, taken in pairs[-1].items()), file=sys.stderr)
        result = {"value": round(statistics.median(pair["baseline"] / pair["ours"] for pair in pairs), 2)}
        for name, side in sides.items():
            result[f"{name}_seconds"] = round(statistics.median(pair[name] for pair in pairs), 3)
            result |= {f"{name}_{key}": value for key, value in side.submit(_memory).result().items()}
    return {**result, "pairs": len(pairs), "threads": torch.get_num_threads()}
