"""The one trainer and the one evaluator, on MONAI's engines."""

from .evaluator import StudyEvaluator
from .inferer import ZeroShotInferer
from .launch import start_bundle
from .optimizer import adamw, warmup_cosine
from .trainer import ItemTrainer
from .zoo import bundle_folder, default_model, default_output_dir

__all__ = [
    "ItemTrainer",
    "StudyEvaluator",
    "ZeroShotInferer",
    "adamw",
    "bundle_folder",
    "default_model",
    "default_output_dir",
    "start_bundle",
    "warmup_cosine",
]
