"""A user's own parts, with no base class of ours."""

import torch
import torch.nn.functional as F
from torch import nn

import monai_itemclip
from monai_itemclip.structures import Embeddings

monai_itemclip.register(nn.PReLU)


@monai_itemclip.register
class PatchTower(nn.Module):
    def __init__(self, embedding, activation):
        super().__init__()
        self.embedding, self.activation, self.linear = embedding, activation, nn.Linear(2, embedding)

    def forward(self, batch):
        voxels = batch.patches.flatten(1) / 255
        tokens = self.activation(self.linear(torch.stack([voxels.mean(1), voxels.amax(1)], 1)))
        return Embeddings(torch.stack([own.mean(0) for own in tokens.split(batch.lengths)]), tokens, batch.lengths)


@monai_itemclip.register
class LetterTower(nn.Module):
    def __init__(self, embedding):
        super().__init__()
        self.letters = nn.Embedding(256, embedding)

    def forward(self, texts):
        return torch.stack([self.letters.weight[list(text.encode())].mean(0) for text in texts])


@monai_itemclip.register
class Dimmed:
    def __init__(self, divisor):
        self.divisor = divisor

    def __call__(self, data):
        return {**data, "image": [series // self.divisor for series in data["image"]]}


class Spread(nn.Module):
    """A loss term is not stored, so it needs no registering."""

    def forward(self, scores):
        return F.relu(scores.overall).sum() / scores.pairs.batch_size


class Unregistered(LetterTower):
    pass


@monai_itemclip.register
class Growing(LetterTower):
    """Its arguments do not settle its weights."""

    built = 0

    def __init__(self, embedding):
        super().__init__(embedding)
        Growing.built += 1
        self.register_buffer("sizes", torch.zeros(Growing.built))
