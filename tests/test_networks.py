import dataclasses

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from hypothesis import given, strategies as st
from safetensors.torch import save_file

from monai_itemclip import networks
from monai_itemclip.data import PairSampler, StudyLoader
from monai_itemclip.losses import ItemizedLoss
from monai_itemclip.networks.vit import normalised
from monai_itemclip.structures import StudyBatch

from . import tiny

ADAPTER = {"hidden_size": 24, "mlp_dim": 32, "num_layers": 2, "num_heads": 2}
TOWERS = {
    "series": lambda: tiny.network(),
    "slab": lambda: tiny.network(local="slab", histogram_bins=8, depth=4),
    "monai_vit": lambda: tiny.network(vision=networks.BackboneAdapter("ViT", tiny.SHAPE, tiny.PATCH, 1, 16, ADAPTER)),
}


def scores(network, batch):
    with torch.no_grad():
        return network.similarity(network.vision(batch), network.text(tiny.TEXTS))


@pytest.mark.parametrize("tower", TOWERS)
@given(seed=st.integers(0, 1000))
def test_scores_ignore_the_batch_and_the_order_of_series(tower, seed):
    network, batch = TOWERS[tower]().double().eval(), tiny.random_batch(4, seed)
    alone = torch.cat([scores(network, batch[index : index + 1]) for index in range(4)])
    torch.testing.assert_close(scores(network, batch), alone, rtol=0, atol=1e-12)
    assert alone.std(0).min() > 1e-5

    random, loader = np.random.default_rng(seed), StudyLoader([], tiny.PATCH, 0.1)
    series = [tiny.random_series(random, name) for name in ("t1", "flair", "dwi")]
    both = scores(network, StudyBatch.join([loader.pack(series), loader.pack(series[::-1])]))
    torch.testing.assert_close(both[0], both[1], rtol=0, atol=1e-12)


@pytest.mark.parametrize("tower", TOWERS)
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_every_parameter_gets_a_gradient(tower, precision):
    network, (batch, _) = TOWERS[tower](), PairSampler()(tiny.random_batch(3))
    exact = ItemizedLoss()(network(batch))
    with networks.autocast("cpu", precision):
        loss = ItemizedLoss()(network(batch))
    loss.backward()
    assert loss.dtype == torch.float32 and loss.item() == pytest.approx(exact.item(), rel=0.02)
    assert [name for name, p in network.named_parameters() if p.grad is None or not p.grad.isfinite().all()] == []


def test_a_step_keeps_every_tensor_on_the_network_s_device():
    network = tiny.network(drop_path=0.3, histogram_bins=4).to("meta")
    batch, _ = PairSampler(keep_probability=1.0)(tiny.random_batch(3), "meta")
    texts = torch.empty(len(batch.pairs.texts), 16, device="meta")
    embeddings = network.vision(batch)
    assert embeddings.tokens.is_meta and embeddings.tokens.shape == (len(batch.cells), 16)
    assert all(part.is_meta for part in network._attend(network.attention, embeddings, texts, batch.pairs))


def test_local_layers_keep_series_apart_and_study_layers_join_them():
    batch = tiny.random_batch(1, seed=0)
    first = batch.series[0].length
    assert len(batch.series) > 1
    changed = dataclasses.replace(batch, patches=torch.cat([batch.patches[:first], 255 - batch.patches[first:]]))
    for study_layers, joined in [([], False), ([1], True)]:
        vision = tiny.network(study_layers=study_layers).vision
        assert torch.allclose(vision(batch).tokens[:first], vision(changed).tokens[:first], atol=1e-6) != joined


def test_recomputing_changes_no_gradient():
    gradients = []
    for recompute in (False, True):
        network = tiny.network(drop_path=0.5, recompute=recompute)
        ItemizedLoss()(network(PairSampler()(tiny.random_batch(3))[0])).backward()
        gradients.append([parameter.grad for parameter in network.parameters()])
    torch.testing.assert_close(*gradients, rtol=0, atol=0)


def hub_vit(family, folder, width=24):
    sizes = {"hidden_size": width, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 16, "patch_size": 4}
    torch.manual_seed(0)
    if family == "dinov2":
        model = transformers.Dinov2Model(
            transformers.Dinov2Config(**sizes, layerscale_value=0.3, initializer_range=0.2)
        )
    else:
        config = transformers.ViTConfig(**sizes, intermediate_size=40, layer_norm_eps=1e-6, initializer_range=0.2)
        model = transformers.ViTModel(config)
    model.eval().save_pretrained(folder)
    if family == "timm":
        from safetensors.torch import load_file

        old, layers = load_file(folder / "model.safetensors"), {"norm1": "layernorm_before", "norm2": "layernorm_after"}
        layers |= {"attn.proj": "attention.output.dense", "mlp.fc1": "intermediate.dense", "mlp.fc2": "output.dense"}
        new = {"cls_token": old["embeddings.cls_token"], "pos_embed": old["embeddings.position_embeddings"]}
        for kind in ("weight", "bias"):
            new[f"patch_embed.proj.{kind}"] = old[f"embeddings.patch_embeddings.projection.{kind}"]
            new[f"norm.{kind}"], new[f"head.{kind}"] = old[f"layernorm.{kind}"], torch.zeros(3)
            for i in range(2):
                new |= {f"blocks.{i}.{a}.{kind}": old[f"encoder.layer.{i}.{b}.{kind}"] for a, b in layers.items()}
                parts = [old[f"encoder.layer.{i}.attention.attention.{p}.{kind}"] for p in ("query", "key", "value")]
                new[f"blocks.{i}.attn.qkv.{kind}"] = torch.cat(parts)
        save_file(new, folder / "model.safetensors")
        (folder / "config.json").write_text('{"architecture": "vit_tiny"}')
    return model


def one_series(image, patch):
    return StudyLoader([], patch, None).pack([tiny.MetaTensor(image, meta={"name": "", "kind": "picture"})])


@pytest.mark.parametrize("family", ["vit", "dinov2", "timm"])
def test_an_encoder_from_a_2d_vit_computes_what_that_vit_does(family, tmp_path):
    model = hub_vit(family, tmp_path)
    grey = torch.randint(256, (1, 1, 16, 16), dtype=torch.uint8)
    expected = model(normalised(grey.expand(1, 3, -1, -1), torch.float32)).last_hidden_state[0]
    for channels, depth in [(3, 1), (1, 1), (1, 4)]:
        patch = (depth, 4, 4)
        encoder = networks.study_encoder(tmp_path, shape=(depth, 16, 16), patch=patch, channels=channels, heads=2)
        found = encoder.eval()(one_series(grey.expand(channels, depth, -1, -1), patch))
        torch.testing.assert_close(
            torch.cat([found.studies, found.tokens]), encoder.projection(expected), rtol=0, atol=1e-4
        )


def test_a_timm_vit_is_refused_with_other_heads_than_its_own(tmp_path):
    hub_vit("timm", tmp_path, width=128)
    (tmp_path / "config.json").write_text('{"architecture": "vit_small_patch16_224"}')
    with pytest.raises(ValueError, match="2 heads"):
        networks.study_encoder(tmp_path, shape=(1, 16, 16), patch=(1, 4, 4), heads=4)


def test_a_vit_of_another_size_is_refused(tmp_path):
    hub_vit("vit", tmp_path)
    with pytest.raises(ValueError, match="width of 24"):
        networks.study_encoder(tmp_path, shape=(1, 16, 16), patch=(1, 4, 4), width=48)
    with pytest.raises(OSError, match="vision_weights"):
        networks.study_encoder(tmp_path / "absent", shape=(1, 16, 16), patch=(1, 4, 4))


@pytest.mark.parametrize("pooling", ["first", "mean"])
def test_text_vectors_are_the_encoder_s_whatever_their_company(pooling, tmp_path):
    folder = tiny.write_bert(tmp_path)
    encoder = networks.pretrained_text_encoder(folder, embedding=16, pooling=pooling).eval()
    texts = [*tiny.TEXTS, "left " * 60, *["glioma"] * 9]
    bert, tokenizer = transformers.AutoModel.from_pretrained(folder), transformers.AutoTokenizer.from_pretrained(folder)
    states = [bert(**tokenizer(text, return_tensors="pt")).last_hidden_state[0] for text in texts]
    expected = encoder.projection(torch.stack([own[0] if pooling == "first" else own.mean(0) for own in states]))
    torch.testing.assert_close(encoder(texts), expected, rtol=0, atol=1e-5)


def test_a_frozen_tower_encodes_a_text_once(tmp_path):
    encoder = networks.pretrained_text_encoder(tiny.write_bert(tmp_path), embedding=16, frozen=True)
    seen = []
    encoder.transformer.register_forward_hook(lambda _, __, output: seen.append(len(output.last_hidden_state)))
    first, second = encoder(tiny.TEXTS[:3]), encoder(tiny.TEXTS[1:])
    assert sum(seen) == len(tiny.TEXTS)
    torch.testing.assert_close(first[1:], second[:2])
    assert [name for name, p in encoder.named_parameters() if p.requires_grad] == ["projection.weight"]


def test_words_that_training_never_saw_are_ignored():
    encoder = tiny.network().text.eval()
    known, padded, other = encoder(["left glioma", "A LEFT-sided glioma!", "right glioma"])
    assert torch.allclose(known, padded) and F.cosine_similarity(known, other, 0) < 0.99
    with pytest.warns(UserWarning, match="no word of 'fracture'"):
        encoder(["fracture"])
