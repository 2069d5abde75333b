"""The one scoring loop, and the evaluator around it."""

import numpy as np
import pytest
import torch

from monai_itemclip import data, engines, handlers
from monai_itemclip.records import Record, SeriesSource

from . import tiny

PROMPTS = ["left glioma", "midline shift"]


@pytest.fixture
def records(tmp_path):
    random = np.random.default_rng(0)
    for name in "ac":
        tiny.write_nifti(tmp_path / f"{name}.nii", random.integers(0, 99, (16, 16, 8), np.int16), np.eye(4))
    return [Record(name, (SeriesSource(str(tmp_path / f"{name}.nii")),), split="val") for name in "abc"]


def batches(model, records):
    return data.study_batches(data.StudyDataset(records, model.loader))


def test_a_run_scores_what_can_be_read_and_lists_the_rest(records):
    scorer = (model := tiny.model()).scorer(PROMPTS)
    found = {record.study: scores.tolist() for (record,), _, (scores,) in scorer.run(batches(model, records))}
    assert found == {r.study: list(model.score(r.series[0].path, PROMPTS).values()) for r in records[::2]}
    assert [record.study for record, _ in scorer.unreadable] == ["b"]
    with pytest.raises(ValueError, match=r"b\.nii"):
        list(scorer.run(batches(model, records[1:2])))


@pytest.mark.parametrize("tower", ["vision", "text"])
def test_the_evaluator_refuses_damaged_weights(records, tower):
    model = tiny.model()
    for weights in getattr(model.network, tower).parameters():
        weights.data.fill_(torch.nan)
    inferer = engines.ZeroShotInferer({"glioma": PROMPTS})
    with pytest.raises(ValueError, match="weights are damaged"):
        engines.StudyEvaluator("cpu", batches(model, records), model.network, inferer).run()


@pytest.mark.parametrize(
    ("split", "prompts"), [(None, {}), (None, {"a": PROMPTS}), ("val", {}), ("val", {"a": PROMPTS})]
)
def test_an_evaluator_without_prompts_or_studies_does_nothing_or_refuses(records, split, prompts):
    model, metric = tiny.model(), {"mean_auroc": handlers.MeanAUROC()}
    loader, inferer = batches(model, data.select(records[::2], split)), engines.ZeroShotInferer(prompts)
    evaluator = engines.StudyEvaluator("cpu", loader, model.network, inferer, key_val_metric=metric, strict=False)
    evaluator.run()
    assert evaluator.active == bool(evaluator.state.metrics) == bool(split and prompts)
    if not evaluator.active:
        with pytest.raises(ValueError, match="nothing to score"):
            engines.StudyEvaluator("cpu", loader, model.network, inferer).run()
