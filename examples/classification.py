"""A trained encoder starts a classifier, in MONAI's own Dataset, SupervisedTrainer and SupervisedEvaluator.

python examples/classification.py D model.pt infarct
"""

import sys

import torch
from monai.data import CacheDataset, DataLoader
from monai.engines import SupervisedEvaluator, SupervisedTrainer
from monai.transforms import Compose

import monai_itemclip
from monai_itemclip.data import read_manifest, select
from monai_itemclip.handlers import MeanAUROC
from monai_itemclip.networks import ImageEncoder
from monai_itemclip.transforms import StackSeriesd


def main(dataset_dir, model_path, label, epochs=5):
    model, records = monai_itemclip.load(model_path), read_manifest(dataset_dir)
    transform = Compose([*model.loader.preprocessing, StackSeriesd("image")], map_items=False)

    def batches(split):
        rows = [
            {"image": record.series[0].path, "label": torch.tensor([float(record.labels[label])])}
            for record in select(records, split)
            if label in record.labels
        ]
        return DataLoader(CacheDataset(rows, transform, progress=False), batch_size=8, shuffle=split == "train")

    vision = model.network.vision
    network = torch.nn.Sequential(ImageEncoder(vision, model.loader), torch.nn.Linear(vision.embedding, 1))
    optimizer = torch.optim.AdamW(network.parameters(), 3e-4)
    SupervisedTrainer("cpu", epochs, batches("train"), network, optimizer, torch.nn.BCEWithLogitsLoss()).run()

    metric = {"mean_auroc": MeanAUROC([label], resamples=200)}
    evaluator = SupervisedEvaluator("cpu", batches("val"), network, key_val_metric=metric)
    evaluator.run()
    print(evaluator.state.metrics)
    return evaluator


if __name__ == "__main__":
    main(*sys.argv[1:4])
