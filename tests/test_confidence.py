"""The ledger, the weights that it gives the losses, the formula as written, and the noise."""

import dataclasses
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st
from sklearn.metrics import roc_auc_score

from monai_itemclip import losses
from monai_itemclip.confidence.alarms import alarms, groups
from monai_itemclip.confidence.ledger import tallied
from monai_itemclip.data import CaptionSampler, Ledger, PairSampler, StepSampler, with_noise
from monai_itemclip.engines import ItemTrainer, adamw
from monai_itemclip.handlers import Confidence, Phases
from monai_itemclip.losses.term import pair_loss
from monai_itemclip.records import Record
from monai_itemclip.reports import read_taxonomy

from . import tiny, tiny_ultrasound

PREVALENCE = {"left glioma": 0.2, "right glioma": 0.2, "acute infarct": 0.3, "midline shift": 0.15, "a cyst": 0.04}


def archive(count=400):
    random = np.random.default_rng(0)
    findings = [tuple(text for text, share in PREVALENCE.items() if random.random() < share) for _ in range(count)]
    return [
        Record(f"s{n}", (), findings=own, normal=not own, source=f"site {n % 4}", labels={"x": n % 2})
        for n, own in enumerate(findings)
    ]


def scored(true, reported, unlearned=(), level=-3):
    """The ledger of `reported` under a model that knows `true`, and whether each finding is true."""
    ledger, random = Ledger(reported), np.random.default_rng(1)
    texts = [text for record in reported for text in ledger.texts(record)]
    holds = torch.tensor([[text in ledger.texts(record) for text in texts] for record in true])
    said = torch.tensor([[text in ledger.texts(record) for text in texts] for record in reported])
    known = torch.tensor([text not in unlearned for text in texts])
    own = ledger.study == torch.arange(len(true))[:, None]
    for _ in range(3):
        logits = torch.where(known, 5.0 * holds - 4, level) + torch.from_numpy(random.normal(0, 0.3, holds.shape))
        ledger.tally += tallied(logits.sigmoid(), own, ~said, 0 * logits).sum(0)
        ledger.end_pass()
    return ledger, holds[own]


@pytest.mark.parametrize("kind", ["swap", "false_finding"])
def test_false_findings_are_doubted_and_true_ones_keep_their_weight(kind):
    true = archive()
    ledger, holds = scored(true, with_noise(true, kind, 0.3))
    assert roc_auc_score(holds, ledger.confidence) > 0.99
    assert ledger.confidence[~holds].median() < 0.1 and ledger.weights[~holds].mean() < 0.6
    assert ledger.weights[holds].median() >= 1


def test_a_report_that_leaves_out_what_the_scan_shows_is_doubted_more():
    true = archive()
    places = [place for place, record in enumerate(true) if len(record.findings) >= 3][::2]
    reported = [dataclasses.replace(r, findings=r.findings[:1]) if n in places else r for n, r in enumerate(true)]
    ledger, _ = scored(true, reported)
    short = torch.isin(torch.arange(len(true)), torch.tensor(places))
    assert places and ledger.report[short].max() < ledger.report[~short].min()


def test_a_false_finding_leaves_the_true_ones_beside_it_trusted():
    true = archive()
    ledger, holds = scored(true, with_noise(true, "false_finding", 0.5))
    assert ledger.confidence[holds].min() > 0.5


def test_a_finding_that_the_model_has_not_learned_is_not_written_off():
    true = archive()
    ledger, holds = scored(true, with_noise(true, "false_finding", 0.3), unlearned=["a cyst"])
    rare = torch.tensor([ledger.finding(number)[1] == "a cyst" for number in range(len(holds))]) & holds
    assert rare.sum() >= 10 and ledger.weights[rare].mean() > 0.8
    assert "a cyst" not in [group.name for group in alarms(groups(ledger))]


def test_the_alarm_is_silent_on_clean_reports_and_names_a_shuffled_source():
    true = archive()
    assert not alarms(groups(scored(true, true)[0]))
    raised = alarms(groups(scored(true, with_noise(true, "swap", 1, source="site 2"))[0]))
    assert [group.name for group in raised if group.kind != "finding"] == ["site 2"]


def test_a_model_that_knows_nothing_raises_no_alarm():
    true = archive()
    ledger, random = Ledger(true), np.random.default_rng(0)
    own = ledger.study == torch.arange(len(true))[:, None]
    ledger.tally += tallied(torch.from_numpy(random.normal(-3, 1, own.shape)).sigmoid(), own, ~own, own.double()).sum(0)
    ledger.end_pass()
    assert ledger.confidence.min() > 0.3 and ledger.weights.min() > 0.9


def attached(ledger, epochs=6):
    network, method = tiny.network(), Confidence(ledger)
    ItemTrainer("cpu", epochs, [None], network, adamw(network, 0.1, 0), losses.ItemizedLoss(), train_handlers=[method])
    return method


def test_the_fitted_error_rates_tell_the_kind_of_noise_and_decide_whether_training_changes():
    true = archive()
    clean, swapped, added = (
        scored(true, reported)[0] for reported in (true, *(with_noise(true, k, 0.4) for k in ("swap", "false_finding")))
    )
    assert clean.error_rates.sum() < 0.05
    assert swapped.error_rates[0] > 0.25 > added.error_rates[0] and added.error_rates[1] > 0.15
    assert attached(clean).draw_rates(5) is None and attached(swapped).draw_rates(1) is None
    assert [attached(swapped, epochs=30).acts(done) for done in (5, 6)] == [False, True]
    right = np.array([old.findings == new.findings for old, new in zip(true, swapped.records, strict=True)])
    rates = attached(swapped).draw_rates(2)
    assert rates[right].min() > 0.5 and 0 < np.median(rates[~right]) < 0.2


def test_a_text_that_scores_low_on_every_scan_is_not_doubted():
    ledger, _ = scored(archive(), archive(), unlearned=["a cyst"], level=-9)
    cysts = torch.tensor([ledger.finding(number)[1] == "a cyst" for number in range(len(ledger.text))])
    assert ledger.confidence[cysts].min() > 0.3


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.floats(0.01, 100), min_size=2, max_size=60), st.integers(2, 9), st.integers(0, 99))
def test_studies_are_drawn_by_their_rates_and_never_twice_in_a_batch(rates, batch_size, start):
    sampler, rates = StepSampler(archive(len(rates)), batch_size, epochs=3), np.array(rates)
    sampler.draw_rates = lambda _: rates
    batches = list(sampler)
    assert len(batches) == sampler.epoch_length
    assert all(len({index for index, *_ in batch}) == len(batch) == sampler.batch_size for batch in batches)
    visits = np.bincount([index for batch in batches for index, *_ in batch], minlength=len(rates))
    if (due := rates * visits.sum() / rates.sum()).max() <= len(batches):
        assert np.abs(visits - due).max() < 1 + 1e-9
    sampler.start = start % len(batches)
    assert list(sampler) == batches[sampler.start :]


def test_the_mixture_agrees_with_its_formula_and_lets_go_of_what_the_scan_clearly_lacks():
    true, odds, logits = 0.6, 0.25, torch.tensor([-12, math.log(0.25), 3], dtype=torch.float64).repeat(2, 1)
    mixture = torch.tensor([[true, (1 - true) * odds]] * 2, dtype=torch.float64).log()
    found = pair_loss(logits.requires_grad_(), torch.tensor([[True], [False]]), mixture)
    stated = true * logits.exp() + (1 - true) * odds
    torch.testing.assert_close(found, torch.stack([(1 + 1 / stated[0]).log(), (1 + stated[1]).log()]))
    own, other = torch.autograd.grad(found.sum(), logits)[0]
    assert abs(own[0]) < 1e-4 and own[1] < -0.4
    # A text that is not learned yet is pulled both ways alike, so it does not sink.
    assert float(odds * own[1] + other[1]) == pytest.approx(0, abs=1e-9)


def test_scores_that_are_not_finite_are_an_error():
    ledger = Ledger(archive(20))
    ledger.tally[3] = torch.nan
    with pytest.raises(FloatingPointError):
        ledger.end_pass()


def ultrasound_scores(trusted):
    """Of five studies, with all the trust in each as given."""
    sampler = CaptionSampler(read_taxonomy(), max_findings=3)
    batch = sampler(tiny_ultrasound.random_batch(5))[0]
    scores, trusted = tiny_ultrasound.network().double()(batch), torch.tensor(trusted, dtype=torch.float64)
    trust = {"trust": trusted[:, None].expand_as(batch.pairs.sign), "report_trust": trusted, "caption_trust": trusted}
    return scores, dataclasses.replace(scores, pairs=dataclasses.replace(batch.pairs, **trust))


def test_full_trust_changes_no_term_and_no_trust_leaves_a_study_out():
    loss = losses.UltrasoundLoss(itemized_weight=1)
    plain, trusted = ultrasound_scores([1] * 5)
    torch.testing.assert_close(loss.itemized(trusted), loss.itemized(plain), rtol=0, atol=1e-12)
    first, rest = (loss.itemized(ultrasound_scores(each)[1]) for each in ([1, 0, 0, 0, 0], [0, 1, 1, 1, 1]))
    for name, value in loss.itemized(plain).items():
        assert 0 < first[name] < value and float((first[name] + rest[name] - value).detach()) == pytest.approx(
            0, abs=1e-9
        )


def test_weighted_infonce_has_the_gradient_of_its_formula():
    trusted = torch.tensor([1, 0.2, 0, 0.7, 1], dtype=torch.float64)
    _, scores = ultrasound_scores(trusted.tolist())
    logits = scores.scale * scores.overall[:, scores.pairs.captions]
    naive = -(trusted * (logits.log_softmax(0) + logits.log_softmax(1)).diagonal()).mean() / 2
    found, expected = (
        torch.autograd.grad(value, scores.overall, retain_graph=True)
        for value in (losses.ContrastiveLoss()(scores), naive)
    )
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-12)


def test_the_worst_finding_is_sought_among_the_trusted():
    scores, _ = ultrasound_scores([1] * 5)
    pairs = dataclasses.replace(
        scores.pairs, sign=torch.tensor([[1, 1, 1, -1], [1, -1, 0, 0]]), trust=torch.tensor([[1, 0.6, 1, 1], [0.5] * 4])
    )
    scores = dataclasses.replace(scores, pairs=pairs, local=torch.tensor([[0.9, -0.5, 0.3, -0.9], [0.0] * 4]))
    each = pair_loss(scores.logits(scores.local), pairs.sign == 1) / pairs.batch_size
    expected = (torch.tensor([[1, 0.6, 2, 1], [0.5, 0.5, 0, 0]]) * each).sum()
    torch.testing.assert_close(losses.LocalAlignmentLoss(2)(scores), expected)


def test_augmentation_that_regroups_findings_is_refused():
    batch, network = tiny.random_batch(4), tiny.network()
    ledger = Ledger([dataclasses.replace(record, findings=(*record.findings, "more")) for record in batch.records])
    handlers = [Confidence(ledger)]
    trainer = ItemTrainer(
        "cpu", 1, [batch], network, adamw(network, 0.1, 0), losses.ItemizedLoss(), train_handlers=handlers
    )
    with pytest.raises(ValueError, match="changed the number of its findings"):
        trainer.run()


def test_the_formula_as_written_agrees_with_a_loop():
    scores = tiny.with_estimator().double()(CaptionSampler(findings=False)(tiny.random_batch(5))[0])
    e = (scores.scale * scores.overall[:, scores.pairs.captions]).exp().tolist()
    a, total = scores.log_confidence.exp().tolist(), 0
    for i in range(5):
        total -= a[i] * math.log(e[i][i] / (a[i] * e[i][i] + sum((1 - a[j]) * e[i][j] for j in range(5) if j != i)))
        total += 0.3 * (a[i] - 0.5) ** 2 + 0.2 * math.log(a[i] / (1 - a[i])) ** 2
    assert losses.ConfidenceScaledLoss(0.3, 0.2)(scores).item() == pytest.approx(total / 5, abs=1e-12)


@pytest.mark.parametrize(("epoch", "moved"), [(1, {"towers"}), (2, {"towers", "estimator"}), (3, {"estimator"})])
def test_each_phase_follows_from_the_epoch_and_trains_its_own_parameters(epoch, moved):
    network, loss = tiny.with_estimator(), losses.ConfidenceScaledLoss()
    before = {name: values.clone() for name, values in network.named_parameters()}
    trainer = ItemTrainer(
        *("cpu", epoch, [tiny.random_batch(4)], network, adamw(network, 0.1, 0.1), loss),
        prepare_batch=CaptionSampler(findings=False),
        train_handlers=[Phases(1, 1, 0.01)],
    )
    trainer.state.epoch = trainer.state.iteration = epoch - 1  # as after resuming
    trainer.run()
    changed = [name for name, values in network.named_parameters() if not torch.equal(values, before[name])]
    assert {"estimator" if name.startswith("estimator") else "towers" for name in changed} == moved
    assert loss.plain == (epoch == 1) and trainer.optimizer.param_groups[0]["lr"] == (0.1 if epoch == 1 else 0.01)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.sampled_from(["swap", "false_finding", "delete", "unrelated"]), st.floats(0, 1), st.integers(0, 9))
def test_noise_changes_reports_only_and_in_the_way_that_it_says(kind, share, seed):
    true = archive(40)
    noisy, count = with_noise(true, kind, share, seed), round(share * 40)
    assert noisy == with_noise(true, kind, share, seed) and len({record.study for record in noisy}) == len(noisy)
    assert all(record.findings or record.normal for record in noisy)
    pairs = list(zip(true, noisy, strict=False))
    assert all(dataclasses.replace(new, findings=old.findings, normal=old.normal) == old for old, new in pairs)
    changed = [(old, new) for old, new in pairs if old != new]
    if kind == "swap":
        assert sorted(r.findings for r in noisy) == sorted(r.findings for r in true) and len(changed) <= count
    elif kind == "false_finding":
        assert len(changed) == count
        assert all(
            len(new.findings) == 1 + len(old.findings) and {*old.findings} < {*new.findings} for old, new in changed
        )
    elif kind == "delete":
        assert all({*" ".join(new.findings).split()} <= {*" ".join(old.findings).split()} for old, new in changed)
        assert bool(changed) or share < 0.2
    else:
        assert not changed and len(noisy) == 40 + count


def test_a_pair_knows_which_finding_it_came_from():
    records = archive(12)
    pairs, ledger = PairSampler(2).draw(records, range(12)), Ledger(records)
    for row, count in enumerate(pairs.counts):
        for column in range(count):
            study, place = pairs.findings[pairs.origin[row, column]]
            assert ledger.finding(ledger.first[study] + place)[1] == pairs.texts[pairs.text[row, column]]
            assert (study == records[row].study) == (pairs.sign[row, column] == 1)
