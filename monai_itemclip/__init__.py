"""Image-text models for scans and their reports, on MONAI."""

import lazy_loader

# The names in __init__.pyi load on first use: torch and MONAI take seconds to import.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
