"""MONAI dictionary transforms over a study: a list of MetaTensors, one a series."""

from ..exports import from_stub

__getattr__, __dir__, __all__ = from_stub(__name__, __file__)
