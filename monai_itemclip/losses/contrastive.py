"""Symmetric InfoNCE, as in CLIP (Radford et al., arXiv 2103.00020)."""

import torch
from torch import Tensor

from ..structures import PairScores
from .term import Term, check_shapes, needs_captions, weighted


class ContrastiveLoss(Term):
    """Each study should pick its caption, and each caption its study: the mean of two cross-entropies.

    The `logits` are (N, N), and a `weight` is (N,). A caption's softmax runs over all studies, so a part of the rows
    also needs their `places` (B,) and the `whole` logits. The parts' values and gradients then add up to the batch's.

    >>> ContrastiveLoss()(torch.zeros(3, 3))
    tensor(1.0986)
    """

    couples_studies = True

    def forward(
        self, logits: Tensor, places: Tensor | None = None, whole: Tensor | None = None, weight: Tensor | None = None
    ) -> Tensor:
        places = checked_places(logits, places, whole, weight=weight)
        columns = (logits if whole is None else whole).detach().logsumexp(0)
        # Has the gradient of the columns' log-sum-exps with respect to these rows, and adds nothing to the value.
        shares = weighted((logits - columns).exp(), weight).sum()
        rows = (logits.logsumexp(1) + columns[places]) / 2 - logits.gather(1, places[:, None])[:, 0]
        rows = weighted(rows, None if weight is None else weight[places])
        return (rows.sum() + (shares - shares.detach()) / 2) / len(columns)

    def arguments(self, scores: PairScores) -> tuple:
        return *caption_logits(scores), scores.pairs.caption_trust


def caption_logits(scores: PairScores) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """The `logits`, `places` and `whole` of a softmax over captions."""
    captions = needs_captions(scores.pairs.captions)
    # The bias would cancel in a softmax. It stands here since DDP waits for every parameter's gradient.
    logits = scores.scale * scores.overall[:, captions] + 0 * scores.bias
    return logits, scores.pairs.places, None if scores.whole is None else scores.scale * scores.whole[:, captions]


def checked_places(logits: Tensor, places: Tensor | None, whole: Tensor | None, **by_caption: Tensor | None) -> Tensor:
    """Each row's own column, once all the shapes agree."""
    sizes = check_shapes("NN", check_shapes("NN" if places is None else "BN", logits=logits), whole=whole)
    check_shapes("N", check_shapes("B", sizes, places=places), **by_caption)
    if whole is None and len(logits) != sizes["N"]:
        raise ValueError("a part of a batch needs the logits of all its studies; give `whole`, or use ItemTrainer")
    return torch.arange(len(logits), device=logits.device) if places is None else places
