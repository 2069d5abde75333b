"""Run under torchrun by test_ranks.py: each rank takes an uneven share, and the first saves what it got."""

import sys
from pathlib import Path

import torch

from monai_itemclip import distributed, networks
from monai_itemclip.data import CaptionSampler, Ledger, PairSampler
from monai_itemclip.engines import ItemTrainer
from monai_itemclip.handlers import Confidence
from monai_itemclip.losses import ConfidenceScaledLoss, ItemizedLoss, UltrasoundLoss
from monai_itemclip.reports import read_taxonomy

from . import tiny, tiny_ultrasound

# name: (network, loss), from the folder of a tiny BERT
METHODS = {
    "itemized": lambda _: (tiny.network(drop_path=0.3, local="slab"), ItemizedLoss(mps_weight=1)),
    "itemized_bert": lambda bert: (
        tiny.network(text=networks.pretrained_text_encoder(bert, embedding=16)),
        ItemizedLoss(mps_weight=1),
    ),
    "ultrasound": lambda _: (tiny_ultrasound.network(drop_path=0.3), UltrasoundLoss(itemized_weight=1)),
    "plain_clip": lambda _: (tiny_ultrasound.network(attention=False, graph=False), UltrasoundLoss(semantic_weight=0)),
    "confidence": lambda _: (tiny_ultrasound.network(drop_path=0.3), UltrasoundLoss(itemized_weight=1)),
    "confidence_as_written": lambda _: (tiny.with_estimator(), ConfidenceScaledLoss()),
}
CONFIDENT = tiny.QUICK | {"epochs": 3, "val_split": None, "confidence_tolerance": 0}
SHARES = {1: [0, 7], 2: [0, 2, 7], 3: [0, 6, 6, 7]}  # the middle one of three ranks has no study


def gradients(method, bert, token_budget):
    torch.manual_seed(0)
    network, loss = METHODS[method](bert)
    network.double().train()
    start, stop = SHARES[distributed.ranks()][distributed.rank() :][:2]
    optimizer = torch.optim.SGD(network.parameters(), 0.1)
    sampler, batch = PairSampler(2, 0.8, 0.2), tiny.random_batch(7)
    if not isinstance(loss, ItemizedLoss):
        sampler = CaptionSampler(read_taxonomy(), network.attention is not None, max_findings=2, keep_probability=0.8)
        batch = tiny_ultrasound.random_batch(7)
    ledger, methods = Ledger(batch.records), []
    if method == "confidence":
        random = torch.Generator().manual_seed(0)
        ledger.weights, ledger.report = (torch.rand(len(x), generator=random).double() for x in (ledger.text, batch))
        methods = [Confidence(ledger, warmup_epochs=-1, tolerance=0)]
    settings = {"prepare_batch": sampler, "train_handlers": methods}
    trainer = ItemTrainer("cpu", 1, [None], network, optimizer, loss, token_budget, None, "fp32", **settings)
    terms = trainer.backward(trainer.prepare(batch[start:stop]))
    return {**terms, "tally": ledger.tally, **{name: parameter.grad for name, parameter in network.named_parameters()}}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    distributed.join_ranks(timeout_minutes=2)
    results = {method: gradients(method, folder / "bert", 60) for method in METHODS}
    if distributed.rank() == 0:
        torch.save(results, folder / f"gradients_{distributed.ranks()}.pt")
    if distributed.ranks() == 3:
        paths = {"dataset_dir": folder / "data", "output_dir": folder / "three"}
        tiny.run_bundle("head_ct", "train", "small", "multi_gpu_train", **paths, **tiny.QUICK)
        tiny.run_bundle("head_ct", "evaluate", "multi_gpu_train", **paths, split="train", bootstrap=20)
        paths["output_dir"] = folder / "three_confident"
        tiny.run_bundle("head_ct", "train", "small", "confidence", "multi_gpu_train", **paths, **CONFIDENT)
