"""All that we take from MONAI beyond its public interface. tests/test_monai_internals.py holds each assumption.

MONAI gives a config's expressions no handle on the config, on the user's overrides or on the weights that one of its
tools was given. So they are read from the frames of its own calls.
"""

import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any

from monai.bundle import ConfigWorkflow, scripts
from monai.utils import ensure_tuple


def running_workflow() -> ConfigWorkflow:
    if (workflow := _workflow()) is None:
        raise ValueError("this must be called from a config that `monai.bundle run` or a ConfigWorkflow runs")
    return workflow


def config_folder() -> Path | None:
    """That of the first config file in use."""
    if (workflow := _workflow()) is not None:
        return Path(workflow.config_root_path).absolute()
    files = _tool().get("config_file_")
    return Path(ensure_tuple(files)[0]).absolute().parent if files else None


def given_overrides() -> dict[str, Any]:
    """What `monai.bundle run` was given, with the Nones that it drops. A bare ConfigWorkflow keeps no such record."""
    given = _variables(scripts.create_workflow).get("_args", {}) | _variables(scripts.run).get("override", {})
    own = inspect.signature(ConfigWorkflow.__init__).parameters
    return {name: value for name, value in given.items() if name not in own}


def given_weights() -> str | None:
    """The file that `monai.bundle.load` or an export was given."""
    return _tool().get("full_path") or _tool().get("ckpt_file_")


def loading_overrides() -> dict[str, Any] | None:
    """Under `monai.bundle.load`, its `net_override`; else None."""
    return _variables(scripts.load).get("net_override")


def _workflow() -> ConfigWorkflow | None:
    return next((own for frame in _callers() if isinstance(own := frame.f_locals.get("self"), ConfigWorkflow)), None)


def _tool() -> dict[str, Any]:
    return _variables(scripts.load, scripts.ckpt_export, scripts.onnx_export, scripts.verify_net_in_out)


def _variables(*functions: Callable) -> dict[str, Any]:
    codes = {inspect.unwrap(function).__code__ for function in functions}
    return next((dict(frame.f_locals) for frame in _callers() if frame.f_code in codes), {})


def _callers() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame is not None:
        yield frame
        frame = frame.f_back
