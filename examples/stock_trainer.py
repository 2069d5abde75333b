"""The itemized loss in MONAI's own SupervisedTrainer, with MONAI's ResNet as the vision tower.

monai-itemclip phantoms head_ct D --studies 200
python examples/stock_trainer.py D
"""

import sys

import torch
from monai.engines import SupervisedTrainer
from monai.handlers import StatsHandler

from monai_itemclip import transforms
from monai_itemclip.data import PairSampler, StudyDataset, StudyLoader, read_manifest, select
from monai_itemclip.losses import ItemizedLoss
from monai_itemclip.networks import CrossAttention, ItemCLIP, WordEncoder, monai_backbone
from monai_itemclip.structures import StudyBatch

SHAPE, PATCH = (8, 32, 32), (4, 8, 8)


def main(dataset_dir, epochs=10):
    preprocessing = [
        transforms.LoadStudyd("image"),
        transforms.FitVolumesd("image", SHAPE, fill=-1000),
        transforms.Windowd("image", {"Brain": [0, 80]}),
        transforms.Quantized("image"),
    ]
    records = select(read_manifest(dataset_dir), "train", training=True)
    studies = StudyDataset(records, StudyLoader(preprocessing, PATCH, air=None))
    sizes = {"layers": [1, 1, 1, 1], "block_inplanes": [8, 16, 32, 64], "conv1_t_size": 3}
    vision = monai_backbone("ResNet", arguments=sizes, shape=SHAPE, patch=PATCH, embedding=32)
    network = ItemCLIP(vision, WordEncoder(32), CrossAttention(32, heads=4), bias=-3)

    trainer = SupervisedTrainer(
        device="cpu",
        max_epochs=epochs,
        train_data_loader=torch.utils.data.DataLoader(studies, 16, shuffle=True, collate_fn=StudyBatch.join),
        network=network,
        optimizer=torch.optim.AdamW(network.parameters(), 1e-3),
        loss_function=ItemizedLoss(),
        prepare_batch=PairSampler(),  # draws which texts each study meets
        decollate=False,  # a batch of studies is not a stack of rows
        train_handlers=[StatsHandler(output_transform=lambda output: output["loss"])],
    )
    trainer.run()
    return trainer


if __name__ == "__main__":
    main(sys.argv[1])
