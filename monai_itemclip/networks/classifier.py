"""A trained vision tower under a linear map to fixed labels: for a linear probe, or for supervised fine-tuning."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from .frozen import FrozenEncoder
from .itemclip import ItemCLIP


class _LabelVectors(nn.Module):
    """Stands where the text tower stood: a learned vector for each label, known by its name or its prompts."""

    def __init__(self, prompts: Mapping[str, Sequence[str]], embedding: int) -> None:
        super().__init__()
        self.labels, self.embedding = list(prompts), embedding
        self.numbers: dict[str, int] = {}
        for number, (label, texts) in enumerate(prompts.items()):
            if shared := [text for text in (label, *texts) if self.numbers.setdefault(text, number) != number]:
                raise ValueError(f"{shared[0]!r} stands for two labels; give each label prompts of its own")
        self.vectors = nn.Embedding(len(prompts), embedding)
        nn.init.normal_(self.vectors.weight, std=0.02)

    def forward(self, texts: Sequence[str]) -> Tensor:
        if unknown := [text for text in texts if text not in self.numbers]:
            raise ValueError(
                f"this model is a classifier of {self.labels} and cannot score {unknown[0]!r}; "
                "ask for one of those, or use the image-text model that it was made from"
            )
        return self.vectors(torch.tensor([self.numbers[text] for text in texts], device=self.vectors.weight.device))


class Classifier(ItemCLIP):
    """A label's score is the cosine of its learned vector and the study's vector. Train it with a `LabelSampler`.

    Args:
        prompts: {label: [prompt, ...]}, so that the data set's prompts.json evaluates it like any other model.
        frozen: leaves the vision tower as it is, which makes this a linear probe.
    """

    def __init__(self, vision: nn.Module, prompts: Mapping[str, Sequence[str]], frozen: bool = True) -> None:
        embedding: Any = vision.embedding
        super().__init__(vision, _LabelVectors(prompts, embedding), None, bias=0.0)
        self.frozen = frozen
        vision.requires_grad_(not frozen)  # a linear probe's tower comes frozen
        if isinstance(vision, FrozenEncoder):
            vision.encoder.requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.vision.train(mode and not self.frozen)
        return self
