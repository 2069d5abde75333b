"""Writes what a release stores, on shrunken phantoms: `PYTHONPATH=CHECKOUT python write.py COMMIT.zip`.

Run it on each release's own checkout, and never again: its files stand for those that users keep.
"""

import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import nibabel
import torch
from monai.bundle import ConfigWorkflow
from PIL import Image

import monai_itemclip
from monai_itemclip import networks
from monai_itemclip.data import StudyLoader, write_manifest
from monai_itemclip.engines import ItemTrainer
from monai_itemclip.phantoms import write_phantoms
from monai_itemclip.reports import read_taxonomy
from monai_itemclip.transforms import SelectSeriesd
from tests import tiny

SHAPE, PATCH, FLAT, SQUARE = [8, 16, 16], [4, 4, 4], [1, 16, 16], [1, 4, 4]
SIZES = {"width": 8, "depth": 2, "heads": 2, "embedding": 8}
BACKBONES = {
    "ViT": {"hidden_size": 6, "mlp_dim": 4, "num_layers": 1, "num_heads": 2},
    "ResNet": {"layers": [1, 1, 1, 1], "block_inplanes": [2, 2, 2, 2], "conv1_t_size": 3},
}


def shrunken(modality, studies):
    """Writes the data set, and gives its first study's files."""
    rows = []
    with tempfile.TemporaryDirectory() as whole:
        for row in map(json.loads, write_phantoms(modality, whole, studies, 0).read_text().splitlines()):
            for series in row["series"]:
                source, target = Path(whole, series["path"]), Path(modality, series["path"])
                target.parent.mkdir(parents=True, exist_ok=True)
                if modality == "ultrasound":
                    Image.open(source).resize((32, 32)).save(target)
                else:
                    nibabel.load(source).slicer[::4, ::4, ::4].to_filename(target)
            rows.append({**row, "masks": {}})
        shutil.copy(Path(whole, "prompts.json"), modality)
    write_manifest(Path(modality, "manifest.jsonl"), rows)
    return [f"{modality}/{series['path']}" for series in rows[0]["series"]]


def loader(modality, shape, patch, *more):
    first, *rest = tiny.preprocessing(modality, image_shape=shape).transforms
    return StudyLoader([first, *more, *rest], patch, 0.05)


def models(bert):
    def words():
        return networks.WordEncoder(8, 4, 64)

    def attending(vision, text):
        return networks.ItemCLIP(vision, text, networks.CrossAttention(8, 2))

    vision = networks.StudyEncoder(SHAPE, PATCH, **SIZES, series_names=networks.SeriesNameEncoder(12, 1, 2, 4))
    network = attending(vision, networks.pretrained_text_encoder(tiny.write_bert(bert), embedding=8))
    yield "bert", "brain_mri", network, loader("brain_mri", SHAPE, PATCH, SelectSeriesd("image", ["t1", "t2"]))
    for name, arguments in BACKBONES.items():
        vision = networks.BackboneAdapter(name, SHAPE, PATCH, 1, 8, arguments)
        yield name, "chest_ct", attending(vision, words()), loader("chest_ct", SHAPE, PATCH)
    pictures = loader("ultrasound", FLAT, SQUARE)
    vision = networks.FrozenEncoder(networks.StudyEncoder(FLAT, SQUARE, 3, **SIZES, layer_scale=True), [1, 2], 8)
    text = networks.GraphTextEncoder(words(), read_taxonomy().types, width=4, heads=2)
    yield "frozen_graph", "ultrasound", attending(vision, text), pictures
    vision = networks.StudyEncoder(FLAT, SQUARE, 3, **SIZES)
    network = networks.ItemCLIP(vision, words(), None, estimator=networks.TwoBranchEstimator(8))
    yield "estimator", "ultrasound", network, pictures
    yield "classifier", "ultrasound", networks.Classifier(vision, {text: [text] for text in tiny.TEXTS}), pictures


def unfinished_run():
    """Stops in the third of three epochs, with a model.pt and a checkpoint.pt."""
    Path("configs").mkdir()
    files = [shutil.copy(file, "configs") for file in tiny.config_files("head_ct", "train", "small", "metadata")][:2]
    settings = {**SIZES, "image_shape": SHAPE, "patch": PATCH, "channels": 1, "histogram_bins": 4, "epochs": 3}
    settings |= {"batch_size": 2, "val_interval": 1, "checkpoint_interval": 1, "val_split": None, "cache_dir": None}
    settings |= {"dataset_dir": "head_ct", "output_dir": "run", "precision": "fp32", "text#buckets": 64}
    settings |= {"text#width": 4, "device": "cpu"}
    Path("settings.json").write_text(json.dumps(settings))
    backward = ItemTrainer.backward

    def stopping(trainer, batch):
        assert trainer.state.iteration < 2 * trainer.state.epoch_length + 2
        return backward(trainer, batch)

    workflow = ConfigWorkflow(files, logging_file=False, **settings)
    workflow.initialize()
    with contextlib.suppress(RuntimeError), mock.patch.object(ItemTrainer, "backward", stopping):
        workflow.run()
    shutil.rmtree("run/tensorboard")


if __name__ == "__main__":
    archive = Path(sys.argv[1]).resolve().with_suffix("")
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as bert, contextlib.chdir(folder):
        scans = {name: shrunken(name, 1) for name in ("brain_mri", "chest_ct", "ultrasound")}
        studies = {"run/model.pt": shrunken("head_ct", 8)}
        unfinished_run()
        torch.manual_seed(0)
        for name, modality, network, its_loader in models(bert):
            network.text(tiny.TEXTS)  # so that it knows these words
            for weights in network.parameters():  # gains start at 1 and biases at 0, which would hide a lost one
                weights.data += 0.2 * torch.randn_like(weights)
            monai_itemclip.Model(network, its_loader).save(f"{name}.pt")
            studies[f"{name}.pt"] = scans[modality]
        scores = {
            name: {"scan": scan, "scores": monai_itemclip.load(name).score(scan, tiny.TEXTS)}
            for name, scan in studies.items()
        }
        Path("scores.json").write_text(json.dumps(scores, indent=1))
        shutil.make_archive(str(archive), "zip")
