"""The one trainer and the one evaluator, on MONAI's engines."""

from .errors import shorten_errors
from .evaluator import StudyEvaluator
from .inferer import ZeroShotInferer
from .optimizer import adamw, warmup_cosine
from .trainer import ItemTrainer

__all__ = ["ItemTrainer", "StudyEvaluator", "ZeroShotInferer", "adamw", "shorten_errors", "warmup_cosine"]
