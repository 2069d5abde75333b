"""CS-CLIP's confidence estimator, as its write-up gives it."""

import torch.nn.functional as F
from torch import Tensor, nn

from ..networks.precision import at_least_float32
from ..registry import Stored


class TwoBranchEstimator(Stored, nn.Module):
    """The log of a = sqrt(a_image a_text), each from a three-layer MLP and a sigmoid on one tower's vector.

    Neither branch sees the other's input, so it cannot notice a valid report on the wrong scan.
    """

    def __init__(self, embedding: int = 512) -> None:
        super().__init__()
        self.embedding = embedding
        self.image, self.text = (
            nn.Sequential(
                nn.Linear(embedding, embedding),
                nn.ReLU(),
                nn.Linear(embedding, embedding // 2),
                nn.ReLU(),
                nn.Linear(embedding // 2, 1),
            )
            for _ in range(2)
        )

    def forward(self, studies: Tensor, captions: Tensor) -> Tensor:
        image, text = (F.logsigmoid(at_least_float32(each)) for each in (self.image(studies), self.text(captions)))
        return (image + text)[:, 0] / 2
