"""The papers' definitions, one pair and one head at a time. Nothing here uses the package."""

import itertools

import torch
import torch.nn.functional as F

from .inputs import NAME_LAYER, VIT_LAYER, gradients, leaves, voxels


def under(weights, prefix):
    return {name.removeprefix(prefix): values for name, values in weights.items() if name.startswith(prefix)}


def linear(x, weights, name):
    return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)


def norm(x, weights, name, eps=1e-5):
    return F.layer_norm(x, x.shape[-1:], weights[f"{name}.weight"], weights[f"{name}.bias"], eps)


def cos(a, b):
    return a @ b / (a.norm() * b.norm())


def attend(weights, heads, text, tokens, seen=None):
    """What the text finds, and its attention map. `seen` is (heads, tokens)."""
    maps = zip(weights["attn.in_proj_weight"].chunk(3), weights["attn.in_proj_bias"].chunk(3), strict=True)
    q, k, v = (
        (norm(x, weights, f"ln_{part}") @ matrix.T + bias).chunk(heads, -1)
        for x, part, (matrix, bias) in zip((text, tokens, tokens), "qkv", maps, strict=True)
    )
    odds = [(k[h] @ q[h] / len(q[h]) ** 0.5).exp() * (1 if seen is None else seen[h]) for h in range(heads)]
    shares = [each / (1 + each.sum()) for each in odds]  # the 1 is the extra key, which scores 0
    return linear(torch.cat([shares[h] @ v[h] for h in range(heads)]), weights, "attn.out_proj"), sum(shares) / heads


def zero_shot(weights, heads, texts, tokens):
    found, maps = zip(*(attend(weights, heads, text, tokens) for text in texts), strict=True)
    return torch.stack([cos(*pair) for pair in zip(found, texts, strict=True)]), torch.stack(maps)


def itemized(given, settings):
    learnt = leaves(given, "tokens", "global", "items", "head.", "log_scale", "bias")
    head, heads, texts = under(learnt, "head."), settings["heads"], learnt["items"]
    owner, normal = given["item_study"].tolist(), given["study_is_normal"].tolist()
    size, cap = len(normal), settings["max_items"]
    pairs = list(zip(given["pair_study"].tolist(), given["pair_item"].tolist(), given["pair_keep"], strict=True))

    def loss(vector, j, match):
        logit = learnt["log_scale"].exp() * cos(vector, texts[j]) + learnt["bias"]
        return (-logit if match else logit).exp().log1p()

    terms = dict.fromkeys(["ila", "iis", "mps", "kta"], 0)
    for i, tokens in enumerate(learnt["tokens"]):
        met = [j for j, study in enumerate(owner) if study == i or not (normal[i] and normal[study])]
        found = {j: attend(head, heads, texts[j], tokens, seen) for study, j, seen in pairs if study == i and j in met}
        own = [j for j in found if owner[j] == i]
        worst = min(own, key=lambda j: cos(found[j][0], texts[j]).item())
        for j, (vector, attention) in found.items():
            weight, key = settings["worst_positive_weight"] if j == worst else 1, torch.zeros(len(tokens))
            key[attention.topk(max(1, int(settings["key_token_fraction"] * len(tokens)))).indices] = 1
            terms["ila"] += weight * loss(vector, j, j in own) / size
            terms["kta"] += weight * loss(attend(head, heads, texts[j], tokens, [key] * heads)[0], j, j in own) / size
        terms["iis"] += sum(loss(found[j][0], k, j == k) for j in own for k in own) / (size * cap)
        terms["mps"] += sum(loss(learnt["global"][i], j, j in own) for j in met) / (size * cap)
    terms["total"] = terms["ila"] + sum(settings[f"{name}_weight"] * terms[name] for name in ("iis", "mps", "kta"))
    unmasked = [zero_shot(head, heads, texts, tokens) for tokens in learnt["tokens"]]
    terms["tcsim"], terms["attention"] = map(torch.stack, zip(*unmasked, strict=True))
    return {f"expected.{name}": value for name, value in terms.items()} | gradients(terms["total"], learnt)


def captions(given):
    learnt, size = leaves(given, "images", "texts"), len(given["images"])
    target = torch.eye(size, dtype=torch.float64)
    for (i, j), kind in itertools.product(itertools.permutations(range(size), 2), range(9)):
        alike = given[f"similarity.{kind}"][given[f"labels.{kind}"][i]][:, given[f"labels.{kind}"][j]]
        target[i, j] += alike.mean() / 9 if alike.numel() else 0
    cosines = torch.stack([torch.stack([cos(image, text) for text in learnt["texts"]]) for image in learnt["images"]])
    p, y = (cosines / 0.07).softmax(1), (target / 0.07).softmax(1)
    loss = 0.6 * (cosines - target).square().mean() + 0.4 * (y * (y / p).log()).sum() / size
    values = {"expected.target": target, "expected.loss": loss} | gradients(loss, learnt)
    if (a := given.get("confidence")) is not None:
        e, infonce, scaled = (cosines / 0.07).exp(), 0, 0
        for i in range(size):
            infonce -= ((e[i, i] / e[i].sum()).log() + (e[i, i] / e[:, i].sum()).log()) / 2
            others = sum((1 - a[j]) * e[i, j] for j in range(size) if j != i)
            scaled -= a[i] * (e[i, i] / (a[i] * e[i, i] + others)).log()
            scaled += 0.1 * (a[i] - 0.5) ** 2 + 0.01 * (a[i] / (1 - a[i])).log() ** 2
        values |= {"expected.infonce": infonce / size, "expected.confidence_scaled": scaled / size}
    return values


def layer(x, weights, parts, heads, eps):
    first, qkv, out, second, up, down = parts
    q, k, v = (each.chunk(heads, 1) for each in linear(norm(x, weights, first, eps), weights, qkv).chunk(3, 1))
    mixed = [(q[h] @ k[h].T / q[h].shape[1] ** 0.5).softmax(1) @ v[h] for h in range(heads)]
    x = x + linear(torch.cat(mixed, 1), weights, out)
    return x + linear(F.gelu(linear(norm(x, weights, second, eps), weights, up)), weights, down)


def name_vector(trunk, name):
    ids = ["abcdefghijklmnopqrstuvwxyz_+-0123456789.*(),".find(letter) + 1 or 45 for letter in name.lower()] + [46]
    angles = torch.arange(len(ids))[:, None] / 10_000 ** (torch.arange(5) / 5)
    places = torch.stack([angles.sin(), angles.cos()], 2).flatten(1)
    x = torch.cat([trunk["serienameencoder.embed.weight"][ids], places], 1)
    for depth in range(3):
        x = layer(x, under(trunk, f"serienameencoder.transformer.layers.{depth}."), NAME_LAYER, 4, 1e-5)
    return linear(x[-1], trunk, "sne_proj")


@torch.no_grad()
def towers(path, recipe, settings):
    from transformers import BertConfig, BertModel, BertTokenizer

    state = torch.load(path, weights_only=True)["state_dict"]
    state = {name: values.float() for name, values in under(state, "module.").items()}
    trunk, groups = under(state, "visual.trunk."), []
    for number, name in enumerate(settings["series_names"] or [None]):
        image, stem = (voxels(settings["shape"], number) / 255 - 0.449) / 0.226, trunk["patch_embed.proj.weight"]
        sides = itertools.chain(*zip(trunk["spatial_posemb"].shape[1:4], stem.shape[2:], strict=True))
        patches = image.view(*sides).permute(0, 2, 4, 1, 3, 5).flatten(3)
        x = patches @ stem.flatten(1).T + trunk["patch_embed.proj.bias"] + trunk["spatial_posemb"][0]
        x = x if name is None else x + name_vector(trunk, name)
        groups += list(x.flatten(1, 2)) if recipe == "chest_ct" else [x.flatten(0, 2)]  # slabs, or the whole series

    runs, sizes = [torch.cat([trunk["cls_token"][0], group]) for group in groups], [len(group) for group in groups]

    def joined():
        return torch.cat([sum(run[:1] for run in runs) / len(runs), *(run[1:] for run in runs)])

    for depth in range(sum(name.endswith("attn.qkv.weight") for name in trunk)):
        block = (under(trunk, f"blocks.{depth}."), VIT_LAYER, settings["vision_heads"], 1e-6)
        if depth % 3 == 2:
            x = layer(joined(), *block)
            runs = [torch.cat([x[:1], group]) for group in x[1:].split(sizes)]
        else:
            runs = [layer(run, *block) for run in runs]
    x = linear(norm(joined(), trunk, "norm", 1e-6), state, "visual.head.proj")

    folder = path.with_name("text_encoder")
    bert = BertModel(BertConfig.from_pretrained(folder), add_pooling_layer=False).eval()
    assert not bert.load_state_dict(under(state, "text.transformer."), strict=False).missing_keys
    tokenizer = BertTokenizer.from_pretrained(folder)
    firsts = [bert(**tokenizer(text, return_tensors="pt")).last_hidden_state[0, 0] for text in settings["prompts"]]
    items = linear(torch.stack(firsts), state, "text.proj")
    tcsim, attention = zero_shot(under(state, "visual_attn."), 8, items, x[1:])
    return {"global": x[0], "tokens": x[1:], "items": items, "tcsim": tcsim, "attention": attention}
