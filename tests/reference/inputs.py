"""Seeded inputs. They come from NumPy's RandomState, whose streams are frozen, so they need not be stored."""

import math

import numpy as np
import torch

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "left", "right", "glioma", "small", "old", "infarct"]
PROMPTS = ["glioma", "left glioma", "small old infarct right"]


def cases(folder):
    """Each case's function in `ours` and `naive`, its arguments, and the tolerance of its values."""
    return {
        "itemized": ("itemized", itemized(), 1e-9),
        "captions": ("captions", (captions(),), 1e-9),
        "brain_mri": ("towers", towers(folder, "brain_mri", (48, 224, 224), (24, 56, 56), ["AX_T2", "Sag T1+C"]), 1e-4),
        "chest_ct": ("towers", towers(folder, "chest_ct", (112, 336, 336), (28, 112, 112), None), 1e-4),
    }


def normal(seed):
    random = np.random.RandomState(seed)
    return lambda *shape: torch.from_numpy(np.asarray(random.standard_normal(shape)))


def attention_weights(draw, width):
    """Named as in torch.nn.MultiheadAttention."""
    weights = {"attn.in_proj_weight": draw(3 * width, width) / 2, "attn.in_proj_bias": draw(3 * width) / 4}
    weights |= {"attn.out_proj.weight": draw(width, width) / 2, "attn.out_proj.bias": draw(width) / 4}
    for part in "qkv":
        weights |= {f"ln_{part}.weight": 1 + draw(width) / 4, f"ln_{part}.bias": draw(width) / 4}
    return weights


def itemized():
    """Four studies with 3, 1, 2 and 1 findings. Two are normal, and K is more than any of them has."""
    draw, owner, first = normal(1), [0, 0, 0, 1, 2, 2, 3], [0, 3, 4, 6, 7]
    drawn = [[first[other] + study % (first[other + 1] - first[other]) for other in range(4)] for study in range(4)]
    pairs = [(study, item) for study in range(4) for item in range(7) if owner[item] == study or item in drawn[study]]
    tensors = {f"head.{name}": values for name, values in attention_weights(draw, 8).items()}
    tensors |= {"tokens": draw(4, 11, 8), "global": draw(4, 8), "items": draw(7, 8)}
    tensors |= {"log_scale": torch.tensor(2.3).double(), "bias": torch.tensor(-1.5).double()}
    tensors |= {"item_study": torch.tensor(owner), "study_is_normal": torch.tensor([False, True, False, True])}
    tensors |= dict(zip(["pair_study", "pair_item"], torch.tensor(pairs).T, strict=True))
    tensors["pair_keep"] = draw(len(pairs), 2, 11) > -0.8
    weights = {"worst_positive_weight": 1.75, "iis_weight": 0.5, "mps_weight": 0.3, "kta_weight": 1.25}
    return tensors, {"heads": 2, "max_items": 5, "key_token_fraction": 0.25, **weights}


def captions():
    """Six cases, some with no label of a type and some with several."""
    draw = normal(2)
    tensors = {"images": draw(6, 8), "texts": draw(6, 8), "confidence": draw(6).sigmoid()}
    for kind in range(9):
        alike = draw(2 + kind % 3, 2 + kind % 3).sigmoid()
        tensors[f"similarity.{kind}"] = ((alike + alike.T) / 2).fill_diagonal_(1)
        tensors[f"labels.{kind}"] = draw(6, len(alike)) > 0.3
    return tensors


def voxels(shape, series):
    """8-bit, and different along each axis and in each series."""
    d, h, w = np.ogrid[tuple(map(slice, shape))]
    return torch.from_numpy(((7 * d + 3 * h + 5 * w + (d * h + h * w) // 17 + 61 * series) % 256).astype(np.uint8))


def towers(folder, recipe, shape, patch, names, width=12, embedding=16):
    """Writes a tiny checkpoint in the layout that the paper's authors released, and its BERT's files."""
    from transformers import BertConfig, BertModel, BertTokenizer

    draw, state = normal(3), {}

    def linear(name, *shape, bias=True):
        state[f"{name}.weight"] = draw(*shape) / math.prod(shape[1:]) ** 0.5
        state.update({f"{name}.bias": draw(shape[0]) / 4} if bias else {})

    def norm(name, width):
        state.update({f"{name}.weight": 1 + draw(width) / 4, f"{name}.bias": draw(width) / 4})

    def block(prefix, parts, width, qkv_bias):
        first, qkv, out, second, up, down = (f"{prefix}.{part}" for part in parts)
        norm(first, width)
        linear(qkv, 3 * width, width, bias=qkv_bias)
        linear(out, width, width)
        norm(second, width)
        linear(up, 2 * width, width)
        linear(down, width, 2 * width)

    linear("visual.trunk.patch_embed.proj", width, 1, *patch)
    state["visual.trunk.cls_token"] = draw(1, 1, width)
    state["visual.trunk.spatial_posemb"] = draw(1, *np.floor_divide(shape, patch), width)
    for layer in range(6):
        block(f"visual.trunk.blocks.{layer}", VIT_LAYER, width, True)
    norm("visual.trunk.norm", width)
    linear("visual.head.proj", embedding, width, bias=False)
    if names:
        state["visual.trunk.serienameencoder.embed.weight"] = draw(47, 6)
        for layer in range(3):
            block(f"visual.trunk.serienameencoder.transformer.layers.{layer}", NAME_LAYER, 16, False)
        linear("visual.trunk.sne_proj", width, 16)

    config = BertConfig(vocab_size=len(WORDS), hidden_size=8, num_hidden_layers=2, num_attention_heads=2)
    config.intermediate_size = 16
    config.save_pretrained(folder / "text_encoder")
    BertTokenizer({word: number for number, word in enumerate(WORDS)}).save_pretrained(folder / "text_encoder")
    for name, values in sorted(BertModel(config, add_pooling_layer=False).named_parameters()):
        state[f"text.transformer.{name}"] = draw(*values.shape) / 2 + name.endswith("LayerNorm.weight")
    linear("text.proj", embedding, 8, bias=False)
    state |= {f"visual_attn.{name}": values for name, values in attention_weights(draw, embedding).items()}
    state |= {"logit_scale": torch.tensor(2.5), "logit_bias": torch.tensor(-8.0)}

    path = folder / f"{recipe}.pt"
    torch.save({"state_dict": {f"module.{name}": values.float() for name, values in state.items()}}, path)
    return path, recipe, {"shape": shape, "series_names": names, "prompts": PROMPTS, "vision_heads": 2}


VIT_LAYER = ["norm1", "attn.qkv", "attn.proj", "norm2", "mlp.fc1", "mlp.fc2"]
NAME_LAYER = ["0.norm", "0.fn.to_qkv", "0.fn.to_out.0", "1.norm", "1.fn.net.0", "1.fn.net.3"]


def leaves(tensors, *names):
    """Copies, with a gradient, of the tensors whose names start with one of `names`."""
    return {name: values.clone().requires_grad_() for name, values in tensors.items() if name.startswith(names)}


def gradients(value, leaves):
    found = torch.autograd.grad(value, list(leaves.values()), retain_graph=True)
    return {f"grad.{name}": values for name, values in zip(leaves, found, strict=True)}
