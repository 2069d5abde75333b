"""Small networks, loaders and runs for the tests."""

import nibabel
import numpy as np
import torch
from monai.bundle import ConfigParser, ConfigWorkflow
from monai.data import MetaTensor

from monai_itemclip.data import StudyLoader
from monai_itemclip.model import Model
from monai_itemclip.networks import (
    CrossAttention,
    ItemCLIP,
    SeriesNameEncoder,
    StudyEncoder,
    TwoBranchEstimator,
    WordEncoder,
)
from monai_itemclip.records import Record
from monai_itemclip.structures import StudyBatch

from .conftest import ROOT

SHAPE, PATCH = (8, 16, 16), (4, 4, 4)
TEXTS = ["left glioma", "right glioma", "acute infarct", "midline shift", "small old infarct on the left"]
QUICK = {"width": 24, "depth": 2, "heads": 2, "embedding": 16, "epochs": 2, "batch_size": 4, "val_interval": 1}


def preprocessing(modality, **settings):
    parser = ConfigParser()
    parser.read_config(ROOT / "transforms" / f"{modality}.json")
    parser.update(settings)
    return parser.get_parsed_content("preprocessing")


def network(shape=SHAPE, patch=PATCH, seed=0, vision=None, text=None, **settings):
    torch.manual_seed(seed)
    settings = {"width": 24, "depth": 3, "heads": 2, "series_names": SeriesNameEncoder(16, 1, 2), **settings}
    vision = vision or StudyEncoder(shape, patch, embedding=16, **settings)
    built = ItemCLIP(vision, text or WordEncoder(16, 16, 256), CrossAttention(16, 2))
    built.text(TEXTS)  # in training mode, so that it knows these words
    return built


def with_estimator():
    """CS-CLIP's network."""
    built = network()
    return ItemCLIP(built.vision, built.text, None, estimator=TwoBranchEstimator(16))


def model(modality="brain_mri", shape=SHAPE, patch=PATCH, air=0.08, channels=1, **settings):
    """An untrained model with a bundle's own preprocessing."""
    loader = StudyLoader(preprocessing(modality, image_shape=list(shape), channels=channels, **settings), patch, air)
    return Model(network(shape, patch, channels=channels), loader).eval()


def random_series(random, name):
    """An 8-bit series with a bright box somewhere in it, so that the patches kept differ."""
    image = np.zeros((1, *SHAPE), np.uint8)
    box = (0, *(slice(random.integers(n // 2), random.integers(n // 2 + 1, n + 1)) for n in SHAPE))
    image[box] = random.integers(60, 256, image[box].shape)
    return MetaTensor(torch.from_numpy(image), meta={"name": name, "kind": "volume"})


def random_batch(studies, seed=0):
    random, loader = np.random.default_rng(seed), StudyLoader([], PATCH, 0.1)
    batches = []
    for index in range(studies):
        series = [random_series(random, name) for name in ["T1", "AX_FLAIR", "dwi"][: random.integers(1, 4)]]
        findings = tuple(random.choice(TEXTS, random.integers(1, 4), replace=False).tolist())
        batches.append(loader.pack(series, Record(f"s{index}", (), findings=findings), seed=100 * seed + index))
    return StudyBatch.join(batches)


def write_nifti(path, voxels, affine):
    nibabel.save(nibabel.Nifti1Image(np.ascontiguousarray(voxels), np.asarray(affine, float)), path)
    return path


def config_files(modality, *names):
    return [str(ROOT / "bundles" / modality / "configs" / f"{name}.json") for name in names]


def run_bundle(modality, *names, **overrides):
    """What `monai.bundle run` does, in this process."""
    overrides = {key: str(value) if hasattr(value, "is_dir") else value for key, value in overrides.items()}
    workflow = ConfigWorkflow(config_files(modality, *names), logging_file=False, **overrides)
    workflow.initialize()
    workflow.run()
    workflow.finalize()
    return workflow


def write_bert(folder, dropout=0.1):
    """A tiny random BERT with its tokenizer, laid out as on the hub."""
    from transformers import BertConfig, BertModel, BertTokenizer

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(set(" ".join(TEXTS).split()))]
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    rates = {"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout, "initializer_range": 0.3}
    BertModel(BertConfig(vocab_size=len(words), **sizes, **rates)).save_pretrained(folder)
    BertTokenizer({word: number for number, word in enumerate(words)}).save_pretrained(folder)
    return str(folder)
