"""model.pt: the weights, with the architecture, tokenizer and preprocessing as plain data."""

import json
from collections.abc import Mapping
from typing import Any

import torch

from ..data.loader import StudyLoader
from ..files import PathLike
from ..networks.itemclip import ItemCLIP
from ..networks.provenance import LearntScans
from ..networks.weights import read_tensors, write_tensors
from ..registry import OUTSIDE, describe, rebuild

FORMAT_VERSION = 1


def write_model(path: PathLike, network: ItemCLIP, loader: StudyLoader, notes: dict[str, Any] | None = None) -> None:
    """`notes` is JSON data that travels with the model, such as its calibration."""
    content = {
        "format_version": FORMAT_VERSION,
        "settings": described(network, loader),
        "notes": json.dumps(notes or {}),
        "learnt_scans": LearntScans.of(network).state_dict(),
        "model": _weights(network),
    }
    write_tensors(path, content)


def read_model(path: PathLike) -> tuple[ItemCLIP, StudyLoader, dict[str, Any]]:
    content = read_tensors(path)
    if not {"format_version", "settings", "model"} <= content.keys():
        raise ValueError(f"{path} is not a monai_itemclip model. Give the model.pt that training wrote.")
    if content["format_version"] != FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {content['format_version']}, and this release reads {FORMAT_VERSION}. "
            "Upgrade monai_itemclip."
        )
    try:
        return *rebuilt(content), json.loads(content["notes"])
    except (ValueError, TypeError, KeyError, RuntimeError) as error:
        raise ValueError(f"{path} holds a model that cannot be built: {error}") from error


def check_storable(network: ItemCLIP, loader: StudyLoader) -> None:
    """Before training: refuse what could not be saved, or would not come back as it was."""
    settings = described(network, loader)
    if OUTSIDE in settings:
        try:
            rebuilt({"settings": settings, "model": _weights(network)})
        except (TypeError, AttributeError, RuntimeError) as error:
            raise ValueError(
                "a saved model would not load. A registered class must build the same weights again from its "
                f"constructor's arguments, and hold only tensors in its state. The cause: {error}"
            ) from error


def described(network: ItemCLIP, loader: StudyLoader) -> str:
    return json.dumps({"network": describe(network), "loader": describe(loader)})


def rebuilt(content: Mapping[str, Any]) -> tuple[ItemCLIP, StudyLoader]:
    with torch.random.fork_rng(devices=[]):  # building draws weights, which must not disturb the caller's stream
        parts = rebuild(json.loads(content["settings"]))
    parts["network"].load_state_dict(content["model"])
    if "learnt_scans" in content:
        LearntScans.of(parts["network"]).load_state_dict(content["learnt_scans"])
    return parts["network"], parts["loader"]


def _weights(network: ItemCLIP) -> dict[str, torch.Tensor]:
    return {name: values.detach().cpu() for name, values in network.state_dict().items()}
