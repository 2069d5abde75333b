"""The MONAI transforms that a model file may name without `register`, as plain data.

They keep no record of their arguments, so those are read from their attributes, and proved by building a twin.
"""

import inspect
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from monai import transforms
from torch import Tensor

# Arithmetic alone, whatever arguments a file chooses: none takes a path, or code or a class by name.
STORABLE = """AdjustContrastd Affined BorderPadd CenterScaleCropd CenterSpatialCropd ClipIntensityPercentilesd
    CropForegroundd DivisiblePadd Flipd GaussianSharpend GaussianSmoothd HistogramNormalized MedianSmoothd
    NormalizeIntensityd Orientationd ResizeWithPadOrCropd Resized Rotate90d Rotated ScaleIntensityRangePercentilesd
    ScaleIntensityRanged ScaleIntensityd ShiftIntensityd Spacingd SpatialCropd SpatialPadd StdShiftIntensityd
    ThresholdIntensityd Transposed Zoomd""".split()  # noqa: SIM905


def built(settings: Mapping[str, Any]) -> Any:
    if (name := settings.get("name")) not in STORABLE:
        raise ValueError(f"a model file may not name the transform {name!r}; upgrade monai_itemclip")
    return getattr(transforms, name)(**settings["arguments"])


def stock_settings(transform: Any) -> dict[str, Any] | None:
    """What `built` makes an equal transform from. None for any other class, or an argument that is not plain data."""
    if (name := type(transform).__name__) not in STORABLE or type(transform) is not getattr(transforms, name):
        return None
    found = _attributes(state := _state(transform))
    names = inspect.signature(type(transform)).parameters.keys() - {"kwargs", "pad_kwargs"}
    given = found.get("kwargs", {}) | {name: found[name] for name in sorted(names) if name in found}
    settings = {"name": name, "arguments": {name: value for name, value in given.items() if _is_plain(value)}}
    try:
        return settings if repr(_state(built(settings))) == repr(state) else None  # as text, for NaN
    except TypeError, ValueError:  # an argument that it needs is not plain data
        return None


def _state(value: Any) -> Any:
    if isinstance(value, str):
        return str(value)  # also for MONAI's enums
    if isinstance(value, np.ndarray | np.generic | Tensor):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [_state(item) for item in value]
    if isinstance(value, slice) and value.step is None:
        return _state([value.start, value.stop])
    if isinstance(value, transforms.Transform):
        return {"_class": type(value)} | {name: _state(item) for name, item in vars(value).items() if name != "_lazy"}
    return value


def _attributes(state: dict[str, Any]) -> dict[str, Any]:
    """A transform's own, before those of the transforms inside it."""
    own: dict[str, Any] = {}
    inner: dict[str, Any] = {}
    for name, value in state.items():
        if isinstance(value, dict) and "_class" in value:
            inner |= _attributes(value)
        else:
            own[name.lstrip("_")] = value
    return inner | own


def _is_plain(value: Any) -> bool:
    try:
        return json.loads(json.dumps(value)) == value
    except TypeError:
        return False
