"""From reports to findings. Free of torch."""

from .columns import Columns
from .itemizer import itemize
from .studies import StudyReport, read_reports

__all__ = ["Columns", "StudyReport", "itemize", "read_reports"]
