"""Image-text models for scans and their reports, on MONAI."""

from .exports import from_stub

__getattr__, __dir__, __all__ = from_stub(__name__, __file__)
