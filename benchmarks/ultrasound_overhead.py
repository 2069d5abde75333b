"""What the graph and the semantic loss add to a plain CLIP step, and the soft target against a loop over pairs.

Two whole steps differ by less than their noise. So the added time is the difference between two steps whose towers
are tiny, at the same batch and embedding, and it is divided by a whole step with ViT-B/16 and BERT.
"""

import dataclasses
import itertools
import statistics
import time

import numpy as np
import torch

from monai_itemclip import networks
from monai_itemclip.data import CaptionSampler
from monai_itemclip.engines import ItemTrainer, adamw
from monai_itemclip.losses import UltrasoundLoss
from monai_itemclip.records import Record
from monai_itemclip.reports import read_taxonomy

from .training import DEVICE, full_network, new_texts, random_studies

STUDIES = 256 if DEVICE == "cuda" else 4
FULL = {"image_shape": [1, 224, 224], "patch": [1, 16, 16], "local": "series", "drop_path": 0.2}
FULL |= {"series_names": None, "frozen_text": False}
TINY = {"image_shape": [1, 16, 16], "patch": [1, 16, 16]}
TAXONOMY = read_taxonomy()


def seconds(work, repeats):
    """The median after one untimed call: of CPU time on one thread, and else of wall time."""
    clock = time.process_time if DEVICE == "cpu" and torch.get_num_threads() == 1 else time.perf_counter
    times = []
    for _ in range(1 + repeats):
        start = clock()
        work()
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        times.append(clock() - start)
    return statistics.median(times[1:])


def random_attributes(random):
    """One or two labels of every type."""
    return {
        kind: random.choice(list(entry["labels"]), random.integers(1, 3), replace=False).tolist()
        for kind, entry in TAXONOMY.types.items()
    }


def looped_target(cases):
    """The definition, pair by pair, over half the matrix."""
    similarity, target = TAXONOMY.similarity.tolist(), np.eye(len(cases))
    cases = [
        [[TAXONOMY.numbers[kind, label] for label in case.get(kind, ())] for kind in TAXONOMY.types] for case in cases
    ]
    for (row, first), (column, second) in itertools.combinations(enumerate(cases), 2):
        means = [
            sum(similarity[a][b] for a in ours for b in theirs) / (len(ours) * len(theirs)) if ours and theirs else 0
            for ours, theirs in zip(first, second, strict=True)
        ]
        target[row, column] = target[column, row] = sum(means) / len(means)
    return target


def step(config, vision, text, parts):
    batch, random = random_studies(config, STUDIES, 1, 1.0), np.random.default_rng(0)
    records = [Record(str(n), (), findings=new_texts(2), attributes=random_attributes(random)) for n in range(STUDIES)]
    studies = [dataclasses.replace(study, record=record) for study, record in zip(batch.studies, records, strict=True)]
    batches = itertools.repeat(dataclasses.replace(batch, studies=tuple(studies)))
    network = networks.ItemCLIP(vision, networks.GraphTextEncoder(text, TAXONOMY.types) if parts else text, None)
    network.to(DEVICE)
    loss, sampler = UltrasoundLoss(semantic_weight=float(parts)), CaptionSampler(TAXONOMY, findings=False)
    optimizer = adamw(network, 1e-4, 0.2)
    return ItemTrainer(DEVICE, 1, batches, network, optimizer, loss, 1 << 16, prepare_batch=sampler, epoch_length=1).run


def tiny_step(parts):
    vision = networks.StudyEncoder(TINY["image_shape"], TINY["patch"], width=8, depth=1, heads=1)
    return step(TINY, vision, networks.WordEncoder(512, 8, 64), parts)


def run():
    random, sampler = np.random.default_rng(0), CaptionSampler(TAXONOMY)
    cases = [random_attributes(random) for _ in range(256)]
    labels = [TAXONOMY.numbered(case) for case in cases]
    np.testing.assert_allclose(sampler.target(labels), looped_target(cases), atol=1e-12)
    products, loop = seconds(lambda: sampler.target(labels), 20), seconds(lambda: looped_target(cases), 2)
    # The plain step draws a soft target too, so that is added back.
    added = seconds(tiny_step(True), 20) - seconds(tiny_step(False), 20)
    added += seconds(lambda: sampler.target(labels[:STUDIES]), 20)
    towers = full_network(FULL, "base")
    plain = seconds(step(FULL, towers.vision, towers.text, False), 1)
    return {
        "value": round(added / plain, 4),
        "added_seconds": round(added, 4),
        "step_seconds": round(plain, 3),
        "studies": STUDIES,
        "soft_target_share_of_loop": round(products / loop, 4),
        "soft_target_seconds": round(products, 5),
        "loop_seconds": round(loop, 3),
        "device": DEVICE,
    }
