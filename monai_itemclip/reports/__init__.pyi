from ..ultrasound.tagger import Tagger as Tagger
from ..ultrasound.taxonomy import Taxonomy as Taxonomy, read_taxonomy as read_taxonomy
from .columns import Columns as Columns
from .itemizer import itemize as itemize
from .studies import StudyReport as StudyReport, read_reports as read_reports
