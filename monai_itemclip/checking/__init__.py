"""Check a data set before training on it."""

from ..exports import from_stub

__getattr__, __dir__, __all__ = from_stub(__name__, __file__)
