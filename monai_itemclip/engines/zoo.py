"""Where a bundle's files are, and which weights MONAI's bundle tools mean.

Those tools tell a config neither its folder nor the weights they were given, and then copy whichever weights
happen to fit. So both are read from the tool's own call, and the network is built from that very file.
"""

import inspect
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any

from monai.bundle import ConfigWorkflow, scripts
from monai.utils import ensure_tuple

from ..files import PathLike


def bundle_folder(bundle_root: PathLike = ".") -> Path:
    """`bundle_root` if it is set, and else the folder of the first config file in use."""
    if str(bundle_root) == ".":
        for caller in callers():
            if isinstance(workflow := caller.f_locals.get("self"), ConfigWorkflow):
                return Path(workflow.config_root_path).absolute().parent
        if files := _tool().get("config_file_"):
            return Path(ensure_tuple(files)[0]).absolute().parent.parent
    return Path(str(bundle_root))


def default_model(bundle_root: PathLike, output_dir: PathLike) -> str:
    """The file that `monai.bundle.load` or an export was given; else the bundle's own; else the one in `output_dir`."""
    tool = _tool()
    if given := tool.get("full_path") or tool.get("ckpt_file_"):
        return str(given)
    own, trained = bundle_folder(bundle_root) / "models" / "model.pt", Path(str(output_dir)) / "model.pt"
    if own.exists() and trained.exists() and not own.samefile(trained):
        warnings.warn(f"using the bundle's own {own}; give --model {trained} for the one trained there", stacklevel=2)
    return str(own if own.exists() else trained)


def default_output_dir() -> str:
    """`output` here or, inside a bundle, a folder beside it: the hub's upload takes all that a bundle holds."""
    here = Path.cwd()
    bundles = [folder for folder in (here, *here.parents) if (folder / "configs" / "metadata.json").is_file()]
    return f"{bundles[-1]}_output" if bundles else "output"


def prepare_for_loading(workflow: ConfigWorkflow) -> bool:
    """Under `monai.bundle.load`, puts inference.json in place of any other config, and says so.

    Its default, train.json, would need a data set, and would hand back an untrained network without a word.
    """
    tool = _tool()
    if "load_ts_module" not in tool:
        return False
    if tool["net_override"]:
        raise ValueError("a model file holds its own architecture, so net_override has no effect; leave it out")
    steps = len(workflow.parser["initialize"])  # which MONAI has counted already
    workflow.parser.read_config(Path(workflow.config_root_path) / "inference.json")
    workflow.parser.update({"initialize": [None] * steps, "device": "cpu"})
    workflow.parser.parse()
    return True


def callers() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def _tool() -> dict[str, Any]:
    """The variables of the bundle tool that is running, if any."""
    tools = (scripts.load, scripts.ckpt_export, scripts.onnx_export, scripts.verify_net_in_out)
    codes = {inspect.unwrap(tool).__code__ for tool in tools}
    return next((dict(caller.f_locals) for caller in callers() if caller.f_code in codes), {})
