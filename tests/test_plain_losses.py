"""Each loss on plain tensors, against its definition one pair at a time."""

import doctest

import pytest
import torch
from hypothesis import given, strategies as st

from monai_itemclip import losses

from .reference import inputs, naive as definitions, ours as package

SEEDS, STUDIES, TEXTS = st.integers(0, 2**16), st.integers(1, 4), st.integers(1, 5)


def random(*shape):
    return (3 * torch.randn(shape, dtype=torch.float64)).requires_grad_()


def assert_same(ours, naive, *inputs):
    naive = naive + 0 * sum(each.sum() for each in inputs)  # an empty sum has a gradient too
    found, expected = ([loss, *torch.autograd.grad(loss, inputs, retain_graph=True)] for loss in (ours, naive))
    torch.testing.assert_close(found, expected, rtol=1e-9, atol=1e-9)


def pair(logit, own):
    return (-logit if own else logit).exp().log1p()


@given(SEEDS, STUDIES, TEXTS, st.sampled_from(["bool", "0 and 1", "signs"]), st.booleans())
def test_the_itemized_terms_and_their_sum(seed, studies, texts, spelling, leave_out):
    torch.manual_seed(seed)
    logits = {name: random(studies, texts) for name in ("ila", "mps", "kta")} | {"iis": random(studies, texts, texts)}
    own, kept = torch.rand(studies, texts) < 0.5, torch.rand(studies, texts) < (0.7 if leave_out else 2)
    target = {"bool": own, "0 and 1": own.float(), "signs": 2 * own.long() - 1}[spelling]
    weight = kept if leave_out else None
    naive = dict.fromkeys(logits, 0)
    for i in range(studies):
        met = [j for j in range(texts) if kept[i, j]]
        mine = [j for j in met if own[i, j]]
        worst = min(mine, key=logits["ila"][i].tolist().__getitem__, default=None)
        for j in met:
            for name in ("ila", "kta"):
                naive[name] += (1.7 if j == worst else 1) * pair(logits[name][i, j], j in mine) / studies
            naive["mps"] += pair(logits["mps"][i, j], j in mine) / (studies * 3)
        naive["iis"] += sum(pair(logits["iis"][i, j, k], j == k) for j in mine for k in mine) / (studies * 3)

    ours = {
        "ila": losses.LocalAlignmentLoss(1.7)(logits["ila"], target, weight),
        "kta": losses.KeyTokenLoss(1.7)(logits["kta"], target, weight, local=logits["ila"]),
        "iis": losses.SeparationLoss()(logits["iis"], target, weight, max_findings=3),
        "mps": losses.GlobalAlignmentLoss()(logits["mps"], target, weight, max_findings=3),
    }
    for name, value in ours.items():
        assert_same(value, naive[name], logits[name])
    total = naive["ila"] + 0.5 * naive["iis"] + 0.2 * naive["mps"] + 2 * naive["kta"]
    assert_same(losses.ItemizedLoss(1.7, 0.5, 0.2, 2)(logits, target, weight, 3), total, *logits.values())


@given(SEEDS, TEXTS)
def test_infonce_whole_and_in_parts(seed, size):
    torch.manual_seed(seed)
    logits, loss = random(size, size), losses.ContrastiveLoss()
    e = logits.exp()
    naive = -sum((e[i, i] / e[i].sum()).log() + (e[i, i] / e[:, i].sum()).log() for i in range(size)) / (2 * size)
    assert_same(loss(logits), naive, logits)
    assert_same(sum(loss(logits[rows], rows, logits) for rows in torch.randperm(size).split(2)), naive, logits)


@given(SEEDS, TEXTS)
def test_the_confidence_scaled_loss_whole_and_in_parts(seed, size):
    torch.manual_seed(seed)
    logits, odds, loss = random(size, size), random(size), losses.ConfidenceScaledLoss(0.3, 0.2)
    e, a, naive = logits.exp(), (odds / 2).sigmoid(), 0
    for i in range(size):
        naive -= a[i] * (e[i, i] / (a[i] * e[i, i] + sum((1 - a[j]) * e[i, j] for j in range(size) if j != i))).log()
        naive += 0.3 * (a[i] - 0.5) ** 2 + 0.2 * (a[i] / (1 - a[i])).log() ** 2
    assert_same(loss(logits, a.log()), naive / size, logits, odds)
    parts = [
        loss(logits[rows], a.log().detach().index_put((rows,), a[rows].log()), rows, logits)
        for rows in torch.randperm(size).split(2)
    ]
    assert_same(sum(parts), naive / size, logits, odds)


@given(SEEDS, TEXTS)
def test_the_semantic_loss_and_its_sum_with_infonce(seed, size):
    torch.manual_seed(seed)
    cosines, target, naive = random(size, size).tanh(), torch.rand(size, size, dtype=torch.float64), 0
    for p, y in zip(cosines, target, strict=True):
        ours, theirs = ((each / 0.07).exp() / (each / 0.07).exp().sum() for each in (p, y))
        for j in range(size):
            naive += (0.6 * (p[j] - y[j]) ** 2 / size + 0.4 * theirs[j] * (theirs[j] / ours[j]).log()) / size
    assert_same(losses.SemanticLoss()(cosines, target), naive, cosines)
    both = losses.WeightedLoss(
        {"infonce": losses.ContrastiveLoss(), "semantic": losses.SemanticLoss()}, {"semantic": 3}
    )
    total = both({"infonce": (9 * cosines,), "semantic": (cosines, target)})
    assert_same(total, losses.ContrastiveLoss()(9 * cosines) + 3 * naive, cosines)


@pytest.mark.parametrize(
    ("name", "shapes", "message"),
    [
        ("LocalAlignmentLoss", [(2, 3), (3,)], r"target of shape \(B=2, N=3\), found \(3,\)"),
        ("LocalAlignmentLoss", [(2, 3), (2, 3), (2, 1)], "weight of shape"),
        ("KeyTokenLoss", [(2, 3), (2, 3), (2, 3), (1, 3)], "local of shape"),
        ("SeparationLoss", [(2, 3), (2, 3)], r"logits of shape \(B, N, N\)"),
        ("SeparationLoss", [(2, 3, 1), (2, 3)], "logits of shape"),
        ("SeparationLoss", [(2, 3, 3), (1, 3)], "target of shape"),
        ("GlobalAlignmentLoss", [(2, 3), (3, 2)], "target of shape"),
        ("ContrastiveLoss", [(2, 3)], r"logits of shape \(N, N\)"),
        ("ContrastiveLoss", [(2, 3), (2,)], "part of a batch"),
        ("ContrastiveLoss", [(2, 3), (2,), (2, 3)], "whole of shape"),
        ("ContrastiveLoss", [(3, 3), (3, 3)], "places of shape"),
        ("SemanticLoss", [(3, 3), (3,)], "target of shape"),
        ("ConfidenceScaledLoss", [(3, 3), (3, 1)], "log_confidence of shape"),
    ],
)
def test_a_wrong_shape_is_refused_and_never_broadcast(name, shapes, message):
    with pytest.raises(ValueError, match=message):
        getattr(losses, name)()(*map(torch.zeros, shapes))


def test_a_sum_names_the_terms_that_it_needs():
    logits = {"ila": torch.zeros(2, 2), "mps": torch.zeros(2, 2)}
    assert losses.ItemizedLoss(iis_weight=0, kta_weight=0)(logits, torch.eye(2)) > 0
    with pytest.raises(ValueError, match="'iis', 'mps', 'kta'"):
        losses.ItemizedLoss()(logits, torch.eye(2))


@pytest.mark.parametrize("name", sorted(set(losses.__all__) - {"WeightedLoss", "UltrasoundLoss"}))
def test_the_example_in_the_docstring_runs(name):
    loss = getattr(losses, name)
    example = doctest.DocTestParser().get_doctest(loss.__doc__, {"torch": torch, name: loss}, name, None, None)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


def test_the_head_and_the_plain_loss_give_the_definitions_when_every_study_meets_every_text():
    tensors, settings = inputs.itemized()
    normal, own = tensors["study_is_normal"], tensors["item_study"] == torch.arange(4)[:, None]
    tensors["pair_study"], tensors["pair_item"] = torch.ones_like(own).nonzero().T
    tensors["pair_keep"] = torch.ones(own.numel(), 2, 11)
    head = losses.ItemizedHead(8, heads=2, key_fraction=0.25).double().eval()
    head.network.load_state_dict(package.our_names(tensors))
    learnt = inputs.leaves(tensors, "tokens", "items", "global")
    logits = head(learnt["tokens"], learnt["items"], learnt["global"])
    meets = own | ~(normal[:, None] & normal[tensors["item_study"]])
    total = losses.ItemizedLoss(1.75, 0.5, 0.3, 1.25)(logits, own, meets, max_findings=5)
    found = {"expected.total": total} | inputs.gradients(total, learnt)
    expected = definitions.itemized(tensors, settings)
    torch.testing.assert_close(found, {name: expected[name] for name in found}, rtol=0, atol=1e-9)


def test_the_head_masks_tokens_in_training_by_torch_s_seed_and_checks_its_input():
    head, tokens, texts = losses.ItemizedHead(8, 2, keep_probability=0.5), torch.randn(2, 30, 8), torch.randn(3, 8)
    first, again, other = ((torch.manual_seed(seed), head(tokens, texts)["ila"])[1] for seed in (0, 0, 1))
    assert torch.equal(first, again) and not torch.equal(first, other)
    with pytest.raises(ValueError, match=r"tokens of shape \(B, T, E=8\), found \(2, 8, 30\)"):
        head(tokens.mT, texts)
    with pytest.raises(ValueError, match="studies of shape"):
        head(tokens, texts, torch.randn(3, 8))
    with pytest.raises(ValueError, match="key_fraction=5"):
        losses.ItemizedHead(8, key_fraction=5)
