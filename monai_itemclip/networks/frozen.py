"""A pretrained ViT that stays as it is, under a small trained map: for sets too small to fine-tune on."""

import itertools
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..files import PathLike, replacing
from ..registry import Stored
from ..structures import Embeddings, StudyBatch, derived_seed
from .itemclip import ItemCLIP
from .provenance import digest
from .vit import StudyEncoder, check_patches, repeated, sine_grid

MAX_CACHED_BYTES = 8 << 30  # that one run adds
_POSITION_SHARE = 0.5


class FrozenEncoder(Stored, nn.Module):
    """Each series goes through `encoder` alone. A linear map of the chosen layers' outputs gives the tokens.

    Args:
        layers: counted from 1. Middle layers hold texture, and the last what belongs together.
        dropout: the share of those outputs' channels that a study goes without in a training step.
        cache_dir: keeps each series' outputs, which pays if augmentation has few outcomes, as a mirror has.
            It is not stored in the model.
    """

    position: Tensor

    def __init__(
        self,
        encoder: StudyEncoder,
        layers: Sequence[int],
        embedding: int = 512,
        dropout: float = 0.0,
        cache_dir: PathLike | None = None,
    ) -> None:
        super().__init__()
        if not layers or not set(layers) <= set(range(1, len(encoder.blocks) + 1)) or not 0 <= dropout < 1:
            raise ValueError(
                f"expected layers from 1 to {len(encoder.blocks)} and a dropout from 0 to below 1, "
                f"found {layers} and {dropout}"
            )
        if encoder.histogram is not None or encoder.series_names is not None:
            raise ValueError("a frozen encoder needs pretrained weights; set histogram_bins to 0, series_names to null")
        self.encoder, self.layers, self.embedding = encoder.requires_grad_(False), sorted(set(layers)), embedding
        self.grid, self.patch_shape = encoder.grid, encoder.patch_shape
        self.dropout, self.cache_dir = dropout, cache_dir
        self.projection = nn.Linear(len(self.layers) * encoder.stem.out_features, embedding)
        self.register_buffer("position", _POSITION_SHARE * sine_grid(self.grid, embedding))
        self._weights, self._written = "", 0
        self.register_load_state_dict_post_hook(_forget)

    def settings(self) -> dict[str, Any]:
        return {**super().settings(), "cache_dir": None}

    def forward(self, batch: StudyBatch) -> Embeddings:
        check_patches(batch, self.grid, self.patch_shape)
        lengths, counts = [series.length for series in batch.series], [len(study.series) for study in batch.studies]
        outputs = list(map(self._outputs, batch.patches.split(lengths), batch.cells.split(lengths), strict=True))
        features = torch.cat([each.to(self.position) for each in outputs])  # a CPU's autocast cannot join float16
        if self.training and self.dropout:
            randoms = (np.random.default_rng(derived_seed(study.step_seed(), "channels")) for study in batch.studies)
            kept = np.stack([random.random(features.shape[1]) >= self.dropout for random in randoms])
            factors = torch.from_numpy(kept / (1 - self.dropout)).to(features)
            features *= repeated(factors, [length + count for length, count in zip(batch.lengths, counts, strict=True)])
        pieces = self.projection(features).split([size for length in lengths for size in (1, length)])
        tokens = torch.cat(pieces[1::2]) + self.position[batch.cells]
        own = zip(torch.cat(pieces[::2]).split(counts), tokens.split(batch.lengths), strict=True)
        studies = torch.stack([summaries.mean(0) + patches.mean(0) for summaries, patches in own])
        return Embeddings(studies, tokens, batch.lengths)

    def _outputs(self, patches: Tensor, cells: Tensor) -> Tensor:
        if self.cache_dir is None:
            return self._encode(patches, cells)
        if not self._weights:
            vit = self.encoder
            # The ViT's own projection is unused, and is drawn afresh by each run.
            used = [values for name, values in vit.state_dict().items() if name != "projection.weight"]
            self._weights = digest(torch.tensor([*self.layers, vit.blocks[0].heads, vit.norm.eps]), *used)[:32]
        path = Path(str(self.cache_dir), "features", self._weights, f"{digest(patches, cells)[:32]}.npy")
        if path.exists():
            try:
                return torch.from_numpy(np.load(path)).to(patches.device)
            except ValueError, EOFError:
                warnings.warn(f"cache entry {path} is damaged and will be made again", stacklevel=2)
        outputs = self._encode(patches, cells)
        self._written += outputs.nbytes
        if self._written > MAX_CACHED_BYTES:
            warnings.warn(f"the features outgrow {MAX_CACHED_BYTES >> 30} GiB; the rest are not cached", stacklevel=2)
        else:
            with replacing(path, "wb") as file:
                np.save(file, outputs.cpu().numpy())
        return outputs

    @torch.no_grad()
    def _encode(self, patches: Tensor, cells: Tensor) -> Tensor:
        """(1 + patches, features), the summary first. Rounded as in the cache, so that a cache changes nothing."""
        with torch.autocast(patches.device.type, enabled=False):
            outputs = enumerate(itertools.islice(self.encoder.layer_outputs(patches, cells), self.layers[-1]), 1)
            features = torch.cat([self.encoder.norm(x) for number, x in outputs if number in self.layers], 1)
            return F.layer_norm(features, features.shape[1:]).half()


def with_feature_cache(network: ItemCLIP, cache_dir: PathLike) -> ItemCLIP:
    """Lets a loaded model use a cache, for evaluating many models that share their frozen encoder."""
    if isinstance(network.vision, FrozenEncoder):
        network.vision.cache_dir = cache_dir
    return network


def _forget(encoder: FrozenEncoder, _: object) -> None:
    encoder._weights = ""
