"""The terms of ItemizedCLIP's loss (Lyu et al., arXiv 2512.11141), and their weighted sum.

Each takes the network's `PairScores` as its input. They carry their own pairs, so the target is not used.
Each is a sum over studies: the values of a batch's micro-batches add up to the batch's.
"""

from .global_alignment import GlobalAlignmentLoss
from .key_token import KeyTokenLoss
from .local_alignment import LocalAlignmentLoss
from .separation import SeparationLoss
from .weighted import ItemizedLoss, WeightedLoss

__all__ = [
    "GlobalAlignmentLoss",
    "ItemizedLoss",
    "KeyTokenLoss",
    "LocalAlignmentLoss",
    "SeparationLoss",
    "WeightedLoss",
]
