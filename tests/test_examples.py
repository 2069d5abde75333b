"""Each script in examples/, in miniature."""

import math
from collections import Counter

import pytest
import torch
from sklearn.metrics import roc_auc_score

import monai_itemclip
from examples import classification, plain_loop, segmentation, stock_trainer
from monai_itemclip.cli import main
from monai_itemclip.data import read_manifest, select

from . import tiny
from .test_backbones import ARGUMENTS


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples") / "data"
    assert main(["phantoms", "head_ct", str(folder), "--studies", "20"]) == 0
    return folder


def test_the_stock_trainer_learns_which_studies_have_each_finding(data):
    torch.manual_seed(0)
    trainer = stock_trainer.main(data, epochs=100)
    images, target, (texts,), _ = stock_trainer.prepare_batch(list(trainer.data_loader.dataset), "cpu", False)
    # The mean of each text's AUROC over the studies, so that a text's frequency alone gains nothing.
    assert roc_auc_score(target, trainer.network.eval()(images, texts)["ila"].detach()) > 0.9


def test_a_plain_loop_learns_and_its_encoder_starts_a_classifier(data, tmp_path):
    torch.manual_seed(0)
    losses = plain_loop.main(data, tmp_path / "model.pt", epochs=20)
    assert losses[-1] < 0.9 * losses[0]

    val = select(read_manifest(data), "val")
    label = next(label for label in val[0].labels if len({record.labels[label] for record in val}) == 2)
    evaluator = classification.main(data, tmp_path / "model.pt", label, epochs=1)
    (batch,) = evaluator.data_loader
    expected = roc_auc_score(batch["label"], evaluator.network.eval()(batch["image"]).detach())
    assert evaluator.state.metrics["auroc"] == {label: pytest.approx(expected)}
    before, after = monai_itemclip.load(tmp_path / "model.pt").network.vision, evaluator.network[0].vision
    assert 0 < (before.stem.weight - after.stem.weight).abs().max() < 1e-3
    assert evaluator.network[0].feature_map(batch["image"]).shape == (len(val), 32, 2, 4, 4)


def test_a_swin_from_the_config_starts_a_segmentation(data, tmp_path):
    settings = {
        "image_shape": [32, 32, 64],
        "patch": [8, 8, 8],
        "epochs": 1,
        "train_split": "val",
        "val_split": None,
        "embedding": 16,
    }
    settings |= {"backbone": "SwinUNETR", "backbone_arguments": ARGUMENTS["SwinUNETR"]}
    tiny.run_bundle("head_ct", "train", "small", "backbone", dataset_dir=data, output_dir=tmp_path, **settings)
    counts = Counter(label for record in select(read_manifest(data), "train") for label in record.masks)
    label = min(["infarct", *counts], key=lambda label: counts[label] or math.inf)
    trainer = segmentation.main(data, tmp_path / "model.pt", label, epochs=1)

    assert all(row["label"].sum() > 0 for row in trainer.data_loader.dataset)
    before = monai_itemclip.load(tmp_path / "model.pt").network.vision.backbone.patch_embed.proj.weight
    assert 0 < (before - trainer.network.swinViT.patch_embed.proj.weight).abs().max() < 1e-3
