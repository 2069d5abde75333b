from .files import source_files as source_files
from .study import StudyReader as StudyReader, read_series as read_series, read_study as read_study
from .tables import read_table as read_table
