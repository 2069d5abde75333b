"""Where a bundle's files are, and which weights it means.

MONAI's tools copy whichever weights happen to fit, so the network is built from the very file that they were given.
"""

from pathlib import Path

from monai.bundle import ConfigWorkflow

from ..files import PathLike
from .monai_internals import config_folder, given_weights, loading_overrides


def bundle_folder(bundle_root: PathLike = ".") -> Path:
    """`bundle_root` if it is set, and else the folder above the first config file in use."""
    configs = config_folder() if str(bundle_root) == "." else None
    return Path(str(bundle_root)) if configs is None else configs.parent


def default_model(bundle_root: PathLike, output_dir: PathLike) -> str:
    """The file that one of MONAI's tools was given; else the one trained in `output_dir`; else the bundle's own."""
    own, trained = bundle_folder(bundle_root) / "models" / "model.pt", Path(str(output_dir)) / "model.pt"
    return str(given_weights() or (own if own.exists() and not trained.exists() else trained))


def default_output_dir() -> str:
    """`output` here or, inside a bundle, a folder beside it: the hub's upload takes all that a bundle holds."""
    here = Path.cwd()
    bundles = [folder for folder in (here, *here.parents) if (folder / "configs" / "metadata.json").is_file()]
    return f"{bundles[-1]}_output" if bundles else "output"


def prepare_for_loading(workflow: ConfigWorkflow) -> bool:
    """Under `monai.bundle.load`, puts inference.json in place of any other config, and says so.

    Its default, train.json, would need a data set, and would hand back an untrained network without a word.
    """
    if (overrides := loading_overrides()) is None:
        return False
    if overrides:
        raise ValueError("a model file holds its own architecture, so net_override has no effect; leave it out")
    steps = len(workflow.parser["initialize"])  # which MONAI has counted already
    workflow.parser.read_config(Path(workflow.config_root_path) / "inference.json")
    workflow.parser.update({"initialize": [None] * steps, "device": "cpu"})
    workflow.parser.parse()
    return True
