"""The terms of ItemizedCLIP's loss, Ultrasound-CLIP's and CS-CLIP's, and their sum.

Each takes plain tensors, for B studies and N texts, or the network's `PairScores` alone.
A logit is scale * cosine + bias. A `target` is true, or above 0, where the text is one of the study's own findings.
A `batch_size` replaces B as the divisor, where the rows are a part of a batch.
"""

from ..exports import from_stub

__getattr__, __dir__, __all__ = from_stub(__name__, __file__)
