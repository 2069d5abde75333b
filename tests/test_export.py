"""The dense form of the network against the packed one."""

import io

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st

from monai_itemclip.data import StudyLoader
from monai_itemclip.data.body import body_cells
from monai_itemclip.networks import BackboneAdapter, FixedPrompts, ImageEncoder, ItemCLIP
from monai_itemclip.storage.dense import dense_body
from monai_itemclip.transforms import Windowd

from . import tiny
from .test_backbones import ARGUMENTS

PROMPTS = {"glioma": tiny.TEXTS[:2], "infarct": tiny.TEXTS[2:3]}
LOADER = StudyLoader([Windowd("image", {"Soft": [0, 80], "Bone": [0, 900]}, "{name}_{window}")], tiny.PATCH, 0.1)
NEIGHBOURS = ImageEncoder(tiny.network().vision, LOADER).neighbours


def without_attention():
    network = tiny.network(local="slab")
    return ItemCLIP(network.vision, network.text, None)


def backbone(name):
    return lambda: tiny.network(vision=BackboneAdapter(name, tiny.SHAPE, tiny.PATCH, 1, 16, ARGUMENTS[name]))


NETWORKS = {
    "series": tiny.network,
    "slab": lambda: tiny.network(local="slab", histogram_bins=6, depth=4, layer_scale=True, study_layers=[1]),
    "no_attention": without_attention,
    **{name: backbone(name) for name in ARGUMENTS},
}


def images(studies, seed=0):
    random = np.random.default_rng(seed)
    series = [tiny.random_series(random, "").as_tensor() for _ in range(4 * studies)]
    series[0][:, :4] = series[1][:, :4] = 0  # a scan with an empty slab
    return torch.cat(series).unflatten(0, (studies, 4)) / 255


@pytest.mark.parametrize("name", NETWORKS)
def test_dense_and_scripted_scores_are_the_packed_ones(name):
    network, image = NETWORKS[name](), images(3)
    for weights in network.parameters():  # gains start at 1 and biases at 0, which would hide a missing one
        weights.data += 0.05 * torch.randn_like(weights)
    fixed = FixedPrompts(network, LOADER, PROMPTS, ["T1", "FLAIR"])
    assert fixed.series == ["T1_Soft", "T1_Bone", "FLAIR_Soft", "FLAIR_Bone"]
    assert 0 < fixed.encode(image)[2].mean() < 0.9
    expected = fixed.packed(image)
    torch.testing.assert_close(fixed(image), expected, rtol=0, atol=1e-5)

    saved = io.BytesIO()
    torch.jit.save(torch.jit.script(fixed), saved)
    scripted = torch.jit.load(io.BytesIO(saved.getvalue()))
    torch.testing.assert_close(scripted(image), expected, rtol=0, atol=1e-5)
    assert not any("text" in name for name in scripted.state_dict())
    with pytest.raises(torch.jit.Error, match="expected a batch of images of shape"):
        scripted(image.transpose(2, 4))


@settings(max_examples=60)
@given(
    grid=st.tuples(st.integers(1, 6), st.integers(1, 9), st.integers(1, 9)),
    tissue=st.sampled_from([0, 0.02, 0.05, 0.1, 0.3]),
    lit=st.sampled_from([0, 0.05, 1]),
    seed=st.integers(0, 10_000),
)
def test_the_dense_body_is_the_loaders(grid, tissue, lit, seed):
    random = np.random.default_rng(seed)
    brightest = np.where(random.random((3, *grid)) < tissue, 26, 25 * (random.random((3, *grid)) < lit))
    found = dense_body(torch.from_numpy(brightest).float(), 25.5, NEIGHBOURS)
    np.testing.assert_array_equal(found, [body_cells(scan, 25.5) for scan in brightest])


def test_a_wrong_input_gives_no_score():
    fixed, image = FixedPrompts(tiny.network(), LOADER, PROMPTS, ["T1", "FLAIR"]), images(3)
    with pytest.raises(ValueError, match=r"expected images of shape \(batch, 4, 8, 16, 16\)"):
        fixed(image.transpose(2, 4))
    image[0, 0, 0, 0, 0], image[2, 1, 0, 0, 0] = 40, -1000
    assert fixed(image).isnan().all(1).tolist() == [True, False, True]


def test_prompt_vectors_follow_new_weights():
    first, second = (FixedPrompts(tiny.network(seed=seed), LOADER, PROMPTS, ["T1", "FLAIR"]) for seed in (0, 1))
    first.load_state_dict(second.network.state_dict())
    torch.testing.assert_close(first(images(1)), second(images(1)), rtol=0, atol=0)
