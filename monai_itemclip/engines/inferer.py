"""Zero-shot scores."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from monai.inferers import Inferer
from torch import Tensor

from ..networks import ItemCLIP
from ..structures import Embeddings


class ZeroShotInferer(Inferer):
    """Scores a batch against {label: [prompt, ...]}: (studies, labels), the mean TCSim of each label's prompts.

    The prompts are encoded once; call `reset` when the network has changed.
    """

    def __init__(self, prompts: Mapping[str, Sequence[str]]) -> None:
        self.prompts, self.labels = prompts, list(prompts)
        self.texts = [text for texts in prompts.values() for text in texts]
        self._vectors: Tensor | None = None

    def reset(self) -> None:
        self._vectors = None

    def vectors(self, network: ItemCLIP) -> Tensor:
        if self._vectors is None:
            self._vectors = network.text(self.texts)
        return self._vectors

    def by_label(self, values: Tensor) -> Tensor:
        """(prompts, ...) -> (labels, ...)."""
        if len(self.texts) == len(self.labels):
            return values
        return torch.stack([own.mean(0) for own in values.split([len(texts) for texts in self.prompts.values()])])

    def prompt_scores(self, embeddings: Embeddings, network: ItemCLIP) -> Tensor:
        return network.similarity(embeddings, self.vectors(network))

    def __call__(self, inputs: Any, network: Any, *args: Any, **kwargs: Any) -> Tensor:
        return self.by_label(self.prompt_scores(network.vision(inputs), network).T).T
