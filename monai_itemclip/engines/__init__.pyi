from .atlas import fit_atlas as fit_atlas
from .evaluator import StudyEvaluator as StudyEvaluator
from .inferer import ZeroShotInferer as ZeroShotInferer
from .launch import default_workers as default_workers, start_bundle as start_bundle
from .method import Method as Method
from .optimizer import adamw as adamw, warmup_cosine as warmup_cosine
from .speed import speed_up as speed_up
from .trainer import ItemTrainer as ItemTrainer
from .zoo import (
    bundle_folder as bundle_folder,
    default_model as default_model,
    default_output_dir as default_output_dir,
)
