"""A small Ultrasound-CLIP, and studies with attributes."""

import dataclasses

import numpy as np

from monai_itemclip.networks import GraphTextEncoder, ItemCLIP
from monai_itemclip.reports import read_taxonomy

from . import tiny

TEXTS = ["Oval hypoechoic nodule", "Anechoic cyst in the liver.", "Irregular mass with shadowing.", "Skin thickening."]


def network(attention=True, graph=True, **settings):
    built = tiny.network(**settings)
    text = GraphTextEncoder(built.text, read_taxonomy().types, width=8, heads=2) if graph else built.text
    return ItemCLIP(built.vision, text, built.attention if attention else None)


def random_batch(studies):
    """Every other study has attributes of its own, and the rest are left to the tagger."""
    random, batch = np.random.default_rng(0), tiny.random_batch(studies)
    changed = []
    for index, study in enumerate(batch.studies):
        findings = tuple(random.choice(TEXTS, random.integers(1, 4), replace=False).tolist())
        attributes = {"diagnosis": ["Mass"], "organ": ["spleen", "breast"][: 1 + index % 3]} if index % 2 else {}
        record = dataclasses.replace(study.record, findings=findings, attributes=attributes)
        changed.append(dataclasses.replace(study, record=record))
    return dataclasses.replace(batch, studies=tuple(changed))
