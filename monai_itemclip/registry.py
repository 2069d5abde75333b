"""Parts that a model file can describe as plain data, and rebuild without running code from it."""

import importlib
import inspect
from collections.abc import Mapping
from typing import Any, Self

_PARTS: dict[str, type[Stored]] = {}


class Stored:
    """Remembers its constructor's arguments. Only this package's own classes can be rebuilt."""

    _settings: dict[str, Any]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.__module__.startswith("monai_itemclip."):
            _PARTS[cls.__name__] = cls

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        part = super().__new__(cls)
        bound = inspect.signature(cls.__init__).bind_partial(part, *args, **kwargs)
        bound.apply_defaults()  # so that a stored model does not follow a later change of default
        vars(part)["_settings"] = dict(list(bound.arguments.items())[1:])
        return part

    def settings(self) -> dict[str, Any]:
        return dict(self._settings)


def describe(value: Any) -> Any:
    """A part, and the parts inside it, as JSON data."""
    if isinstance(value, Stored) and _PARTS.get(type(value).__name__) is type(value):
        return {"_part_": type(value).__name__, **describe(value.settings())}
    if isinstance(value, Mapping):
        return {str(key): describe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    raise ValueError(
        f"{type(value).__name__} cannot be stored in a model file, which holds only monai_itemclip's own networks "
        "and preprocessing so that loading it runs no code. Use one of those; other transforms can go in augmentation."
    )


def rebuild(value: Any) -> Any:
    """The inverse of `describe`."""
    if isinstance(value, list):
        return [rebuild(item) for item in value]
    if not isinstance(value, dict):
        return value
    settings = {key: rebuild(item) for key, item in value.items()}
    if "_part_" not in settings:
        return settings
    name = settings.pop("_part_")
    for package in ("networks", "transforms", "data"):  # whose classes load on first use
        getattr(importlib.import_module(f"{__package__}.{package}"), name, None)
    if name not in _PARTS:
        raise ValueError(f"this release has no part named {name!r}; upgrade monai_itemclip")
    return _PARTS[name](**settings)
