"""Which weights a figure is of, and which scans they have learnt from. Neither needs an identifier."""

import hashlib
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from .itemclip import ItemCLIP


def digest(*tensors: Tensor) -> str:
    so_far = hashlib.sha256()
    for values in tensors:
        so_far.update(values.detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
    return so_far.hexdigest()


def weights_hash(network: nn.Module) -> str:
    return digest(*network.state_dict().values())


class LearntScans:
    """The checksums of the preprocessed series that a network was trained on. They mean nothing without the scans."""

    def __init__(self) -> None:
        self.checksums: set[int] = set()

    @staticmethod
    def of(network: ItemCLIP) -> LearntScans:
        """They are kept on the vision tower, so that they follow it into a classifier."""
        return vars(network.vision).setdefault("learnt_scans", LearntScans())

    def include(self, study: Sequence[int]) -> bool:
        """By half its series: one added series hides nothing, and one blank series shared by many proves nothing."""
        return 2 * len(self.checksums.intersection(study)) >= len(set(study)) > 0

    def state_dict(self) -> dict[str, Tensor]:
        return {"checksums": torch.tensor(sorted(self.checksums), dtype=torch.int64)}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self.checksums.update(state["checksums"].tolist())
