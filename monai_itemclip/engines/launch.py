"""The first thing that a bundle runs. MONAI takes any override without a word; here each is checked."""

import difflib
import json
import os
import re
import sys
from pathlib import Path
from types import TracebackType
from typing import Any

from monai.bundle import ConfigWorkflow

from ..distributed import ranks
from .zoo import callers, prepare_for_loading

_ENTRIES = {"_meta_", "imports", "initialize", "run", "finalize", "bundle_root"}
_WORDS = {"true": True, "false": False, "null": None, "none": None}
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", list: "a list"}
_OPTIONAL = {"air", "max_gradient_norm"}  # numbers that may also be null


def start_bundle() -> None:
    """Check the running config against the bundle's own, and keep errors in the input short."""
    if prepare_for_loading(workflow := running_workflow()):
        return
    if not os.environ.get("ITEMCLIP_TRACEBACK"):
        sys.excepthook = _print_short
    config, folder = workflow.parser.get(), Path(workflow.config_root_path)
    files = {name: folder / f"{name}.json" for name in ("train", "evaluate", "inference")}
    shipped = {name: json.loads(path.read_bytes()) for name, path in files.items() if path.is_file()}
    training = shipped.get("train", {})
    if defaults := training if "train" in config else shipped.get("inference", {}) | shipped.get("evaluate", {}):
        # small.json and the examples may follow any config, so training's names are never a mistake.
        workflow.parser.update(checked_settings(config, defaults, training))
        workflow.parser.parse()
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        workflow.parser.get_parsed_content("device")
        if ranks() == 1:
            raise ValueError("under torchrun, list the bundle's multi_gpu_train.json last in --config_file")


def running_workflow() -> ConfigWorkflow:
    """MONAI gives a config's expressions no handle on the config, so it is found among the callers."""
    for frame in callers():
        if isinstance(workflow := frame.f_locals.get("self"), ConfigWorkflow):
            return workflow
    raise ValueError("this must be called from a config that `monai.bundle run` or a ConfigWorkflow runs")


def checked_settings(config: dict[str, Any], defaults: dict[str, Any], others: dict[str, Any]) -> dict[str, Any]:
    """The corrections to make, such as False for "false". A name that nothing reads, or a wrong type, is an error."""
    read = {name.replace("::", "#") for name in re.findall(r"[@%]((?:\w|#|::)+)", json.dumps(config, default=str))}
    read |= {name.partition("#")[0] for name in read}
    known = _names(defaults)
    problems = []
    for name in _names(config) - known - others.keys() - read - _ENTRIES:
        near = difflib.get_close_matches(name, known, 1, 0.6) or [key for key in sorted(known) if name in key]
        remedy = f"did you mean {near[0]!r}?" if near else "the names are at the top of the config file"
        problems.append(f"nothing reads the setting {name!r}; {remedy}")

    corrections: dict[str, Any] = {}
    for name in config.keys() & defaults.keys() - _ENTRIES:
        value, default = config[name], defaults[name]
        if isinstance(value, str) and value.lower() in _WORDS:
            value = corrections[name] = _WORDS[value.lower()]
        if isinstance(value, tuple):
            value = corrections[name] = list(value)
        kind = type(default)
        if (
            kind not in _KINDS
            or (isinstance(value, str) and value[:1] in ("$", "@"))
            or (value is None and name in _OPTIONAL)
        ):
            continue
        if type(value) is not kind and not (kind is float and type(value) is int):
            problems.append(f"expected {name} to be {_KINDS[kind]}, such as {json.dumps(default)}, found {value!r}")
    if problems:
        raise ValueError("\n".join(sorted(problems)))
    return corrections


def _names(config: dict[str, Any]) -> set[str]:
    return {*config, *(f"{section}#{name}" for section in ("train", "validate") for name in config.get(section, ()))}


def _print_short(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    cause = error
    # MONAI wraps whatever a config's component raises in RuntimeErrors.
    while isinstance(cause, RuntimeError) and cause.__cause__ is not None:
        cause = cause.__cause__
    if isinstance(cause, ValueError | OSError | FloatingPointError):
        print(f"error: {cause}", file=sys.stderr)
    elif isinstance(cause, RuntimeError) and re.search("gloo|nccl", str(cause), re.IGNORECASE):
        print(f"error: lost touch with another rank; the same command resumes the run.\n{cause}", file=sys.stderr)
    else:
        sys.__excepthook__(kind, error, trace)
