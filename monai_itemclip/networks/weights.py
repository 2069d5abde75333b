"""Files of tensors, and whether their weights fit a network."""

import re
import tomllib
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch.utils.serialization import config

from ..files import PathLike, replacing

_RENAMES = tomllib.loads(Path(__file__).with_name("weight_names.toml").read_text())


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


def renamed(name: str, family: str) -> str:
    """Our name for a weight of one of the families in weight_names.toml."""
    for pattern, replacement in _RENAMES[family].items():
        name = re.sub(pattern, replacement, name)
    return name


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
