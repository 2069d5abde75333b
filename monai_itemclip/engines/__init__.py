"""The one trainer and the one evaluator, on MONAI's engines."""

from .atlas import fit_atlas
from .evaluator import StudyEvaluator
from .inferer import ZeroShotInferer
from .launch import start_bundle
from .optimizer import adamw, warmup_cosine
from .speed import speed_up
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
    "fit_atlas",
    "speed_up",
    "start_bundle",
    "warmup_cosine",
]
