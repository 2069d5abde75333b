"""Any Hugging Face encoder as the text tower."""

import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn

from ..registry import Stored
from .precision import at_least_float32

_CACHED_TEXTS = 300_000  # 0.9 GB of the device's memory at a width of 768
_TOKENS_A_CALL = 16_384


class TextEncoder(Stored, nn.Module):
    """An encoder's first token, or the mean of its tokens, through a linear map.

    Build it with `pretrained_text_encoder`. A frozen one encodes each text once a run. The table of tokens never
    learns, since the rows that moved from the public weights would spell out the reports' rare words.
    """

    transformer: Any

    def __init__(
        self,
        config: Mapping[str, Any],
        tokenizer: str,
        embedding: int = 512,
        pooling: str = "first",
        max_tokens: int = 256,
        lower_case: bool = False,
        frozen: bool = False,
        transformer: Any = None,
    ) -> None:
        super().__init__()
        if pooling not in ("first", "mean"):
            raise ValueError(f"expected pooling to be first or mean, found {pooling!r}")
        self.embedding, self.pooling, self.lower_case, self.frozen = embedding, pooling, lower_case, frozen
        self.tokenizer = Tokenizer.from_str(tokenizer)
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(max_tokens)
        self.tokenizer.encode_special_tokens = True  # "[SEP]" in a report is text
        self.transformer = _untrained(config) if transformer is None else transformer
        if getattr(self.transformer, "pooler", None) is not None:
            self.transformer.pooler = None  # never used, and DDP stops at a parameter without a gradient
        self.transformer.requires_grad_(not frozen)
        self.transformer.get_input_embeddings().register_forward_hook(_without_gradient)
        self.projection = nn.Linear(self.transformer.config.hidden_size, embedding, bias=False)
        self._features: dict[str, Tensor] = {}
        self.register_load_state_dict_post_hook(_forget)
        self.train()

    def settings(self) -> dict[str, Any]:
        return {**super().settings(), "transformer": None}

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.transformer.train(mode and not self.frozen)
        return self

    def forward(self, texts: Sequence[str]) -> Tensor:
        # Only training fills the cache: scores must not depend on the precision of an earlier call.
        if not (self.frozen and self.training):
            return self.projection(self._encode(texts))
        new = [text for text in dict.fromkeys(texts) if text not in self._features]
        # On a CPU one at a time, so that rounding does not depend on a text's company and a run resumes bit for bit.
        runs = [[text] for text in new] if self.projection.weight.is_cpu or not new else [new]
        fresh = {text: row for run in runs for text, row in zip(run, self._encode(run), strict=True)}
        features = torch.stack([fresh[text] if text in fresh else self._features[text] for text in texts])
        if len(self._features) < _CACHED_TEXTS:
            self._features.update(fresh)
        return self.projection(features.to(self.projection.weight))

    def _encode(self, texts: Sequence[str]) -> Tensor:
        encodings = [self.tokenizer.encode(text.lower() if self.lower_case else text) for text in texts]
        if any(encoding.overflowing for encoding in encodings):
            limit = max(map(len, encodings))
            warnings.warn(f"a text is longer than {limit} tokens and is cut there; split it up", stacklevel=2)
        order = sorted(range(len(texts)), key=lambda index: -len(encodings[index]))
        device, pad = self.projection.weight.device, self.transformer.config.pad_token_id or 0
        pooled = []
        for bucket in _buckets([encodings[index].ids for index in order]):
            width = len(bucket[0])
            ids = torch.tensor([row + [pad] * (width - len(row)) for row in bucket]).to(device, non_blocking=True)
            real = (torch.arange(width) < torch.tensor([[len(row)] for row in bucket])).to(device, non_blocking=True)
            mask = real
            if self.transformer.config.model_type == "bert":  # ready to add, or BERT waits for the device to read it
                mask = real[:, None, None].to(self.projection.weight.dtype).log()
            states = at_least_float32(self.transformer(input_ids=ids, attention_mask=mask).last_hidden_state)
            first = self.pooling == "first"
            pooled.append(states[:, 0] if first else (states * real[..., None]).sum(1) / real.sum(1, keepdim=True))
        return torch.cat(pooled)[torch.tensor(order).argsort().to(device, non_blocking=True)]


def pretrained_text_encoder(weights: str, as_bert: bool = False, **settings: Any) -> TextEncoder:
    """A `TextEncoder` from a hub name or a folder. It never runs the repository's code.

    `as_bert` reads a checkpoint that wraps a plain BERT in a class of its own, as CXR-BERT does.
    """
    import transformers

    model: Any = transformers.BertModel if as_bert else transformers.AutoModel
    words: Any = transformers.BertTokenizer if as_bert else transformers.AutoTokenizer
    try:
        # Left to itself, transformers fetches kernels from the hub and runs them.
        transformer, report = model.from_pretrained(
            str(weights), trust_remote_code=False, use_kernels=False, dtype=torch.float32, output_loading_info=True
        )
        tokenizer = words.from_pretrained(str(weights), trust_remote_code=False)
    except OSError as error:
        raise OSError(
            f"cannot get the text encoder {weights!r}. Set text_weights to a hub name or a folder. The cause: {error}"
        ) from error
    if missing := sorted(name for name in report["missing_keys"] if not name.startswith("pooler.")):
        raise ValueError(f"{weights} lacks weights that its architecture needs, such as {missing[0]}; choose another")
    config = json.loads(transformer.config.to_json_string(use_diff=False))
    config = plain_config({**config, "model_type": type(transformer.config).model_type})
    settings["max_tokens"] = min(settings.get("max_tokens", 256), config.get("max_position_embeddings", 2**31))
    return TextEncoder(config, tokenizer.backend_tokenizer.to_str(), transformer=transformer, **settings)


def plain_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Without local paths, and without the entries that can name code or kernels to fetch."""
    unsafe = ("auto_map", "quantization_config", "attn_implementation", "experts_implementation")
    return {key: value for key, value in config.items() if not key.startswith("_") and key not in unsafe}


def _untrained(config: Mapping[str, Any]) -> Any:
    from transformers import AutoConfig, AutoModel

    return AutoModel.from_config(
        AutoConfig.for_model(**plain_config(config)), trust_remote_code=False, dtype=torch.float32
    )


def _without_gradient(_: nn.Module, __: object, rows: Tensor) -> Tensor:
    """A gradient of 0 rather than none, so that the table keeps its place in a checkpoint's optimizer."""
    return rows.detach() + 0 * rows if rows.requires_grad else rows


def _forget(encoder: TextEncoder, _: object) -> None:
    encoder._features.clear()


def _buckets(rows: Sequence[list[int]]) -> Iterator[Sequence[list[int]]]:
    """Rows, longest first, in runs that need little padding. A short run is cheaper to pad than to part."""
    start = padding = 0
    for index, row in enumerate(rows):
        size = (index - start + 1) * len(rows[start])
        padding += len(rows[start]) - len(row)
        if index > start and (size > _TOKENS_A_CALL or padding > max(256, size // 8)):
            yield rows[start:index]
            start, padding = index, 0
    yield rows[start:]
