"""Where an answer comes from: heatmaps, two checks on them, and the pages that show them."""

from ..exports import from_stub

__getattr__, __dir__, __all__ = from_stub(__name__, __file__)
