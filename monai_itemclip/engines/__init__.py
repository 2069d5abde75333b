"""The one trainer and the one evaluator, on MONAI's engines."""

from ..exports import from_stub

__getattr__, __dir__, __all__ = from_stub(__name__, __file__)
