import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, strategies as st

from monai_itemclip.data import PairSampler
from monai_itemclip.losses import ItemizedLoss, KeyTokenLoss, LocalAlignmentLoss, WeightedLoss
from monai_itemclip.networks import CrossAttention, ItemCLIP
from monai_itemclip.records import Record
from monai_itemclip.structures import Embeddings


def head(embedding, heads):
    return ItemCLIP(torch.nn.Identity(), torch.nn.Identity(), CrossAttention(embedding, heads)).double()


def naive_terms(network, tokens, summaries, texts, records, pairs, worst):
    """The definitions, one pair and one head at a time."""
    layer = network.attention

    def attend(text, own, seen):
        q = layer.query(layer.query_norm(text)).chunk(layer.heads)
        k = layer.key(layer.key_norm(own)).chunk(layer.heads, 1)
        v = layer.value(layer.value_norm(own)).chunk(layer.heads, 1)
        odds = [(k[h] @ q[h] / len(q[h]) ** 0.5).exp() * seen[h] for h in range(layer.heads)]
        weights = [each / (1 + each.sum()) for each in odds]
        return layer.out(torch.cat([weights[h] @ v[h] for h in range(layer.heads)])), sum(weights)

    def loss(a, b, z):
        return torch.log1p(torch.exp(-z * (network.log_scale.exp() * F.cosine_similarity(a, b, 0) + network.bias)))

    terms = dict.fromkeys(["ila", "iis", "mps", "kta"], 0)
    size, cap = len(records), pairs.max_findings
    for i, own in enumerate(tokens):
        hidden = pairs.hidden(i, layer.heads, len(own))
        row = [(texts[pairs.text[i, p]], int(pairs.sign[i, p])) for p in range(pairs.counts[i])]
        found = [attend(text, own, ~hidden[:, p]) for p, (text, _) in enumerate(row)]
        mine = [p for p, (_, z) in enumerate(row) if z == 1]
        lowest = min(mine, key=lambda p: F.cosine_similarity(found[p][0], row[p][0], 0).item())
        for p, (text, z) in enumerate(row):
            weight = worst if p == lowest else 1
            terms["ila"] += weight * loss(found[p][0], text, z) / size
            key = torch.zeros(len(own))
            key[found[p][1].topk(max(1, int(pairs.key_fraction * len(own)))).indices] = 1
            terms["kta"] += weight * loss(attend(text, own, [key] * layer.heads)[0], text, z) / size
        for j in mine:
            for k in mine:
                terms["iis"] += loss(found[j][0], row[k][0], 1 if j == k else -1) / (size * cap)
        for other, record in enumerate(records):
            if other == i or not (record.normal and records[i].normal):
                for text in pairs.text[other][pairs.sign[other] == 1]:
                    terms["mps"] += loss(summaries[i], texts[text], 1 if other == i else -1) / (size * cap)
    return terms


def random_records(random, count):
    return [
        Record(
            str(i), (), findings=tuple(random.choice(list("abcdefg"), random.integers(1, 6), False)), normal=i % 3 > 1
        )
        for i in range(count)
    ]


@given(st.integers(0, 2**16), st.lists(st.integers(1, 40), min_size=1, max_size=6), st.sampled_from([2, 4]))
def test_ragged_batches_match_a_naive_loop(seed, lengths, heads):
    torch.manual_seed(seed)
    network = head(16, heads)
    for parameter in network.attention.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    records = random_records(np.random.default_rng(seed), len(lengths))
    pairs = PairSampler(3, 0.8, 0.2).draw(records, range(seed, seed + len(lengths)))
    sizes = (sum(lengths), len(lengths), len(pairs.texts))
    tokens, summaries, texts = (torch.randn(n, 16, dtype=torch.float64, requires_grad=True) for n in sizes)

    ours = ItemizedLoss(1.7, 1, 1, 1).itemized(
        network.pair_scores(Embeddings(summaries, tokens, lengths), texts, pairs)
    )
    naive = naive_terms(network, tokens.split(lengths), summaries, texts, records, pairs, 1.7)
    naive["loss"] = sum(naive.values())

    torch.testing.assert_close(ours, naive, rtol=0, atol=1e-9)
    inputs = [tokens, summaries, texts, *network.parameters()]
    gradients = [torch.autograd.grad(terms["loss"], inputs) for terms in (ours, naive)]
    torch.testing.assert_close(*gradients, rtol=0, atol=1e-9)


@given(st.integers(0, 2**16), st.integers(2, 9), st.booleans())
def test_a_study_meets_its_own_findings_and_one_of_each_other_study(seed, count, skip_shared):
    records = random_records(np.random.default_rng(seed), count)
    pairs = PairSampler(3, skip_shared=skip_shared).draw(records, range(seed, seed + count))
    for record, text, sign in zip(records, pairs.text, pairs.sign, strict=True):
        own, others = ([pairs.texts[t] for t in text[sign == z]] for z in (1, -1))
        assert len(set(own)) == min(3, len(record.findings)) and set(own) <= set(record.findings)
        rivals = [other for other in records if other is not record and not (other.normal and record.normal)]
        if skip_shared:
            assert not set(others) & set(record.findings)
        else:
            assert all(text in rival.findings for text, rival in zip(others, rivals, strict=True))


def test_a_normal_study_trains_on_the_stated_sentence():
    pairs = PairSampler().draw([Record("a", (), normal=True), Record("b", (), normal=True)], [0, 1])
    assert pairs.texts == ("Study is unremarkable.",)
    assert pairs.counts == (1, 1) and pairs.sign.sum() == 2 and not pairs.negatives.any()


def test_masks_hide_the_stated_share_and_follow_the_study():
    records = random_records(np.random.default_rng(0), 4)
    pairs = PairSampler(keep_probability=0.6).draw(records, [5, 6, 7, 8])
    hidden = pairs.hidden(2, 8, 5001)
    assert hidden.float().mean().item() == pytest.approx(0.4, abs=0.005)
    assert torch.equal(hidden, pairs[2:].hidden(0, 8, 5001))
    assert not torch.equal(hidden[0, 0], pairs.hidden(1, 8, 5001)[0, 0])


def test_a_term_says_what_it_lacks():
    pairs = PairSampler(key_fraction=None).draw(random_records(np.random.default_rng(0), 2), [0, 1])
    embeddings = Embeddings(torch.randn(2, 8).double(), torch.randn(5, 8).double(), [2, 3])
    scores = head(8, 2).pair_scores(embeddings, torch.randn(len(pairs.texts), 8).double(), pairs)
    assert LocalAlignmentLoss()(scores) > 0
    with pytest.raises(ValueError, match="key_fraction"):
        KeyTokenLoss()(scores)
    with pytest.raises(ValueError, match="weights for the terms"):
        WeightedLoss({"ila": LocalAlignmentLoss()}, {"ial": 2})
