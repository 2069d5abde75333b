"""A quick start for the commands that run a model. Only a command may do this: the process is its own."""

import gc
import importlib
import sys

# `import monai` loads all of MONAI, and with it these, for parts that no command uses.
_OPTIONAL = ("transformers", "sklearn", "scipy.signal", "torch.utils.tensorboard")


def import_monai() -> None:
    """As if the optional packages were not installed. They import as usual afterwards, for a BERT text tower."""
    if "monai" in sys.modules:
        return
    hidden = [name for name in _OPTIONAL if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    gc.disable()  # modules are never garbage, and the collector would search them again and again, and at exit
    try:
        importlib.import_module("monai")
    finally:
        gc.freeze()
        gc.enable()
        for name in hidden:
            del sys.modules[name]
