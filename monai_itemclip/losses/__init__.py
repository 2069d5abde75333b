"""The terms of ItemizedCLIP's loss (arXiv 2512.11141), Ultrasound-CLIP's (2604.01749) and CS-CLIP's, and their sum.

Each takes the network's `PairScores` as its input. They carry their own pairs, so the target is not used.
Each is a sum over studies: the values of a batch's micro-batches add up to the batch's.
"""

from .confidence_scaled import ConfidenceScaledLoss
from .contrastive import ContrastiveLoss
from .global_alignment import GlobalAlignmentLoss
from .key_token import KeyTokenLoss
from .local_alignment import LocalAlignmentLoss
from .semantic import SemanticLoss
from .separation import SeparationLoss
from .weighted import ItemizedLoss, UltrasoundLoss, WeightedLoss

__all__ = [
    "ConfidenceScaledLoss",
    "ContrastiveLoss",
    "GlobalAlignmentLoss",
    "ItemizedLoss",
    "KeyTokenLoss",
    "LocalAlignmentLoss",
    "SemanticLoss",
    "SeparationLoss",
    "UltrasoundLoss",
    "WeightedLoss",
]
