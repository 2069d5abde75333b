"""From reports to findings. Free of torch."""

from ..exports import from_stub

__getattr__, __dir__, __all__ = from_stub(__name__, __file__)
