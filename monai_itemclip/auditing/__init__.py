"""Which reports to check: a list, a page and a filtered manifest."""

from ..exports import from_stub

__getattr__, __dir__, __all__ = from_stub(__name__, __file__)
