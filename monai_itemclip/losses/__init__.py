"""The terms of ItemizedCLIP's loss (arXiv 2512.11141), Ultrasound-CLIP's (2604.01749) and CS-CLIP's, and their sum.

Each takes the network's `PairScores` as its input. They carry their own pairs, so the target is not used.
Each is a sum over studies: the values of a batch's micro-batches add up to the batch's.
"""

from ..exports import from_stub

__getattr__, __dir__, __all__ = from_stub(__name__, __file__)
