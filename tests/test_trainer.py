"""A user's own `Method`, and what becomes of each argument of MONAI's trainer."""

import inspect

import numpy as np
import pytest
import torch
from ignite.engine import Events
from ignite.metrics import Average
from monai.engines import SupervisedTrainer
from monai.inferers import SimpleInferer, SlidingWindowInferer
from monai.transforms import Lambdad
from torch.utils.data import DataLoader

from monai_itemclip.data import StepSampler
from monai_itemclip.engines import ItemTrainer, Method
from monai_itemclip.handlers import Confidence
from monai_itemclip.losses import ItemizedLoss
from monai_itemclip.structures import StudyBatch

from . import tiny

pytestmark = pytest.mark.filterwarnings("ignore:.*findings teach nothing")

REFUSED = {
    "inferer": SlidingWindowInferer(4),
    "amp": True,
    "amp_kwargs": {"dtype": torch.float16},
    "accumulation_steps": 2,
    "compile": True,
    "compile_kwargs": {"mode": "default"},
    "decollate": True,
    "iteration_update": lambda engine, batch: {},
    "to_kwargs": {"dtype": torch.float16},
}


class Studies:
    def __init__(self):
        self.batch = tiny.random_batch(6)

    def __getitem__(self, key):
        return self.batch[key[0] : key[0] + 1]


def trainer(*handlers, epochs=2, **settings):
    """Two epochs of three steps."""
    studies, network = Studies(), tiny.network()
    loader = DataLoader(studies, batch_sampler=StepSampler(studies.batch.records, 2, 2), collate_fn=StudyBatch.join)
    optimizer = torch.optim.SGD(network.parameters(), 0.01)
    return ItemTrainer("cpu", epochs, loader, network, optimizer, ItemizedLoss(), train_handlers=handlers, **settings)


class Diary(Method):
    def __init__(self, rates=None):
        self.calls, self.studies, self.rates = [], [], rates

    def draw_rates(self, epochs_done):
        return self.rates if epochs_done else None

    def start_step(self, batch):
        self.calls.append("start")
        self.studies += [record.study for record in batch.records]
        return batch

    def see(self, scores, texts):
        assert scores.overall.shape == (1, len(texts)) and not torch.is_grad_enabled()
        self.calls.append("see")

    def end_step(self):
        self.trainer.network.bias.grad = None
        self.calls.append("end")

    def end_epoch(self):
        self.calls.append("epoch")

    def end_run(self):
        self.calls.append("run")


def test_a_method_takes_part_in_order_wherever_it_is_listed():
    diary = Diary(np.array([1.0, 1, 0, 0, 0, 0]))

    class Saver:
        def attach(self, engine):
            engine.add_event_handler(Events.EPOCH_COMPLETED | Events.COMPLETED, lambda: diary.calls.append("save"))

    trainer(Saver(), diary, token_budget=1).run()
    assert diary.calls == (["start", "see", "see", "end"] * 3 + ["epoch", "save"]) * 2 + ["save", "run"]
    assert len(set(diary.studies[:6])) == 6 and sorted(diary.studies[6:]) == ["s0"] * 3 + ["s1"] * 3
    assert diary.trainer.network.bias == -10


@pytest.mark.parametrize("step", [3, 4])
def test_the_sampler_follows_the_trainer_s_step(step):
    whole, resumed = Diary(), Diary()
    trainer(whole, token_budget=1).run()
    engine = trainer(resumed, token_budget=1)
    engine.state.iteration, engine.state.epoch = step, 1
    engine.run()
    assert resumed.studies == whole.studies[2 * step :]


def test_workers_read_across_epochs_unless_a_method_draws():
    assert [len(list(trainer(method).sampler)) for method in (Method(), Diary())] == [6, 3]


@pytest.mark.parametrize("rates", [[1.0] * 5, [0.0] * 6, [1, 1, 1, 1, 1, -1], [1, 1, 1, 1, 1, np.nan]])
def test_bad_draw_rates_are_refused(rates):
    with pytest.raises(ValueError, match="a draw rate of 0 or more for each of 6"):
        trainer(Diary(np.array(rates)), token_budget=1).run()


def test_a_method_twice_and_more_epochs_than_the_sampler_s_are_refused():
    with pytest.raises(ValueError, match="two methods would save 'confidence'"):
        trainer(Confidence(), Confidence())
    with pytest.raises(ValueError, match="9 steps and its sampler 6"):
        trainer(epochs=3)


@pytest.mark.parametrize("name", REFUSED)
def test_an_argument_that_would_do_nothing_is_refused(name):
    with pytest.raises(ValueError, match=f"cannot honour {name}="):
        trainer(**{name: REFUSED[name]})


def test_the_other_arguments_are_honoured():
    idle = {"inferer": SimpleInferer(), "amp": False, "accumulation_steps": 1, "decollate": False}
    settings = {
        "epoch_length": 2,
        "non_blocking": False,
        "postprocessing": Lambdad("loss", lambda loss: 0 * loss + 7),
        "key_train_metric": {"loss": Average(lambda output: output["loss"])},
        "additional_metrics": {"scale": Average(lambda output: output["scale"])},
        "metric_cmp_fn": lambda new, best: new <= best,
        "optim_set_to_none": False,
    }
    engine = trainer(**idle, **settings)
    unused = engine.optimizer.param_groups[0]["params"]
    unused.append(torch.zeros(1, requires_grad=True))
    unused[-1].grad = torch.ones(1)
    engine.run()
    assert engine.state.iteration == 4 and unused[-1].grad == 0
    assert engine.state.best_metric == 7 and engine.state.best_metric_epoch == 2 and engine.state.metrics["scale"] > 1

    # So that an argument which MONAI adds is not ignored in silence.
    theirs, ours = (inspect.signature(kind).parameters.keys() for kind in (SupervisedTrainer, ItemTrainer))
    assert theirs - ours - REFUSED.keys() - settings.keys() == {"prepare_batch", "event_names", "event_to_attr"}
