"""Bad input under `monai.bundle run` as a short message, not as a chain of tracebacks."""

from __future__ import annotations

import os
import sys
from types import TracebackType


def shorten_errors() -> None:
    """From now on, print only the message of an uncaught error in the input. ITEMCLIP_TRACEBACK=1 turns this off."""
    if not os.environ.get("ITEMCLIP_TRACEBACK"):
        sys.excepthook = _print_short


def _print_short(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    cause: BaseException | None = error
    # MONAI wraps whatever a config's component raises in RuntimeErrors.
    while isinstance(cause, RuntimeError):
        cause = cause.__cause__
    if isinstance(cause, ValueError | OSError | FloatingPointError):
        print(f"error: {cause}", file=sys.stderr)
    else:
        sys.__excepthook__(kind, error, trace)
