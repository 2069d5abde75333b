"""Which classes a model file may name. It describes each part by plain data, so rebuilding runs no code from it."""

import annotationlib
import copy
import functools
import hashlib
import importlib
import inspect
import os
import sys
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, overload

RENAMED: dict[str, str] = {}  # our classes: the name in earlier releases' files, and today's
OUTSIDE = "registered:"  # before the name of any other class, so that none of ours can ever be taken for it
_CLASSES: dict[str, type] = {}


@overload
def register[Class: type](cls: Class, /, *, name: str | None = None) -> Class: ...
@overload
def register[Class: type](*, name: str) -> Callable[[Class], Class]: ...
def register(cls: Any = None, /, *, name: str | None = None) -> Any:
    """Let model files hold this class: `@register` on your own, or `register(TheirClass)` before one is built.

    A file keeps the name and the constructor's arguments, which must be plain data or registered parts. Register
    only a class that is harmless with any arguments, since a file chooses them.

    Args:
        name: by default the class's own. Give one to tell two classes apart, or to keep the old one after a rename.
    """
    if cls is None:
        return functools.partial(register, name=name)
    if not isinstance(cls, type) or not cls.__dictoffset__:
        raise ValueError(f"expected a class without __slots__ to register, found {cls!r}")
    key = OUTSIDE + (name or cls.__name__)
    if known := next((other for other, each in _CLASSES.items() if each is cls), None):
        if name and known != key:
            raise ValueError(f"{_dotted(cls)} is registered already, as {known.removeprefix(OUTSIDE)!r}")
        return cls
    # A notebook's cell that runs again replaces its class. Two that a function made may differ.
    if key in _CLASSES and (_dotted(_CLASSES[key]) != _dotted(cls) or "<locals>" in _dotted(cls)):
        raise ValueError(
            f"cannot register {_dotted(cls)}: {_dotted(_CLASSES[key])} has the name {name or cls.__name__!r}. "
            'Choose another, as in register(..., name="my_lab.Tower").'
        )
    _remember_arguments(cls, {"_part_": key, "_code_": _code_digest(cls)})
    return cls


class Stored:
    """The base of this package's own parts, which registers them."""

    _stored_arguments: dict[str, Any]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.__module__.startswith("monai_itemclip."):
            _remember_arguments(cls, {"_part_": cls.__name__})

    def settings(self) -> dict[str, Any]:
        """The arguments to store."""
        return dict(self._stored_arguments)


def describe(value: Any, exact: bool = False) -> Any:
    """A part, and the parts inside it, as JSON data. `exact` keeps tuples, which others' classes may rely on."""
    if label := getattr(value, "__dict__", {}).get("_stored_as"):
        settings = value.settings() if isinstance(value, Stored) else value._stored_arguments
        return {**label, **describe(settings, label["_part_"].startswith(OUTSIDE))}
    if isinstance(value, Mapping):
        if exact and not all(isinstance(key, str) for key in value):
            raise ValueError(f"a model file holds only dictionaries with strings as keys, found the keys {list(value)}")
        return {str(key): describe(item, exact) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [describe(item, exact) for item in value]
        return {"_tuple_": items} if exact and isinstance(value, tuple) else items
    if _is_plain(value):
        return value
    if type(value) in _CLASSES.values():
        raise ValueError(f"a {_dotted(type(value))} was built before its class was registered; register it first")
    if isinstance(value, type) or inspect.isroutine(value) or not callable(value):
        raise ValueError(
            f"the argument {value!r} cannot be stored in a model file. Give a number, a string, a list, a dictionary, "
            "or an instance of a class that was given to monai_itemclip.register."
        )
    raise ValueError(
        f"{_dotted(type(value))} cannot be stored in a model file until it is registered. "
        f"Call monai_itemclip.register({type(value).__name__}) before one is built."
    )


def rebuild(value: Any) -> Any:
    """The inverse of `describe`."""
    if isinstance(value, list):
        return [rebuild(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "_tuple_" in value:
        return tuple(rebuild(value["_tuple_"]))
    settings = {key: rebuild(item) for key, item in value.items() if key not in ("_part_", "_code_")}
    if "_part_" not in value:
        return settings
    cls = _class_named(str(value["_part_"]))
    signature = _signature(cls)
    if unknown := settings.keys() - signature.parameters.keys():
        raise ValueError(f"{_dotted(cls)} does not take the stored arguments {sorted(unknown)}")
    bound = inspect.BoundArguments(signature, settings)  # type: ignore[arg-type]
    return cls(*bound.args, **bound.kwargs)


def _class_named(name: str) -> type:
    name = RENAMED.get(name, name)
    if not name.startswith(OUTSIDE):
        for package in ("networks", "transforms", "data"):  # whose classes load on first use
            if name in (module := importlib.import_module(f"{__package__}.{package}")).__all__:
                getattr(module, name)
        if name not in _CLASSES:
            raise ValueError(f"this release has no part named {name!r}; upgrade monai_itemclip")
    if name not in _CLASSES:
        _import_plugins()
    if name not in _CLASSES:
        raise ValueError(
            f"the class {name.removeprefix(OUTSIDE)!r} is not registered. Import the module that gives it to "
            "monai_itemclip.register, or name that module in the environment variable ITEMCLIP_IMPORTS."
        )
    return _CLASSES[name]


def _import_plugins() -> None:
    """All that the user has installed or listed, whatever the file asks for."""
    from importlib.metadata import entry_points

    modules = [entry.module for entry in entry_points(group="monai_itemclip")]
    for module in [*modules, *os.environ.get("ITEMCLIP_IMPORTS", "").replace(",", " ").split()]:
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise ValueError(f"cannot import the plugin {module!r} ({error}); install it, or set PYTHONPATH") from error


def _remember_arguments(cls: Any, label: dict[str, str]) -> None:
    """On each instance, so that they follow it into a copy or a worker process."""
    signature, build = _signature(cls), cls.__init__

    @functools.wraps(build)
    def remembering(self: Any, /, *args: Any, **kwargs: Any) -> None:
        if type(self) is cls:  # a subclass has other arguments and behaviour
            given = signature.bind_partial(*args, **kwargs).arguments
            # With the defaults, so that a stored model does not follow a later change of them.
            defaults = {name: each.default for name, each in signature.parameters.items() if _is_plain(each.default)}
            settings = {name: (defaults | given)[name] for name in signature.parameters if name in defaults | given}
            # Copied, since a constructor may pop from what it is given.
            settings |= {name: copy.copy(each) for name, each in given.items() if isinstance(each, list | dict)}
            vars(self).update(_stored_as=label, _stored_arguments=settings)
        build(self, *args, **kwargs)

    cls.__init__, _CLASSES[label["_part_"]] = remembering, cls


def _signature(cls: Any) -> inspect.Signature:
    # Annotations stay unevaluated: they may name a class that is yet to be defined.
    signature = inspect.signature(cls.__init__, annotation_format=annotationlib.Format.FORWARDREF)
    return signature.replace(parameters=list(signature.parameters.values())[1:])


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, str | int | float)


def _code_digest(cls: type) -> str:
    """Of the files that define it, so that the study cache notices an edit. Without a file, it never repeats."""
    digest = hashlib.sha256()
    for module in dict.fromkeys(base.__module__ for base in cls.__mro__ if base.__module__ != "builtins"):
        file = Path(getattr(sys.modules.get(module), "__file__", None) or "")
        digest.update(file.read_bytes() if file.is_file() else uuid.uuid4().bytes)
    return digest.hexdigest()[:16]


def _dotted(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"
