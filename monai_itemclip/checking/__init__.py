"""Check a data set before training on it."""

from .contact_sheet import write_contact_sheet
from .modality import bundle_loader, guess_modality, modality_loader
from .studies import Checked, check_studies, prompt_problems

__all__ = [
    "Checked",
    "bundle_loader",
    "check_studies",
    "guess_modality",
    "modality_loader",
    "prompt_problems",
    "write_contact_sheet",
]
