"""From reports to findings. Free of torch."""

from .columns import Columns
from .itemizer import itemize
from .studies import StudyReport, read_reports
from .tagger import Tagger
from .taxonomy import Taxonomy, read_taxonomy

__all__ = ["Columns", "StudyReport", "Tagger", "Taxonomy", "itemize", "read_reports", "read_taxonomy"]
