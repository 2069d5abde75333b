"""A run's curves, in TensorBoard."""

import os

from ignite.engine import Engine
from monai.engines import Trainer
from monai.handlers import TensorBoardStatsHandler

from ..distributed import rank
from ..files import PathLike


class Charts:
    """Charts a trainer's loss terms every `interval` steps, or an evaluator's metrics, from the first rank alone."""

    def __init__(self, output_dir: PathLike, interval: int = 10) -> None:
        self.folder, self.interval = os.path.join(output_dir, "tensorboard"), interval

    def attach(self, engine: Engine) -> None:
        if rank() == 0:
            training = isinstance(engine, Trainer)
            TensorBoardStatsHandler(
                log_dir=self.folder,
                iteration_log=training and self.interval,
                epoch_log=not training,
                output_transform=lambda output: output,
            ).attach(engine)
