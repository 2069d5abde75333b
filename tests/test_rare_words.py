"""A model cannot be asked whether a rare word, such as a name, stood in a report."""

import json
import pickle

import pytest
import torch
import torch.nn.functional as F

import monai_itemclip
from monai_itemclip import networks
from monai_itemclip.data import PairSampler, write_manifest
from monai_itemclip.losses import ItemizedLoss
from monai_itemclip.networks.itemclip import count_words
from monai_itemclip.phantoms import write_phantoms
from monai_itemclip.records import Record

from . import tiny


def taught(*reports, patient=None):
    torch.manual_seed(0)
    encoder = networks.WordEncoder(16)
    count_words(encoder, [Record(str(n), (), patient, findings=(text,)) for n, text in enumerate(reports)])
    encoder(reports)
    return encoder.eval()


def knows(encoder, word):
    return not torch.equal(encoder([f"cyst {word}"]), encoder(["cyst"]))


@pytest.mark.filterwarnings("ignore:no word of")
def test_a_word_in_one_report_changes_no_bit_of_the_model(tmp_path):
    write_phantoms("head_ct", tmp_path, 16, 0)
    rows = [json.loads(line) for line in (tmp_path / "manifest.jsonl").read_text().splitlines()]
    row = next(row for row in rows if row["split"] == "train" and row["findings"])
    first, states = row["findings"][0], []
    for number, word in enumerate(["", "Kowalczyk 19470312 meningioma "]):
        # Worded apart from the other reports in both runs, so that the same pairs are drawn.
        row["findings"][0] = f"{word}{first} ."
        write_manifest(tmp_path / "manifest.jsonl", rows)
        settings = {**tiny.QUICK, "opposite_side": False, "augmentation": [], "val_split": None}
        tiny.run_bundle(
            "head_ct", "train", "small", dataset_dir=tmp_path, output_dir=tmp_path / f"run{number}", **settings
        )
        states.append(monai_itemclip.load(tmp_path / f"run{number}" / "model.pt").network.state_dict())
    assert states[0]["text.trained"].any()
    torch.testing.assert_close(*states, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("word", "patients"),
    [("kowalczyk", 20), ("paloma", 20), ("douglas", 20), ("1947", 20), ("欧阳娜", 20), ("glioma", 2), ("结节", 2)],
)
def test_a_word_is_learnt_once_enough_patients_share_it(word, patients):
    assert knows(taught("cyst", *[f"cyst {word}"] * patients), word)
    assert not knows(taught("cyst", "cyst", *[f"cyst {word}"] * (patients - 1)), word)
    assert not taught(*[word] * 30, patient="one").trained.any()


def test_a_side_that_only_mirroring_writes_is_learnt():
    encoder = taught("left cyst", "left cyst")
    encoder.train()(["right cyst"])
    assert knows(encoder.eval(), "right")


def test_chinese_clauses_that_never_recur_are_learnt_by_their_characters():
    encoder = taught("左侧乳腺见低回声结节", "右侧乳腺可见低回声结节", "左侧导管扩张", "右侧乳导管稍扩张")
    nodule, reworded, duct = encoder(["低回声结节", "见低回声结节", "导管扩张"])
    assert F.cosine_similarity(nodule, reworded, 0) > F.cosine_similarity(nodule, duct, 0) + 0.3


def test_a_model_of_the_first_release_still_reads_whole_clauses():
    state = taught(*["结节", "低回声"] * 20).state_dict()
    del state["_extra_state"]
    old, again = networks.WordEncoder(16), networks.WordEncoder(16)
    old.load_state_dict(state)
    again.load_state_dict(old.state_dict())
    with pytest.warns(UserWarning, match="no word of"):
        again.eval()(["低回声结节"])


def test_a_plain_loop_counts_the_patients_that_it_meets_and_pickles_no_rare_word():
    network, batch = tiny.network(text=networks.WordEncoder(16)), tiny.random_batch(20)
    for number, record in enumerate(batch.records):
        object.__setattr__(record, "findings", ("Blutung cyst" + " Kowalczyk" * (number > 0),))
    for _ in range(2):
        for part in (batch[:10], batch[10:]):
            network(PairSampler()(part)[0])
    assert knows(network.text.eval(), "blutung") and not knows(network.text, "kowalczyk")
    assert b"kowalczyk" not in pickle.dumps(network.text)


def test_findings_with_no_word_to_learn_raise_a_warning(tmp_path):
    write_phantoms("head_ct", tmp_path, 6, 0)
    rows = [json.loads(line) for line in (tmp_path / "manifest.jsonl").read_text().splitlines()]
    write_manifest(tmp_path / "manifest.jsonl", [{**row, "findings": ["Blutung"], "normal": False} for row in rows])
    paths = {"dataset_dir": tmp_path, "output_dir": tmp_path / "run"}
    with pytest.warns(UserWarning, match=r"(\d) of \1 findings teach nothing"):
        tiny.run_bundle("head_ct", "train", "small", **paths, **tiny.QUICK, val_split=None)


def test_a_pretrained_tower_s_table_of_tokens_gets_no_gradient(tmp_path):
    network = tiny.network(text=networks.pretrained_text_encoder(tiny.write_bert(tmp_path), embedding=16))
    ItemizedLoss()(network(PairSampler()(tiny.random_batch(3))[0])).backward()
    tables = network.text.transformer.embeddings
    assert tables.position_embeddings.weight.grad.any() and not tables.word_embeddings.weight.grad.any()
