"""train.json with published.json, against the paper's table and the authors' training scripts."""

import numpy as np
import pytest
import torch
from monai.bundle import ConfigParser

import monai_itemclip
from monai_itemclip.phantoms.writing import write_phantoms
from monai_itemclip.transforms.augmentation import RandCropd

from . import tiny
from .test_transforms import applied, volume

# fmt: off
HEAD = {
    "image_shape": [48, 224, 224], "patch": [8, 16, 16], "channels": 1, "max_series": 10, "local": "series",
    "max_findings": 7, "keep_probability": 0.9, "worst_weight": 1.5, "key_fraction": 0.05,
    "iis_weight": 1, "mps_weight": 0.01, "kta_weight": 1, "initial_bias": -10,
    "batch_size": 256, "epochs": 24, "learning_rate": 1.75e-4, "weight_decay": 0.2, "warmup_steps": 2000,
    "text_weights": "microsoft/BiomedNLP-BiomedBERT-base-uncased-abstract-fulltext", "text#max_tokens": 256,
    "frozen_text": False, "vision_weights": "timm/vit_base_patch16_224.mae",
    "width": 768, "depth": 12, "heads": 12, "embedding": 512, "drop_path": 0.2,
    "max_gradient_norm": None, "air": None, "histogram_bins": 0, "atlas": False, "muon_rate": 0,
    "skip_shared": False, "opposite_side": False, "confidence": False,
}
RECIPES = {
    "brain_mri": HEAD | {"crop": 0.875, "smooth": False},
    "head_ct": HEAD | {"crop": 0.875, "smooth": False},
    "ultrasound": HEAD | {"image_shape": [1, 224, 224], "patch": [1, 16, 16], "channels": 3},
    "chest_ct": HEAD | {
        "image_shape": [112, 336, 336], "patch": [8, 24, 24], "spacing": [3, 1, 1], "smooth": False, "max_series": 1,
        "local": "slab", "series_names": None, "max_findings": 10, "keep_probability": 0.95, "worst_weight": 1,
        "mps_weight": 0.1, "batch_size": 512, "epochs": 80, "learning_rate": 1e-4, "weight_decay": 0.5,
        "warmup_steps": 100, "text_weights": "microsoft/BiomedVLP-CXR-BERT-specialized", "text#max_tokens": 77,
        "text#lower_case": True, "frozen_text": True,
    },
}
# fmt: on


@pytest.mark.parametrize("bundle", RECIPES)
def test_every_setting_is_the_published_one(bundle):
    parser = ConfigParser()
    parser.read_config(tiny.config_files(bundle, "train", "published"))
    assert {name: parser[name] for name in RECIPES[bundle]} == RECIPES[bundle]
    changes = [type(each).__name__ for each in parser.get_parsed_content("augmentation").transforms]
    assert changes == ["RandSeriesd", *["RandCropd"] * (bundle == "chest_ct")]


def test_a_random_crop_takes_every_place():
    voxels = np.arange(1, 17, dtype=np.uint8).reshape(4, 2, 2)
    crop = RandCropd("image", (2, 2, 3)).set_random_state(0)
    found = {applied(crop, volume(voxels, np.eye(4)))["image"][0].numpy().tobytes() for _ in range(60)}
    padded = np.pad(voxels, [(0, 0), (0, 0), (1, 1)])
    assert found == {padded[depth : depth + 2, :, side : side + 3].tobytes() for depth in range(3) for side in range(2)}


def test_chest_ct_trains_on_whole_volumes_and_its_model_crops_centrally(tmp_path):
    write_phantoms("chest_ct", tmp_path / "data", studies=6)
    folders = {"dataset_dir": tmp_path / "data", "output_dir": tmp_path / "out"}
    settings = tiny.QUICK | {"image_shape": [16, 32, 32], "epochs": 1}
    workflow = tiny.run_bundle("chest_ct", "train", "small", "published", **folders, **settings)
    dataset = workflow.parser.get_parsed_content("train#dataset")
    scan = dataset.records[0].series
    assert min(np.subtract(dataset.loader.read(scan)[0].shape[1:], (16, 32, 32))) > 0
    assert not torch.equal(dataset[0, 0, 0].patches, dataset[0, 0, 1].patches)
    assert monai_itemclip.load(tmp_path / "out/model.pt").loader.read(scan)[0].shape == (1, 16, 32, 32)
