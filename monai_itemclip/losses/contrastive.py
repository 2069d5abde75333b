"""Symmetric InfoNCE, as in CLIP (Radford et al., arXiv 2103.00020)."""

from torch import Tensor
from torch.nn.modules.loss import _Loss

from ..structures import PairScores
from .pair import needs_captions, trusted


class ContrastiveLoss(_Loss):
    """Each study should pick its caption among the batch's, and each caption its study.

    A caption's softmax runs over all studies. So a part of a batch needs `PairScores.whole`, which `ItemTrainer`
    provides; the values and the gradients of the parts then add up to the batch's.

    Example: `ContrastiveLoss()(network(batch)).backward()`
    """

    couples_studies = True

    def forward(self, input: PairScores, target: None = None) -> Tensor:
        captions, places = needs_captions(input.pairs.captions), needs_captions(input.pairs.places)
        # The bias would cancel in a softmax. It stands here since DDP waits for every parameter's gradient.
        logits = input.scale * input.overall[:, captions] + 0 * input.bias
        if input.whole is None and len(logits) != input.pairs.batch_size:
            raise ValueError("InfoNCE on a part of a batch needs the vectors of all its studies; use ItemTrainer")
        columns = (logits if input.whole is None else input.scale * input.whole[:, captions]).detach().logsumexp(0)
        # Has the gradient of the columns' log-sum-exps with respect to these rows, and adds nothing to the value.
        trust = input.pairs.caption_trust
        shares = trusted((logits - columns).exp(), trust).sum()
        rows = (logits.logsumexp(1) + columns[places]) / 2 - logits.gather(1, places[:, None])[:, 0]
        rows = trusted(rows, None if trust is None else trust[places])
        return (rows.sum() + (shares - shares.detach()) / 2) / input.pairs.batch_size
