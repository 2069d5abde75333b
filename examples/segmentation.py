"""A trained encoder starts MONAI's SwinUNETR, which then learns to segment a finding.

The model must have been trained with backbone.json and `--backbone SwinUNETR`, on a shape that SwinUNETR takes:
each side a multiple of 32. For any other tower, put a decoder on `ImageEncoder.feature_map`.

python examples/segmentation.py D model.pt infarct
"""

import sys

import torch
from monai import transforms
from monai.data import CacheDataset, DataLoader
from monai.engines import SupervisedTrainer
from monai.losses import DiceCELoss
from monai.networks.nets import SwinUNETR

import monai_itemclip
from monai_itemclip.data import read_manifest, select
from monai_itemclip.transforms import StackSeriesd


def main(dataset_dir, model_path, label, epochs=5):
    model = monai_itemclip.load(model_path)
    vision, settings = model.network.vision, model.network.vision.settings()
    network = SwinUNETR(settings["channels"], 1, **settings["arguments"])
    network.swinViT.load_state_dict(vision.backbone.state_dict())

    transform = transforms.Compose(
        [
            *model.loader.preprocessing,
            StackSeriesd("image"),
            transforms.NormalizeIntensityd("image", vision.mean, vision.std),
            transforms.LoadImaged("label", ensure_channel_first=True),
            transforms.ResampleToMatchd("label", "image", mode="nearest", padding_mode="zeros"),
        ],
        map_items=False,
    )
    records = [record for record in select(read_manifest(dataset_dir), "train") if label in record.masks]
    rows = [{"image": record.series[0].path, "label": record.masks[label]} for record in records]
    batches = DataLoader(CacheDataset(rows, transform, progress=False), batch_size=2, shuffle=True)
    optimizer = torch.optim.AdamW(network.parameters(), 3e-4)
    trainer = SupervisedTrainer("cpu", epochs, batches, network, optimizer, DiceCELoss(sigmoid=True))
    trainer.run()
    print(f"last loss {trainer.state.output[0]['loss']:.3f}")
    return trainer


if __name__ == "__main__":
    main(*sys.argv[1:4])
