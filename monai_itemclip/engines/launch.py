"""The first thing that a bundle runs."""

import os
import re
import sys
from pathlib import Path
from types import TracebackType

from ..devices import announce, usable_device
from ..distributed import rank, ranks
from ..networks.precision import uses_bf16
from .monai_internals import given_overrides, running_workflow
from .overrides import correct_overrides, used_entries
from .zoo import prepare_for_loading


def start_bundle() -> None:
    """Check the overrides and the device, and keep errors in the input short."""
    if prepare_for_loading(workflow := running_workflow()):
        return
    if not os.environ.get("ITEMCLIP_TRACEBACK"):
        sys.excepthook = _print_short
    parser, roots = workflow.parser, [workflow.init_id, workflow.run_id, workflow.final_id]
    correct_overrides(parser, given_overrides(), Path(workflow.config_root_path), roots)
    if "device" in parser:  # a config's own fallback to the CPU is no choice of the user's
        device = usable_device(parser.get_parsed_content("device"), chosen="is_available" not in str(parser["device"]))
        for precision in {"precision", "eval_precision"} & used_entries(parser, roots) if rank() == 0 else ():
            announce(device, uses_bf16(device, parser.get_parsed_content(precision)))
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and ranks() == 1:
        raise ValueError("under torchrun, list the bundle's multi_gpu_train.json last in --config_file")


def default_workers() -> int:
    """One for every four cores that this process may use, up to 8."""
    return min(8, (os.process_cpu_count() or 1) // 4)


def _print_short(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    cause = error
    # MONAI wraps whatever a config's component raises in RuntimeErrors.
    while isinstance(cause, RuntimeError) and cause.__cause__ is not None:
        cause = cause.__cause__
    if isinstance(cause, ValueError | OSError | FloatingPointError | KeyboardInterrupt):
        print(f"error: {str(cause) or 'interrupted'}", file=sys.stderr)
    elif isinstance(cause, RuntimeError) and re.search("gloo|nccl", str(cause), re.IGNORECASE):
        print(f"error: lost touch with another rank; the same command resumes the run.\n{cause}", file=sys.stderr)
    else:
        sys.__excepthook__(kind, error, trace)
