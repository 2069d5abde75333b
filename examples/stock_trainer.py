"""The itemized loss on plain tensors, with MONAI's own transforms, ViT and SupervisedTrainer.

monai-itemclip phantoms head_ct D --studies 200
python examples/stock_trainer.py D
"""

import re
import sys

import torch
from monai import transforms
from monai.data import CacheDataset
from monai.engines import SupervisedTrainer
from monai.handlers import StatsHandler
from monai.networks.nets import ViT

from monai_itemclip.data import read_manifest, select
from monai_itemclip.losses import ItemizedHead, ItemizedLoss

SHAPE, PATCH, WIDTH = (32, 32, 8), (4, 4, 4), 48
PREPROCESSING = transforms.Compose(
    [
        transforms.LoadImaged("image", ensure_channel_first=True),
        transforms.Orientationd("image", "RAS", labels=None),
        transforms.ScaleIntensityRanged("image", 0, 80, -1, 1, clip=True),
        transforms.Resized("image", SHAPE),
        transforms.ToTensord("image", track_meta=False),
    ]
)


def words(text):
    return re.findall(r"\w+", text.lower())


class Network(torch.nn.Module):
    """Any tower that gives tokens will do, and any that gives a vector for each text. This one is a bag of words."""

    def __init__(self, vocabulary):
        super().__init__()
        self.vocabulary = vocabulary
        self.vision = ViT(1, SHAPE, PATCH, WIDTH, 2 * WIDTH, num_layers=1, num_heads=2, pos_embed_type="sincos")
        self.text = torch.nn.Linear(len(vocabulary), WIDTH)
        self.head = ItemizedHead(WIDTH, heads=4, bias=-3)

    def forward(self, images, texts):
        tokens, _ = self.vision(images)
        bags = images.new_tensor([[word in bag for word in self.vocabulary] for bag in map(words, texts)])
        return self.head(tokens, self.text(bags))


def prepare_batch(rows, device, non_blocking):
    """The images, which of the batch's findings each has, and the network's further arguments."""
    texts = sorted({text for row in rows for text in row["findings"]})
    target = torch.tensor([[text in row["findings"] for text in texts] for row in rows])
    return torch.stack([row["image"] for row in rows]).to(device), target.to(device), (texts,), {}


def main(dataset_dir, epochs=30):
    rows = [
        {"image": record.series[0].path, "findings": set(record.findings) or {"Study is unremarkable."}}
        for record in select(read_manifest(dataset_dir), "train", training=True)
    ]
    network = Network(sorted({word for row in rows for text in row["findings"] for word in words(text)}))
    studies = CacheDataset(rows, PREPROCESSING, progress=False)
    trainer = SupervisedTrainer(
        device="cpu",
        max_epochs=epochs,
        train_data_loader=torch.utils.data.DataLoader(studies, 8, shuffle=True, collate_fn=list),
        network=network,
        optimizer=torch.optim.AdamW(network.parameters(), 3e-3),
        loss_function=ItemizedLoss(),
        prepare_batch=prepare_batch,
        decollate=False,
        train_handlers=[StatsHandler(output_transform=lambda output: output["loss"])],
    )
    trainer.run()
    return trainer


if __name__ == "__main__":
    main(sys.argv[1])
