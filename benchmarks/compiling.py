"""Our own training step without `compile_layers` over that with it, once it is compiled."""

import functools

from .harness import compare
from .training import DEVICE, workload


def run():
    work = functools.partial(workload, "brain_mri", "step", 2, "small" if DEVICE == "cpu" else "base", 2, 0.65)
    return compare(functools.partial(work, True), work, seconds=30)
