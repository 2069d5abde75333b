import json
import math

import numpy as np
import pytest
import sklearn.metrics as sk
import torch
from hypothesis import given, strategies as st
from sklearn.linear_model import LogisticRegression

from monai_itemclip import metrics
from monai_itemclip.metrics import Calibration, Fitted

NAN = math.nan
seeds = st.integers(0, 2**32)


def table(seed, studies=40):
    """Scores with many ties. Some labels are unknown, and the last has one class."""
    random = np.random.default_rng(seed)
    labels = (random.random((studies, 4)) < 0.4).astype(float)
    scores = np.round(random.normal(labels, 1) * 2) / 8
    labels[random.random(labels.shape) < 0.2] = NAN
    labels[:4] = np.array([0, 1, 0, 1])[:, None]
    labels[:, 3] *= 0
    return scores, labels


def known(scores, labels):
    return [(truth[~np.isnan(truth)], own[~np.isnan(truth)]) for own, truth in zip(scores.T, labels.T, strict=True)]


def fed(metric, scores, labels):
    for rows in (slice(0, 3), slice(3, 3), slice(3, None)):
        metric(torch.tensor(scores)[rows], torch.tensor(labels)[rows])
    return metric


@given(seeds)
def test_auroc_and_its_curve_agree_with_sklearn(seed):
    scores, labels = table(seed)
    metric = fed(metrics.AUROCMetric(), scores, labels)
    expected = [sk.roc_auc_score(*pair) for pair in known(scores, labels)[:3]]
    np.testing.assert_allclose(metric.by_label(), [*expected, NAN])
    assert metric.aggregate() == pytest.approx(np.mean(expected))
    curve = metrics.roc_curve(scores[:, 0], labels[:, 0])
    distinct = np.stack(sk.roc_curve(*known(scores, labels)[0], drop_intermediate=False)[:2], 1)
    np.testing.assert_allclose(np.unique(curve, axis=0), distinct)


def test_intervals_agree_with_resampling_patients_one_by_one():
    scores, labels = table(0)
    patients = np.arange(40) // 3
    random, rows = np.random.default_rng(5), []
    for drawn in random.integers(14, size=(20, 14)):
        studies = np.concatenate([np.flatnonzero(patients == patient) for patient in drawn])
        values = [sk.roc_auc_score(*pair) for pair in known(scores[studies], labels[studies])[:3]]
        rows.append([*values, NAN, np.mean(values)])
    found = metrics.auroc_intervals(scores, labels, [f"{patient:02}" for patient in patients], 20, seed=5)
    np.testing.assert_allclose(found, np.percentile(rows, [2.5, 97.5], axis=0).T)


def test_copies_of_a_patient_and_their_order_do_not_change_an_interval():
    scores, labels = table(1)
    patients, copies = np.arange(40).astype(str), np.random.default_rng(0).permutation(160) % 40
    once = metrics.auroc_intervals(scores, labels, patients, 60)
    np.testing.assert_allclose(metrics.auroc_intervals(scores[copies], labels[copies], patients[copies], 60), once)
    one_positive = metrics.auroc_intervals(scores[:4, :1], labels[:4, :1], ["a", "b", "c", "b"])
    assert np.isnan(one_positive).all()


@given(seeds)
def test_balanced_accuracy_agrees_with_sklearn(seed):
    scores, labels = table(seed)
    metric = fed(metrics.BalancedAccuracyMetric([0.125, 0.2, None, 0.0]), scores, labels)
    pairs = zip(known(scores, labels), [0.125, 0.2], strict=False)
    expected = [sk.balanced_accuracy_score(truth, own >= cut) for (truth, own), cut in pairs]
    np.testing.assert_allclose(metric.by_label(), [*expected, NAN, NAN])


@given(seeds)
def test_exclusive_classes_agree_with_sklearn(seed):
    random = np.random.default_rng(seed)
    scores, classes = random.random((30, 4)), random.permutation(np.r_[0:4, random.integers(3, size=26)])
    metric = fed(metrics.ExclusiveMetric(), scores, np.eye(4)[classes])
    assert metric.aggregate() == pytest.approx(sk.balanced_accuracy_score(classes, scores.argmax(1)))
    assert metric.top(2) == pytest.approx(sk.top_k_accuracy_score(classes, scores, k=2))
    assert metric.mean_rank() == pytest.approx(sk.coverage_error(np.eye(4)[classes], scores))


def test_exclusive_classes_with_ties_and_gaps():
    scores = [[0.5, 0.5, 0.1], [0.1, 0.9, 0.2], [0.3, 0.2, 0.1], [0.9, 0.1, 0.1], [0.9, 0.1, 0.1]]
    labels = [[1, 0, 0], [NAN, 1, NAN], [0, 1, 0], [1, 1, 0], [0, 0, NAN]]
    metric = fed(metrics.ExclusiveMetric(), scores, labels)
    assert (metric.aggregate(), metric.top(1), metric.mean_rank()) == (0.25, 1 / 3, 5 / 3)
    assert math.isnan(fed(metrics.ExclusiveMetric(), scores[1:], labels[1:]).aggregate())


def test_retrieval_worked_example():
    metric = metrics.RetrievalMetric(ks=(1, 2, 3))
    metric(torch.tensor([[0.9, 0.2, 0.5, 0.1], [0.3, 0.6, 0.6, 0.1]]), [[0, 1], [1]])
    metric(torch.tensor([[0.9, 0.1, 0.4, 0.8], [0.0, 0.7, 0.0, 0.0]]), [[2, 3], []])
    # First and last own ranks: 1 and 3; 2, by a tie; 2 and 3.
    recalls = {"recall@1": 1 / 3, "recall@2": 1, "recall@3": 1, "mean_rank": 5 / 3}
    complete = {"complete_recall@1": 0, "complete_recall@2": 1 / 3, "complete_recall@3": 1}
    assert metric.study_to_text() == {"queries": 3, **recalls, **complete}
    # Ranks of the four texts: 2, by a tie; 2, behind the study with no findings; 3; 1.
    assert metric.text_to_study() == {"queries": 4, "recall@1": 0.25, "recall@2": 0.75, "recall@3": 1, "mean_rank": 2}


def test_mll_and_mams_worked_examples():
    mll, mams = metrics.MLLMetric(), metrics.MAMSMetric()
    mll([torch.tensor([0.5, 0.25, 0.25]), torch.empty(0), torch.tensor([-0.5])])
    assert mll.aggregate() == -0.125
    three = torch.tensor([[1.0, 0], [0, 2], [3, 3]])
    mams([three, torch.ones(1, 2), 1e-20 * torch.ones(2, 5)])
    assert mams.aggregate() == pytest.approx((math.sqrt(2) / 3 + 1) / 2)


@given(seeds)
def test_iou_agrees_with_sklearn(seed):
    random, metric = np.random.default_rng(seed), metrics.MapIoUMetric([0.25, 0.5])
    maps, masks = random.integers(5, size=(3, 60)), random.random((3, 60)) < 0.4
    expected = [
        np.mean([sk.jaccard_score(mask, own >= share * own.max()) for own, mask in zip(maps, masks, strict=True)])
        for share in (0.25, 0.5)
    ]
    for own, mask in [*zip(maps, masks, strict=True), (maps[0], np.zeros(60))]:
        metric(own, mask)
    assert metric.by_threshold() == pytest.approx(expected)
    assert metric.best_threshold() == [0.25, 0.5][np.argmax(expected)]
    with pytest.raises(ValueError, match="one threshold"):
        metric.aggregate()


def test_pointing_worked_example():
    metric = metrics.PointingMetric()
    own, others = torch.tensor([1, 1, 0, 0]).bool(), torch.tensor([0, 1, 1, 0]).bool()
    for peak in ([1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1], [1, 0, 1, 0]):
        metric(torch.tensor(peak).bool(), own, others)
    metric(own, own)
    assert metric.aggregate() == 3.5 / 6
    assert metric.among_others() == (2.5 / 5, 1.5 / 5, 5)


@pytest.mark.parametrize("name", ["AUROC", "Exclusive", "MLL", "MAMS", "Pointing", "Retrieval"])
def test_no_studies_is_undefined(name):
    assert math.isnan(getattr(metrics, f"{name}Metric")().aggregate())


def test_a_score_that_is_not_finite_is_refused():
    with pytest.raises(ValueError, match="finite"):
        metrics.AUROCMetric()(torch.tensor([[NAN]]), torch.ones(1, 1))


@given(seeds)
def test_fit_agrees_with_sklearn(seed):
    scores, labels = table(seed, 200)
    fitted, (truth, own) = Fitted.fit(scores[:, 0], labels[:, 0]), known(scores, labels)[0]
    false, true, _ = sk.roc_curve(truth, own)
    assert sk.balanced_accuracy_score(truth, own >= fitted.threshold) == pytest.approx((1 + (true - false).max()) / 2)
    soft = np.where(truth, (truth.sum() + 1) / (truth.sum() + 2), 1 / ((1 - truth).sum() + 2))
    both = np.r_[own, own][:, None], np.repeat([1, 0], len(own)), np.r_[soft, 1 - soft]
    expected = LogisticRegression(C=1e12, tol=1e-10).fit(*both).predict_proba([[0.3]])[0, 1]
    assert fitted.probability(0.3) == pytest.approx(expected, abs=1e-4)


def test_a_tiny_separable_split_gives_modest_probabilities():
    fitted = Fitted.fit(np.array([0.1, 0.5]), np.array([0.0, 1]))
    assert [fitted.threshold, fitted.probability(0.1), fitted.probability(0.5)] == pytest.approx([0.3, 1 / 3, 2 / 3])


@pytest.mark.parametrize(
    ("scores", "labels"), [([0, 1], [1, 1]), ([0, 1], [NAN, 1]), ([1, 1], [0, 1]), ([1, 0], [0, 1]), ([], [])]
)
def test_no_fit_without_evidence(scores, labels):
    assert Fitted.fit(np.array(scores, float), np.array(labels, float)) is None


def test_calibration_is_found_by_its_words_and_stores_none():
    prompts = {"a": ["Left glioma.", "A mass."], "b": ["Old infarct.", "A mass."], "c": ["Only a mask."]}
    scores = np.array([[0.0, 0.2, 0.0, 0.2, 0], [0.4, 0.6, 0.2, 0.6, 0], [0.2, 0.4, 0.8, 0.4, 1]])
    labels = np.array([[0, 0, NAN], [1, 0, NAN], [0, 1, NAN]])
    stored = json.dumps(Calibration.fit(prompts, scores, labels, 0.25).notes())
    calibration = Calibration.from_notes(json.loads(stored))
    assert calibration.lookup(["a  MASS.", " left glioma."]).threshold == pytest.approx(0.4)
    assert calibration.lookup(["Left glioma."]).threshold == pytest.approx(0.3)
    assert calibration.map_threshold == 0.25
    for unknown in (["Right glioma."], ["Left glioma.", "Old infarct."], ["Only a mask."], ["A mass."]):
        assert calibration.lookup(unknown) is None
    assert "glioma" not in stored
    assert Calibration.from_notes({}).lookup(["Left glioma."]) is None
