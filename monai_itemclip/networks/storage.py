"""model.pt: the weights, with the architecture, tokenizer and preprocessing as plain data."""

import json
import zipfile
from collections.abc import Mapping
from typing import Any

import torch
from torch.utils.serialization import config

from ..data.loader import StudyLoader
from ..files import PathLike, replacing
from ..registry import describe, rebuild
from .itemclip import ItemCLIP
from .provenance import LearntScans

FORMAT_VERSION = 1


def write_model(path: PathLike, network: ItemCLIP, loader: StudyLoader, notes: dict[str, Any] | None = None) -> None:
    """`notes` is JSON data that travels with the model, such as its calibration."""
    content = {
        "format_version": FORMAT_VERSION,
        "settings": json.dumps({"network": describe(network), "loader": describe(loader)}),
        "notes": json.dumps(notes or {}),
        "learnt_scans": LearntScans.of(network).state_dict(),
        "model": {name: values.detach().cpu() for name, values in network.state_dict().items()},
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
        with torch.random.fork_rng(devices=[]):  # building draws weights, which must not disturb the caller's stream
            parts = rebuild(json.loads(content["settings"]))
        parts["network"].load_state_dict(content["model"])
        if "learnt_scans" in content:
            LearntScans.of(parts["network"]).load_state_dict(content["learnt_scans"])
        return parts["network"], parts["loader"], json.loads(content["notes"])
    except (ValueError, TypeError, KeyError, RuntimeError) as error:
        raise ValueError(f"{path} does not hold a model that this release can build: {error}") from error


def write_tensors(path: PathLike, content: dict[str, Any]) -> None:
    try:
        with replacing(path, "wb") as file, config.patch("save.compute_crc32", True):  # type: ignore[attr-defined]
            torch.save(content, file)
    except (OSError, RuntimeError) as error:  # torch reports a full disk as a RuntimeError
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        raise OSError(
            f"cannot write {path}: {cause}. Any earlier file there is intact. Check the free space and permissions."
        ) from error


def read_tensors(path: PathLike) -> dict[str, Any]:
    """A dictionary from torch.save, without running any code from it."""
    with open(path, "rb") as file:
        try:
            # torch.save gives each part of its zip file a checksum, which torch.load never looks at.
            if zipfile.is_zipfile(file) and (part := zipfile.ZipFile(file).testzip()) is not None:
                raise ValueError(f"{part} fails its checksum")
            file.seek(0)
            content = torch.load(file, map_location="cpu", weights_only=True)
        except MemoryError:
            raise
        except Exception as error:  # on damaged bytes the two readers raise nearly every type
            raise ValueError(
                f"{path} is damaged, or holds something other than tensors and plain data. Restore it from a copy."
            ) from error
    if not isinstance(content, dict):
        raise ValueError(f"{path} holds a {type(content).__name__}, not a model")
    return content


def misfit(state: Mapping[str, torch.Tensor], needed: Mapping[str, torch.Tensor]) -> str:
    """The first few reasons why a file's weights cannot be a network's; empty if they can."""
    faults = [f"it has no {name}" for name in needed if name not in state]
    for name, values in state.items():
        if name not in needed:
            faults.append(f"{name} has no place in the network")
        elif values.shape != needed[name].shape:
            faults.append(f"{name} is {list(values.shape)}, not {list(needed[name].shape)}")
        elif not values.isfinite().all():
            faults.append(f"{name} is not finite")
    return "; ".join([*faults[:3], *[f"and {len(faults) - 3} more"] * (len(faults) > 3)])
