"""What confidence adds to a training step, as a fraction of it.

The addition is lost in the variation between two large steps, so it is timed on tiny towers, where it is the same
work, with each step's share of the fit at the end of an epoch. It is then set against the step of `step_brain_4`.
"""

import dataclasses
import itertools
import statistics
import time

import torch

from monai_itemclip import networks
from monai_itemclip.confidence.alarms import groups
from monai_itemclip.data import Ledger
from monai_itemclip.handlers import Confidence

from . import training

ARCHIVE, PAIRS = 2000, 100


def run():
    config = training.recipe_config("brain_mri")
    small = config | {"image_shape": [16, 64, 64], "patch": [4, 8, 8]}

    def tiny_network():
        vision = networks.StudyEncoder(small["image_shape"], small["patch"], width=64, depth=1, heads=2, embedding=64)
        return networks.ItemCLIP(vision, networks.WordEncoder(64), networks.CrossAttention(64)).to(training.DEVICE)

    added, tiny_step = added_seconds(small, tiny_network, 8)
    batch = training.random_studies(config, 2, 4, 0.65)
    size = "small" if training.DEVICE == "cpu" else "base"
    batches = (training.with_findings(batch, 4) for _ in itertools.count())
    step = training.trainer(config, training.full_network(config, size), batches).run
    step_seconds = min(timed(step) for _ in range(2))
    return {
        "value": round(added / step_seconds, 5),
        "added_ms": round(1000 * added, 2),
        "step_seconds": round(step_seconds, 2),
        "of_a_small_json_step": round(added / tiny_step, 4),
    }


def added_seconds(config, network, studies):
    """Two trainers of tiny towers in turn, with the handler and without."""
    batch = training.with_findings(training.random_studies(config, studies, 1, 0.65), 4)
    others = (dataclasses.replace(batch.records[n % studies], study=f"other {n}") for n in range(ARCHIVE - studies))
    ledger = Ledger([*batch.records, *others])
    plain, weighted = (
        training.trainer(config, network(), [batch], handlers) for handlers in ([], [Confidence(ledger, -1, 0)])
    )
    pairs = [[timed(trainer._iteration, trainer, batch) for trainer in (plain, weighted)] for _ in range(PAIRS)]
    ledger.tally += 1
    fit = timed(lambda: (ledger.end_pass(), groups(ledger)))
    added = statistics.median(second - first for first, second in pairs) + fit * studies / ARCHIVE
    return added, statistics.median(first for first, _ in pairs)


def timed(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start
