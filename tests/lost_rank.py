"""`python -m monai.bundle` for test_resuming.py, where the second rank is killed in the middle of step FATAL_STEP."""

import os
import runpy
import signal

from monai_itemclip.cli._startup import import_monai

if __name__ == "__main__":
    import torch.utils.tensorboard  # noqa: F401  (training needs it, so it must not be hidden)

    import_monai()
    from monai_itemclip.engines import ItemTrainer

    backward = ItemTrainer.backward

    def fatal(trainer, *arguments):
        if (os.environ["RANK"], os.environ["FATAL_STEP"]) == ("1", str(trainer.state.iteration)):
            # Once the forward pass is done, so that the other rank is left waiting for gradients.
            trainer.network.bias.register_hook(lambda _: os.kill(os.getpid(), signal.SIGKILL))
        return backward(trainer, *arguments)

    ItemTrainer.backward = fatal
    runpy.run_module("monai.bundle", run_name="__main__")
