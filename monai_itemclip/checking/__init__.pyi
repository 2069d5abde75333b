from .contact_sheet import write_contact_sheet as write_contact_sheet
from .modality import (
    bundle_loader as bundle_loader,
    guess_modality as guess_modality,
    modality_loader as modality_loader,
)
from .studies import Checked as Checked, check_studies as check_studies, prompt_problems as prompt_problems
