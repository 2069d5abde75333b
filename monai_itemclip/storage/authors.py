"""The checkpoints that ItemizedCLIP's authors released, as our network and loader."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from monai.bundle import ConfigParser
from torch import Tensor

from ..data.loader import StudyLoader
from ..files import PathLike, shipped
from ..networks.cross_attention import CrossAttention
from ..networks.itemclip import ItemCLIP
from ..networks.pretrained_vit import our_names
from ..networks.series_names import SeriesNameEncoder
from ..networks.text import TextEncoder, plain_config
from ..networks.vit import StudyEncoder
from ..networks.weights import misfit, read_tensors, renamed


class _Recipe(NamedTuple):
    """What a checkpoint does not record. These are facts about the released files, not our training defaults."""

    local: str
    text_encoder: str
    text: dict[str, Any]


_BRAIN = _Recipe("series", "microsoft/BiomedNLP-BiomedBERT-base-uncased-abstract-fulltext", {"max_tokens": 256})
_CHEST = _Recipe(
    "slab", "microsoft/BiomedVLP-CXR-BERT-specialized", {"max_tokens": 77, "lower_case": True, "frozen": True}
)
RECIPES = {"brain_mri": _BRAIN, "head_ct": _BRAIN, "chest_ct": _CHEST}

_TRUNK = "visual.trunk."
_UNUSED = re.compile(r"text\.transformer\.(pooler\.|embeddings\.(position|token_type)_ids$)")

# A training checkpoint may hold NumPy numbers, under NumPy 1's name or NumPy 2's. Arrays of objects stay refused.
_SCALAR = np.float64().__reduce__()[0]
_NUMBERS: list[Any] = [_SCALAR, (_SCALAR, "numpy.core.multiarray.scalar"), np.dtype]
_NUMBERS += {type(np.dtype(code)) for code in "?" + np.typecodes["AllInteger"] + np.typecodes["Float"]}


def read_released(
    path: PathLike, recipe: str, vision_heads: int | None = None, text_encoder: PathLike | None = None
) -> tuple[ItemCLIP, StudyLoader]:
    """Every size comes from the tensors, and every tensor must find its place. No code from any file is run.

    Args:
        vision_heads: by default one for every 64 of width.
        text_encoder: a folder or hub name with the BERT's config and tokenizer; by default the recipe's.
    """
    if recipe not in RECIPES:
        raise ValueError(f"expected the recipe to be one of {', '.join(RECIPES)}, found {recipe!r}")
    fragment = ConfigParser(json.loads((shipped("transforms") / f"{recipe}.json").read_bytes()))
    state = _read_state(path)
    try:
        with torch.random.fork_rng(devices=[]):
            vision = _vision(state, recipe, fragment["image_shape"], vision_heads)
            text = _text(state, RECIPES[recipe], text_encoder)
            network = ItemCLIP(vision, text, CrossAttention(vision.embedding, 8))
        state["vision.summary"] = state["vision.summary"].flatten()
        state["vision.position"] = state["vision.position"].flatten(0, 3)
        state["vision.stem.weight"] = state["vision.stem.weight"].flatten(1)
    except KeyError as error:
        raise ValueError(f"{path} is not in the released layout: nothing in it gives {error}") from error
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    if faults := misfit(state, network.state_dict()):
        raise ValueError(
            f"{path} is not in the released layout: {faults}. Check the file, --recipe and --text-encoder."
        )
    network.load_state_dict(state)
    # These models were trained with the background in, so every patch is kept.
    return network.eval(), StudyLoader(fragment.get_parsed_content("preprocessing"), vision.patch_shape[1:], air=None)


def _read_state(path: PathLike) -> dict[str, Tensor]:
    with torch.serialization.safe_globals(_NUMBERS):
        content = read_tensors(path)
    if "format_version" in content:
        raise ValueError(f"{path} is already a monai_itemclip model; use it as it is")
    weights = content.get("state_dict", content)
    if not isinstance(weights, dict) or not all(isinstance(values, Tensor) for values in weights.values()):
        raise ValueError(f'{path} is not in the released layout: expected tensors under "state_dict"')
    state: dict[str, Tensor] = {}
    for original, values in weights.items():
        if not values.isfinite().all():
            raise ValueError(f"{path}: {original} holds NaN or infinite values. Download the file again.")
        name = renamed(str(original), "authors")
        if name.startswith(_TRUNK):
            parts = {f"vision.{new}": values for new in our_names({name.removeprefix(_TRUNK): values})}
        elif kind := re.fullmatch(r"visual_attn\.attn\.in_proj_(weight|bias)", name):
            names = [f"attention.{part}.{kind[1]}" for part in ("query", "key", "value")]
            parts = dict(zip(names, values.tensor_split(3), strict=True))
        else:
            parts = {} if _UNUSED.match(name) else {name: values}
        if twice := parts.keys() & state.keys():
            raise ValueError(f"{path} is not in the released layout: two of its tensors give {min(twice)}")
        state |= parts
    return state


def _layers(state: Mapping[str, Tensor], prefix: str) -> dict[str, Any]:
    """The sizes of a stack of blocks."""
    hidden, width = state[f"{prefix}.blocks.0.fc1.weight"].shape
    depth = sum(name.startswith(f"{prefix}.blocks.") and name.endswith("fc1.weight") for name in state)
    return {"width": width, "depth": depth, "hidden": hidden}


def _vision(state: Mapping[str, Tensor], recipe: str, shape: list[int], heads: int | None) -> StudyEncoder:
    sizes, patch = _layers(state, "vision"), list(state["vision.stem.weight"].shape[2:])
    found = [cells * size for cells, size in zip(state["vision.position"].shape[1:-1], patch, strict=False)]
    named = "vision.name_projection.weight" in state
    if found != shape or named != (RECIPES[recipe] is _BRAIN):
        raise ValueError(
            f"it is for scans of {found} {'with' if named else 'without'} series names, which is not the {recipe} "
            "recipe. Give the --recipe that it was released for."
        )
    if heads is None and sizes["width"] % 64 == 0:
        heads = sizes["width"] // 64
    if heads is None or heads < 1:
        raise ValueError(f"its width of {sizes['width']} does not tell the number of heads; give --vision-heads")
    return StudyEncoder(
        shape,
        patch,
        heads=heads,
        embedding=len(state["vision.projection.weight"]),
        local=RECIPES[recipe].local,
        study_layers=list(range(2, sizes["depth"], 3)),
        drop_path=0.2,
        series_names=SeriesNameEncoder(heads=4, **_layers(state, "vision.series_names")) if named else None,
        **sizes,
    )


def _text(state: Mapping[str, Tensor], recipe: _Recipe, source: PathLike | None) -> TextEncoder:
    from transformers import BertConfig, BertTokenizer

    source = str(source or recipe.text_encoder)
    remedy = f"Give --text-encoder a folder with the config and tokenizer files of {recipe.text_encoder}."
    try:
        # As a plain BERT, whatever class the repository names: CXR-BERT's own would be remote code.
        config, _ = BertConfig.get_config_dict(source)
        tokenizer = BertTokenizer.from_pretrained(source, trust_remote_code=False)
    except OSError as error:
        raise OSError(f"cannot get the text encoder {source!r}. {remedy} The cause: {error}") from error
    rows = len(state["text.transformer.embeddings.word_embeddings.weight"])
    # Without its files, transformers quietly makes a tokenizer of five words. Some BERTs have a few spare rows.
    if not config or not 0.9 * rows <= len(tokenizer) <= rows:
        found = f"a vocabulary of {len(tokenizer)}" if config else "no config.json"
        raise ValueError(f"its text encoder has {rows} words, but {source} has {found}. {remedy}")
    config = plain_config(config) | {"model_type": "bert"}
    embedding = len(state["text.projection.weight"])
    return TextEncoder(config, tokenizer.backend_tokenizer.to_str(), embedding, **recipe.text)
