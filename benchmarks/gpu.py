"""All that needs a GPU, meant for under 10 minutes: `python -m benchmarks.gpu`. It has not been run on one.

It checks each way of running a step against float64 on the CPU, and that a step never waits for the device. Then it
times the table at base size, and a large step with each option as a share of the card's bfloat16 rate.
"""

import argparse
import itertools
import json
import sys
import time

import torch

from monai_itemclip import networks
from monai_itemclip.data import PairSampler
from monai_itemclip.engines import ItemTrainer, adamw, speed_up
from monai_itemclip.losses import ItemizedLoss

from . import training
from .__main__ import BENCHMARKS

OPTIONS = {
    "portable": {},
    "packed_kernel": {"packed_kernel": True},
    "compile_layers": {"compile_layers": True},
    "both": {"packed_kernel": True, "compile_layers": True},
}
TOLERANCE = {"fp32": 1e-3, "bf16": 0.1}  # of the gradient's norm
STUDIES = 32
_SMALL = {"image_shape": [16, 64, 64], "patch": [4, 8, 8]}


def small_trainer(device, precision="bf16", dtype=torch.float32, **options):
    """With no random mask and no choice of key tokens, since devices draw differently and break ties differently."""
    torch.manual_seed(0)
    vision = networks.StudyEncoder(*_SMALL.values(), width=128, depth=3, heads=2, embedding=64, local="slab")
    network = networks.ItemCLIP(vision, networks.WordEncoder(64), networks.CrossAttention(64), bias=-3)
    network = speed_up(network.to(device, dtype), **options)
    optimizer, sampler = adamw(network, 1e-4, 0.1), PairSampler(4, 1.0, 1.0)
    return ItemTrainer(
        device, 1, [None], network, optimizer, ItemizedLoss(1), 600, 1.0, precision, prepare_batch=sampler
    )


def differences(device, variants):
    """Each variant's error in the gradient, over the gradient's norm."""
    batch = training.with_findings(training.random_studies(_SMALL, 4, 2, 0.65), 4)

    def gradient(trainer):
        trainer.backward(trainer.prepare_batch(batch, trainer.state.device)[0])
        return torch.cat([each.grad.flatten().double().cpu() for each in trainer.network.parameters()])

    exact = gradient(small_trainer("cpu", "fp32", torch.float64))
    return {
        name: float((gradient(small_trainer(device, **settings)) - exact).norm() / exact.norm())
        for name, settings in variants.items()
    }


def large_step(recipe, series, body, peak, **options):
    """Studies a second, and the share of `peak` in the vision tower's products, less what drop path skips."""
    config = training.recipe_config(recipe)
    batch = training.random_studies(config, STUDIES, series, body).pin_memory()
    network = speed_up(training.full_network(config, "base"), **options)
    batches = (training.with_findings(batch, 4) for _ in itertools.count())
    trainer = training.trainer(config, network, batches)
    for _ in range(3):
        trainer.run()
    torch.cuda.synchronize()
    start, steps = time.perf_counter(), 5
    torch.cuda.set_sync_debug_mode("error")
    for each in itertools.islice(batches, steps):
        trainer._iteration(trainer, each)
    torch.cuda.set_sync_debug_mode("default")
    torch.cuda.synchronize()
    seconds = (time.perf_counter() - start) / steps
    return {"studies_a_second": STUDIES / seconds, "share_of_peak": step_flops(network.vision, batch) / seconds / peak}


def step_flops(vision, batch):
    width, tokens = vision.stem.out_features, sum(batch.lengths)
    squares = {
        "slab": sum(slab**2 for series in batch.series for slab in series.slabs),
        "series": sum(series.length**2 for series in batch.series),
        "study": sum(length**2 for length in batch.lengths),
    }
    layers = zip(vision.scopes, vision.drop_rates, strict=True)
    products = sum((1 - rate) * (12 * width**2 * tokens + 2 * width * squares[scope]) for scope, rate in layers)
    return 6 * products + tokens * (4 * vision.stem.weight.numel() + 6 * vision.projection.weight.numel())


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--peak", type=float, default=989, help="dense bfloat16 TFLOPS (default: an H100 SXM's)")
    peak = 1e12 * parser.parse_args().peak
    if not torch.cuda.is_available():
        parser.exit(1, "error: torch finds no GPU; `python -m benchmarks` runs on a CPU\n")

    def show(name, figures):
        print(json.dumps({"name": name, **figures}), flush=True)

    errors = differences("cuda", {"fp32": {"precision": "fp32"}, **OPTIONS})
    show("gradient_error", {"card": torch.cuda.get_device_name(), **errors})
    if wrong := [name for name, error in errors.items() if not error < TOLERANCE.get(name, TOLERANCE["bf16"])]:
        sys.exit(f"error: the gradient is wrong with {', '.join(wrong)}")
    for name, (module, arguments) in BENCHMARKS.items():
        if module == "training":
            show(name, training.run(**arguments))
    for work, (name, options) in itertools.product([("brain_mri", 4, 0.65), ("chest_ct", 1, 0.7)], OPTIONS.items()):
        show(f"{work[0]}, {name}", large_step(*work, peak, **options))


if __name__ == "__main__":
    main()
