"""The same values from the package."""

import torch
import torch.nn.functional as F
from monai.data import MetaTensor
from torch.nn.utils.rnn import pad_sequence

from monai_itemclip import losses
from monai_itemclip.networks import CrossAttention, ItemCLIP
from monai_itemclip.storage.authors import read_released
from monai_itemclip.structures import Embeddings, Pairs, StudyBatch
from monai_itemclip.ultrasound.captions import soft_target

from .inputs import gradients, leaves, voxels


def our_names(tensors):
    names = {"log_scale": tensors["log_scale"], "bias": tensors["bias"]}
    for kind in ("weight", "bias"):
        names[f"attention.out.{kind}"] = tensors[f"head.attn.out_proj.{kind}"]
        for part, values in zip(("query", "key", "value"), tensors[f"head.attn.in_proj_{kind}"].chunk(3), strict=True):
            names[f"attention.{part}.{kind}"] = values
            names[f"attention.{part}_norm.{kind}"] = tensors[f"head.ln_{part[0]}.{kind}"]
    return names


def given_pairs(tensors, settings):
    owner, normal = tensors["item_study"], tensors["study_is_normal"]
    meets = (owner != torch.arange(len(normal))[:, None]) & ~(normal[:, None] & normal[owner])
    texts, signs, masks = [], [], []
    for study in range(len(normal)):
        items, keep = (tensors[name][tensors["pair_study"] == study] for name in ("pair_item", "pair_keep"))
        order = torch.cat([(owner[items] == study).nonzero(), meets[study, items].nonzero()]).flatten()
        texts.append(items[order])
        signs.append(torch.where(owner[items[order]] == study, 1, -1))
        masks.append(~keep[order].bool().transpose(0, 1))
    return Pairs(
        texts=tuple(map(str, range(len(owner)))),
        text=pad_sequence(texts, batch_first=True),
        sign=pad_sequence(signs, batch_first=True),
        counts=tuple(map(len, texts)),
        negatives=meets.long(),
        batch_size=len(normal),
        max_findings=settings["max_items"],
        key_fraction=settings["key_token_fraction"],
        masks=tuple(masks),
    )


def itemized(given, settings):
    learnt = leaves(given, "tokens", "global", "items", "head.", "log_scale", "bias")
    studies, length, embedding = given["tokens"].shape
    network = ItemCLIP(torch.nn.Identity(), torch.nn.Identity(), CrossAttention(embedding, settings["heads"]))
    for name, values in our_names(learnt).items():  # in place of its parameters, so that the gradient reaches `learnt`
        owner, _, attribute = name.rpartition(".")
        delattr(network.get_submodule(owner), attribute)
        setattr(network.get_submodule(owner), attribute, values)
    embeddings = Embeddings(learnt["global"], learnt["tokens"].flatten(0, 1), [length] * studies)
    loss = losses.ItemizedLoss(*(settings[f"{name}_weight"] for name in ("worst_positive", "iis", "mps", "kta")))
    terms = loss.itemized(network.pair_scores(embeddings, learnt["items"], given_pairs(given, settings)))
    terms["total"] = terms.pop("loss")
    unmasked = network.attend(embeddings, learnt["items"])
    terms["tcsim"], terms["attention"] = map(torch.stack, zip(*unmasked, strict=True))
    return {f"expected.{name}": value for name, value in terms.items()} | gradients(terms["total"], learnt)


def captions(given):
    learnt = leaves(given, "images", "texts")
    labels, blocks = ([given[f"{name}.{kind}"] for kind in range(9)] for name in ("labels", "similarity"))
    kinds = torch.arange(9).repeat_interleave(torch.tensor([len(block) for block in blocks]))
    target = soft_target(torch.cat(labels, 1), torch.block_diag(*blocks), kinds)
    cosines = F.normalize(learnt["images"]) @ F.normalize(learnt["texts"]).T
    loss = losses.SemanticLoss()(cosines, target)
    values = {"expected.target": target, "expected.loss": loss} | gradients(loss, learnt)
    if "confidence" in given:
        values["expected.infonce"] = losses.ContrastiveLoss()(cosines / 0.07)
        values["expected.confidence_scaled"] = losses.ConfidenceScaledLoss()(cosines / 0.07, given["confidence"].log())
    return values


@torch.no_grad()
def towers(path, recipe, settings):
    network, loader = read_released(path, recipe, settings["vision_heads"], path.with_name("text_encoder"))
    names = ["other", *(settings["series_names"] or ["CT"])]
    other, *series = (
        MetaTensor(voxels(settings["shape"], number)[None], meta={"name": name})
        for number, name in enumerate(names, -1)
    )
    # Behind another study, so that the packing is part of what is checked.
    batch = StudyBatch.join([loader.pack([other]), loader.pack(series)])
    embeddings, items = network.vision(batch), network.text(settings["prompts"])
    _, (tcsim, attention) = network.attend(embeddings, items)
    tokens = embeddings.tokens[batch.lengths[0] :]
    return {"global": embeddings.studies[1], "tokens": tokens, "items": items, "tcsim": tcsim, "attention": attention}
