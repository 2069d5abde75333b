"""The loss, a training step and scoring: the product's trainer and inferer against the published recipe."""

import dataclasses
import functools
import itertools
import json
import math

import numpy as np
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import BertConfig

from monai_itemclip import networks
from monai_itemclip.data import PairSampler
from monai_itemclip.engines import ItemTrainer, ZeroShotInferer, adamw, speed_up
from monai_itemclip.files import shipped
from monai_itemclip.losses import ItemizedLoss
from monai_itemclip.networks.precision import uses_bf16
from monai_itemclip.records import Record
from monai_itemclip.structures import Embeddings, SeriesLayout, StudyBatch, StudyLayout

from . import baseline
from .harness import compare

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_numbers = itertools.count()


def run(recipe, what, studies=2, series=1, body=1.0):
    size = "small" if recipe == "brain_mri" and DEVICE == "cpu" else "base"
    bf16 = uses_bf16(DEVICE)  # both sides alike
    real_series = series if what == "score" else None
    result = compare(
        functools.partial(workload, recipe, what, studies, size, series, body),
        functools.partial(baseline.workload, recipe, what, studies, size, DEVICE, False, real_series, bf16),
    )
    return {**result, "size": size, "device": DEVICE, "precision": "bf16" if bf16 else "fp32"}


def new_texts(count):
    """Of 18 tokens each, and never seen before, so that no cache helps."""
    return tuple(" ".join(map(str, np.random.default_rng(next(_numbers)).integers(1, 1000, 18))) for _ in range(count))


def random_studies(config, studies, series, body):
    """The share `body` of the patches, nearest to the centre."""
    grid = tuple(n // p for n, p in zip(config["image_shape"], config["patch"], strict=True))
    distance = sum(axis**2 for axis in np.meshgrid(*(np.linspace(-1, 1, n) for n in grid), indexing="ij"))
    cells = np.sort(np.argsort(distance, axis=None, kind="stable")[: round(body * math.prod(grid))])
    slabs = tuple(np.unique(cells // math.prod(grid[1:]), return_counts=True)[1].tolist())
    layout = StudyLayout(tuple(SeriesLayout(f"AX_SEQUENCE_{number}", slabs) for number in range(series)))
    patches = torch.randint(256, (studies * layout.length, 1, *config["patch"]), dtype=torch.uint8)
    return StudyBatch(patches, torch.from_numpy(cells).repeat(studies * series), grid, (layout,) * studies)


def with_findings(batch, count):
    records = [Record(str(number), (), findings=new_texts(count)) for number in range(len(batch))]
    studies = [dataclasses.replace(study, record=record) for study, record in zip(batch.studies, records, strict=True)]
    return dataclasses.replace(batch, studies=tuple(studies))


def full_network(config, size):
    width, heads = baseline.SIZES[size]
    names = networks.SeriesNameEncoder() if config["series_names"] else None
    settings = {key: config[key] for key in ("local", "drop_path")}
    vision = networks.StudyEncoder(
        config["image_shape"], config["patch"], width=width, heads=heads, series_names=names, **settings
    )
    tokenizer = Tokenizer(models.WordLevel({str(number): number for number in range(1000)}, "0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    text = networks.TextEncoder(BertConfig().to_dict(), tokenizer.to_str(), frozen=config["frozen_text"])
    return networks.ItemCLIP(vision, text, networks.CrossAttention()).to(DEVICE)


def recipe_config(recipe):
    return json.loads((shipped("bundles") / recipe / "configs" / "train.json").read_bytes())


def method(config):
    sampler = PairSampler(*(config[key] for key in ("max_findings", "keep_probability", "key_fraction", "skip_shared")))
    return sampler, ItemizedLoss(*(config[f"{name}_weight"] for name in ("worst", "iis", "mps", "kta")))


def trainer(config, network, batches, handlers=()):
    """Each `run()` is one step."""
    (sampler, loss), optimizer = method(config), adamw(network, 1e-4, config["weight_decay"])
    settings = {"prepare_batch": sampler, "epoch_length": 1, "train_handlers": list(handlers)}
    return ItemTrainer(DEVICE, 1, batches, network, optimizer, loss, config["token_budget"], **settings)


def workload(recipe, what, studies, size, series, body, compile_layers=False):
    config = recipe_config(recipe)
    torch.manual_seed(0)
    batch = random_studies(config, studies, series, body)

    if what == "loss":
        sampler, loss = method(config)
        head = networks.ItemCLIP(torch.nn.Identity(), torch.nn.Identity(), networks.CrossAttention()).to(DEVICE)
        dtype = torch.bfloat16 if uses_bf16(DEVICE) else torch.float32
        summaries, tokens, texts = (
            torch.randn(count, 512, device=DEVICE, dtype=kind, requires_grad=True)
            for count, kind in [(studies, dtype), (len(batch.cells), dtype), (10 * studies, torch.float32)]
        )
        records = with_findings(batch, 10).records

        def loss_only():
            pairs = sampler.draw(records, [next(_numbers) for _ in records]).to(DEVICE)
            with networks.autocast(DEVICE):
                scores = head.pair_scores(Embeddings(summaries, tokens, batch.lengths), texts, pairs)
            loss(scores).backward()

        return loss_only

    network = speed_up(full_network(config, size), compile_layers)
    if what == "score":
        # Both sides have the prompts' vectors beforehand: the inferer keeps them from the untimed first call.
        inferer = ZeroShotInferer({text: [text] for text in new_texts(baseline.RECIPES[recipe].prompts)})

        def score():
            with torch.inference_mode(), networks.autocast(DEVICE):
                inferer(batch.to(DEVICE), network.eval())

        return score

    return trainer(config, network, (with_findings(batch, 4) for _ in itertools.count())).run
