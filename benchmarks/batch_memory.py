"""Peak memory of training at a batch of 64 over that at a batch of 4, with one token budget.

Both fill the budget, and both go through the same number of studies: a heap's peak grows over its first passes.
"""

import itertools
import json

from monai_itemclip import networks
from monai_itemclip.engines import ItemTrainer, adamw
from monai_itemclip.files import shipped
from monai_itemclip.losses import ItemizedLoss

from .harness import peak_bytes, process
from .training import random_studies, with_findings

TOKEN_BUDGET, STUDIES = 3072, 128


def run():
    peaks = {}
    for batch_size in (4, 64):
        with process() as fresh:
            peaks[f"peak_mb_at_{batch_size}"] = fresh.submit(peak_mb, batch_size).result()
    return {"value": round(peaks["peak_mb_at_64"] / peaks["peak_mb_at_4"], 3), **peaks, "token_budget": TOKEN_BUDGET}


def peak_mb(batch_size):
    """Brain studies of one full-size series, through a ViT-tiny."""
    config = json.loads((shipped("bundles") / "brain_mri" / "configs" / "train.json").read_bytes())
    vision = networks.StudyEncoder(config["image_shape"], config["patch"], width=192, heads=3)
    network = networks.ItemCLIP(vision, networks.WordEncoder(512), networks.CrossAttention())
    batches = (with_findings(random_studies(config, batch_size, 1, 0.65), 4) for _ in itertools.count())
    optimizer = adamw(network, 1e-4, 0.2)
    ItemTrainer(
        "cpu", STUDIES // batch_size, batches, network, optimizer, ItemizedLoss(), TOKEN_BUDGET, epoch_length=1
    ).run()
    return peak_bytes() >> 20
