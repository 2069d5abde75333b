"""The one trainer and the one evaluator, on MONAI's engines."""

from .evaluator import StudyEvaluator
from .inferer import ZeroShotInferer
from .launch import start_bundle
from .optimizer import adamw, warmup_cosine
from .trainer import ItemTrainer

__all__ = ["ItemTrainer", "StudyEvaluator", "ZeroShotInferer", "adamw", "start_bundle", "warmup_cosine"]
