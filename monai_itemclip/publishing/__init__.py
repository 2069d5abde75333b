"""A bundle as a folder for MONAI's Model Zoo or the Hugging Face hub."""

from .folder import bundle_names, write_bundle

__all__ = ["bundle_names", "write_bundle"]
