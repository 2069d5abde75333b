"""From a manifest to packed batches."""

from ..exports import from_stub

__getattr__, __dir__, __all__ = from_stub(__name__, __file__)
