from .model import Model as Model, load as load
from .readers import read_study as read_study
from .registry import register as register
from .reports import itemize as itemize
