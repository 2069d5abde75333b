"""A method's whole loss: named terms and their weights."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.loss import _Loss

from ..structures import PairScores
from .global_alignment import GlobalAlignmentLoss
from .key_token import KeyTokenLoss
from .local_alignment import LocalAlignmentLoss
from .separation import SeparationLoss


class WeightedLoss(_Loss):
    """The weighted sum of any terms. A term has the weight 1 unless given another, and is skipped at 0.

    On plain tensors, the input holds each term's arguments: `{"infonce": (logits,), "semantic": (cosines, target)}`.
    """

    def __init__(self, terms: Mapping[str, nn.Module], weights: Mapping[str, float] | None = None) -> None:
        super().__init__()
        self.weights = {**dict.fromkeys(terms, 1.0), **(weights or {})}
        if self.weights.keys() != terms.keys() or not any(self.weights.values()):
            raise ValueError(f"expected weights for the terms {list(terms)}, not all 0, found {weights}")
        self.terms = nn.ModuleDict({name: term for name, term in terms.items() if self.weights[name]})

    def itemized(self, input: PairScores | Mapping[str, tuple]) -> dict[str, Tensor]:
        """The sum as "loss", and each term before its weight."""
        given = dict.fromkeys(self.terms, (input,)) if isinstance(input, PairScores) else input
        if not all(isinstance(given.get(name), tuple) for name in self.terms):
            raise ValueError(f"expected a tuple of arguments for each of {list(self.terms)}, found {list(given)}")
        values = {name: term(*given[name]) for name, term in self.terms.items()}
        return {"loss": torch.stack([self.weights[name] * value for name, value in values.items()]).sum(), **values}

    def forward(self, input: PairScores | Mapping[str, tuple], target: None = None) -> Tensor:
        return self.itemized(input)["loss"]


class ItemizedLoss(WeightedLoss):
    """ILA + iis_weight IIS + mps_weight MPS + kta_weight KTA, by default as published for brain MRI (arXiv 2512.11141).

    On plain tensors, the input holds each term's logits, as `ItemizedHead` gives them.

    >>> logits = dict.fromkeys(["ila", "mps", "kta"], torch.zeros(2, 2)) | {"iis": torch.zeros(2, 2, 2)}
    >>> ItemizedLoss()(logits, torch.eye(2))
    tensor(3.5667)
    """

    def __init__(
        self, worst_weight: float = 1.5, iis_weight: float = 1.0, mps_weight: float = 0.01, kta_weight: float = 1.0
    ) -> None:
        terms = {
            "ila": LocalAlignmentLoss(worst_weight),
            "iis": SeparationLoss(),
            "mps": GlobalAlignmentLoss(),
            "kta": KeyTokenLoss(worst_weight),
        }
        super().__init__(terms, {"iis": iis_weight, "mps": mps_weight, "kta": kta_weight})

    def forward(self, input: Any, target: Any = None, weight: Tensor | None = None, max_findings: int = 7) -> Tensor:
        if not isinstance(input, PairScores):
            last = {"ila": None, "iis": max_findings, "mps": max_findings, "kta": input.get("ila")}
            input = {name: (input[name], target, weight, last[name]) for name in last if name in input}
        return super().forward(input)
