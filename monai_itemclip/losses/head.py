"""From any network's tokens and text vectors to the logits of the itemized loss."""

import torch
from torch import Tensor, nn

from ..networks.cross_attention import CrossAttention
from ..networks.itemclip import ItemCLIP
from ..structures import Embeddings, Pairs
from .term import check_shapes


class ItemizedHead(nn.Module):
    """The cross-attention, scale and bias, which train with your network. Every study meets every text.

    Takes `tokens` (B, T, E), `texts` (N, E) and, if not the tokens' mean, the `studies`' vectors (B, E). E is `width`.
    Outside training no token is masked, so "ila" holds the zero-shot scores.

    >>> ItemizedHead(16)(torch.randn(2, 40, 16), torch.randn(3, 16))["ila"].shape
    torch.Size([2, 3])
    """

    def __init__(
        self, width: int, heads: int = 8, keep_probability: float = 0.9, key_fraction: float = 0.05, bias: float = -10.0
    ) -> None:
        super().__init__()
        if not (0 < keep_probability <= 1 and 0 < key_fraction <= 1):
            raise ValueError(f"expected shares above 0 and up to 1, found {keep_probability=} and {key_fraction=}")
        self.width, self.keep_probability, self.key_fraction = width, keep_probability, key_fraction
        self.network = ItemCLIP(nn.Identity(), nn.Identity(), CrossAttention(width, heads), bias=bias)

    def forward(self, tokens: Tensor, texts: Tensor, studies: Tensor | None = None) -> dict[str, Tensor]:
        sizes = check_shapes("NE", check_shapes("BTE", {"E": self.width}, tokens=tokens), texts=texts)
        check_shapes("BE", sizes, studies=studies)
        rows, count = len(tokens), len(texts)
        text = torch.arange(count, device=texts.device).expand(rows, -1)
        unknown = torch.zeros_like(text)  # which texts are a study's own is for the loss to know
        keep, seeds = (self.keep_probability, torch.randint(2**56, (rows,)).tolist()) if self.training else (1, [])
        pairs = Pairs((), text, unknown, (count,) * rows, unknown, rows, count, keep, self.key_fraction, tuple(seeds))
        seen = Embeddings(tokens.mean(1) if studies is None else studies, tokens.flatten(0, 1), [sizes["T"]] * rows)
        scores = self.network.pair_scores(seen, texts, pairs)
        cosines = {"ila": scores.local, "iis": scores.within, "mps": scores.overall, "kta": scores.key}
        return {name: scores.logits(values) for name, values in cosines.items() if values is not None}
