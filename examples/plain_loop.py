"""A bundle's preprocessing, a loss and a metric in a plain PyTorch loop.

monai-itemclip phantoms head_ct D --studies 200
python examples/plain_loop.py D model.pt
"""

import sys

import torch
from monai.bundle import ConfigParser

from monai_itemclip import Model
from monai_itemclip.data import PairSampler, StudyLoader, read_manifest, read_prompts, select
from monai_itemclip.engines import ZeroShotInferer
from monai_itemclip.files import shipped
from monai_itemclip.losses import LocalAlignmentLoss
from monai_itemclip.metrics import AUROCMetric
from monai_itemclip.networks import CrossAttention, ItemCLIP, StudyEncoder, WordEncoder
from monai_itemclip.structures import StudyBatch

SHAPE, PATCH = [8, 32, 32], [4, 8, 8]


def main(dataset_dir, model_path, epochs=30):
    fragment = ConfigParser()
    fragment.read_config(shipped("transforms") / "head_ct.json")
    fragment.update({"image_shape": SHAPE, "smooth": True})
    loader = StudyLoader(fragment.get_parsed_content("preprocessing"), PATCH, air=0.08)
    records = read_manifest(dataset_dir)
    train, val = (
        [loader.pack(loader.read(record.series), record) for record in split]
        for split in (select(records, "train", training=True), select(records, "val"))
    )

    vision = StudyEncoder(SHAPE, PATCH, width=32, depth=2, heads=2, embedding=32, histogram_bins=16)
    network = ItemCLIP(vision, WordEncoder(32), CrossAttention(32, heads=4), bias=-3)
    optimizer, loss, with_pairs = torch.optim.AdamW(network.parameters(), 2e-3), LocalAlignmentLoss(), PairSampler()
    losses = []
    for _ in range(epochs):
        for studies in torch.utils.data.DataLoader(train, 16, shuffle=True, collate_fn=StudyBatch.join):
            batch, _ = with_pairs(studies)
            optimizer.zero_grad()
            value = loss(network(batch))
            value.backward()
            optimizer.step()
            losses.append(value.item())

    inferer, auroc = ZeroShotInferer(read_prompts(dataset_dir)), AUROCMetric()
    with torch.no_grad():
        for study in val:
            labels = [study.records[0].labels.get(label, torch.nan) for label in inferer.labels]
            auroc(inferer(study, network.eval()), torch.tensor([labels]))
    Model(network, loader).save(model_path)
    print(f"loss {losses[0]:.3f} to {losses[-1]:.3f}; validation AUROC {auroc.aggregate():.3f}")
    return losses


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2])
