"""The package and the naive definitions, each against our fixed values and against those of the papers' own code."""

import functools
import json

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file

from monai_itemclip.networks import cross_attention

from .conftest import ROOT
from .reference import inputs, naive, ours


@pytest.fixture(params=["naive", "projected", "absorbed"])
def side(request, monkeypatch):
    """The naive definitions, and the package with each order of its cross-attention."""
    monkeypatch.setattr(cross_attention, "absorbing_pays", lambda *_: request.param == "absorbed")
    return naive if request.param == "naive" else ours


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    return inputs.cases(tmp_path_factory.mktemp("reference"))


def settings_of(path):
    with safe_open(path, "pt") as file:
        return json.loads(file.metadata()["settings"])


def results_in(path):
    return {name: values for name, values in load_file(path).items() if name.startswith(("expected.", "grad."))}


assert_close = functools.partial(torch.testing.assert_close, rtol=0, check_dtype=False)


@pytest.mark.parametrize("name", ["itemized", "captions", "brain_mri", "chest_ct"])
def test_our_fixed_values(side, cases, name):
    kind, given, tolerance = cases[name]
    expected = load_file(ROOT / "tests" / "reference" / f"{name}.safetensors")
    assert_close(getattr(side, kind)(*given), expected, atol=tolerance)


def test_the_papers_itemized_terms_and_gradients(side, shared):
    paths = sorted((shared / "reference").glob("loss_*.safetensors"))
    assert paths
    for path in paths:
        assert_close(side.itemized(load_file(path), settings_of(path)), results_in(path), atol=1e-9)


@pytest.mark.parametrize("side", [naive, ours], ids=["naive", "ours"])
def test_the_papers_soft_target_and_semantic_loss(side, shared):
    path = shared / "reference" / "semantic.safetensors"
    assert_close(side.captions(load_file(path)), results_in(path), atol=1e-6)


@pytest.mark.parametrize("side", [naive, ours], ids=["naive", "ours"])
@pytest.mark.parametrize(("file", "recipe"), [("chest_ct", "chest_ct"), ("brain", "brain_mri")])
def test_the_papers_towers(side, shared, file, recipe):
    path = shared / "reference" / f"checkpoint_{file}_expected.safetensors"
    found, expected = side.towers(path.with_name(f"checkpoint_{file}.pt"), recipe, settings_of(path)), load_file(path)
    assert_close(found, expected, atol=1e-4)
    # Attention weights are near 1 / tokens, where 1e-4 alone would let much through.
    assert_close(found["attention"], expected["attention"], atol=0, rtol=1e-3)
