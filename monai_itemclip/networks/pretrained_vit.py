"""Start a study encoder from a 2D ViT: a timm, ViT or DINOv2 checkpoint, on the hub or in a folder."""

import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .blocks import sine_code
from .vit import StudyEncoder
from .weights import renamed

_UNUSED = re.compile(r"(head|classifier|pooler|decoder|pre_logits)\.|(embeddings\.)?mask_token")


def study_encoder(weights: str | None = None, **settings: Any) -> StudyEncoder:
    """A `StudyEncoder` with these settings, from scratch or from the 2D ViT that `weights` names.

    The width and heads must be the checkpoint's. A smaller depth takes its first layers.
    """
    if weights is None:
        return StudyEncoder(**settings)
    if settings.get("histogram_bins"):
        raise ValueError("histogram_bins is for training from scratch; set it to 0 to start from vision_weights")
    config, state = _read(str(weights))
    state = our_names(state)
    if missing := {"stem.weight", "position", "summary", "blocks.0.fc1.weight"} - state.keys():
        raise ValueError(f"{weights} is not a timm, ViT or DINOv2 checkpoint: it has no {min(missing)}")
    if config.get("hidden_act", "gelu") != "gelu":
        raise ValueError(f"{weights} uses {config['hidden_act']}; choose a ViT with GELU")
    hidden, width = state["blocks.0.fc1.weight"].shape
    depth = sum(name.endswith("fc1.weight") for name in state)
    # timm's configs state no heads. Its named sizes have 64 channels a head, up to ViT-L.
    named = re.match(r"(vit|deit3?)_(tiny|small|base|large)_", config.get("architecture", ""))
    heads = config.get("num_attention_heads", width // 64 if named else settings.get("heads", width // 64))
    found = {"width": width, "heads": heads}
    settings = {"depth": depth, **found, **settings}
    if settings["depth"] > depth or any(settings[key] != value for key, value in found.items()):
        raise ValueError(
            f"{weights} has a width of {width}, {found['heads']} heads and {depth} layers, but the config asks for "
            f"{settings['width']}, {settings['heads']} and {settings['depth']}. Set width, heads and depth to match."
        )
    eps = config.get("layer_norm_eps", 1e-6)
    encoder = StudyEncoder(**{**settings, "hidden": hidden, "eps": eps, "layer_scale": "blocks.0.gain1" in state})

    state["stem.weight"] = _stem(state["stem.weight"], encoder.patch_shape)
    side = math.isqrt(state["position"].shape[1])
    before, plane = state["position"][0].split([state["position"].shape[1] - side**2, side**2])
    state["summary"] = state["summary"].flatten() + before[:1].sum(0)
    state["position"] = _positions(plane.unflatten(0, (side, side)), encoder.grid)
    missing_keys, unexpected = encoder.load_state_dict(state, strict=False)
    odd = [name for name in missing_keys if not name.startswith(("projection", "series_names", "name_projection"))]
    spare = tuple(f"blocks.{layer}." for layer in range(settings["depth"], depth))
    odd += [name for name in unexpected if not _UNUSED.match(name) and not name.startswith(spare)]
    if odd:
        raise ValueError(
            f"{weights} is not a plain ViT: it differs in {', '.join(odd[:4])}. Choose another checkpoint."
        )
    if encoder.name_projection is not None:  # start as the 2D network, not as it plus noise
        torch.nn.init.zeros_(encoder.name_projection.weight)
        torch.nn.init.zeros_(encoder.name_projection.bias)
    return encoder


def our_names(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    ours = {renamed(name, "vit"): values.float() for name, values in state.items()}
    for name in [name for name in ours if ".query." in name]:
        parts = [ours.pop(name.replace("query", part)) for part in ("query", "key", "value")]
        ours[name.replace("query", "qkv")] = torch.cat(parts)
    return ours


def _read(source: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
    from safetensors.torch import load_file
    from transformers.utils import cached_file

    def file(name: str) -> str:
        return str(cached_file(source, name))

    try:
        return json.loads(Path(file("config.json")).read_bytes()), load_file(file("model.safetensors"))
    except OSError as error:
        raise OSError(
            f"cannot get the ViT {source!r}. Set vision_weights to a hub name, to a folder with config.json and "
            f"model.safetensors, or to None to start from scratch. The cause: {error}"
        ) from error


def _stem(weight: Tensor, patch_shape: tuple[int, ...]) -> Tensor:
    """A 2D kernel as a 3D one that gives the same answer to a patch that is constant in depth."""
    channels, depth, rows, columns = patch_shape
    if channels != weight.shape[1]:
        weight = weight.sum(1, keepdim=True).expand(-1, channels, -1, -1) / channels
    area = weight[0, 0].numel() / (rows * columns)
    weight = F.interpolate(weight, (rows, columns), mode="bicubic", antialias=True) * area
    return weight[:, :, None].expand(-1, -1, depth, -1, -1).flatten(1) / depth


def _positions(plane: Tensor, grid: tuple[int, ...]) -> Tensor:
    plane = F.interpolate(plane.permute(2, 0, 1)[None], grid[1:], mode="bicubic")[0].flatten(1).T
    # Less the first slab's code, so that a picture keeps exactly the positions that it was trained with.
    depth = sine_code(grid[0], plane.shape[1])
    return (plane + (depth - depth[0])[:, None]).flatten(0, 1)
