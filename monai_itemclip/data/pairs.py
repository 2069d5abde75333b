"""Draws the pairs of a training step, apart from all arithmetic."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from monai.engines import PrepareBatch

from ..records import Record
from ..structures import Pairs, StudyBatch
from .dataset import derived_seed


class PairSampler(PrepareBatch):
    """Each study meets its own findings and one finding of each other study. Two normal studies never meet.

    It is a MONAI `prepare_batch`: it gives the batch on the device with its pairs, and no separate target.

    Args:
        max_findings: K. A study with more gives a random K each step.
        keep_probability: the chance that a head of a pair sees a token.
        key_fraction: the share of a study's tokens that are key tokens; None skips that pass.
        skip_shared: leave out a negative whose text the study has itself. The published rule keeps it.
        normal_text: what a normal study with no findings trains on.
    """

    def __init__(
        self,
        max_findings: int = 7,
        keep_probability: float = 0.9,
        key_fraction: float | None = 0.05,
        skip_shared: bool = False,
        normal_text: str = "Study is unremarkable.",
    ) -> None:
        if max_findings < 1 or not 0 < keep_probability <= 1 or not (key_fraction is None or 0 < key_fraction <= 1):
            raise ValueError(
                "expected max_findings of 1 or more, and keep_probability and key_fraction above 0 and up to 1; "
                f"found {max_findings}, {keep_probability} and {key_fraction}"
            )
        self.max_findings, self.keep_probability, self.key_fraction = max_findings, keep_probability, key_fraction
        self.skip_shared, self.normal_text = skip_shared, normal_text

    def __call__(
        self, batchdata: Any, device: torch.device | str | None = None, non_blocking: bool = False, **kwargs: Any
    ) -> tuple[StudyBatch, None]:
        for record, reason in batchdata.unreadable:
            raise ValueError(f"{record.where}: {reason}")
        seeds = [int(torch.randint(2**56, ())) if study.seed is None else study.seed for study in batchdata.studies]
        pairs = self.draw(batchdata.records, seeds)
        return dataclasses.replace(batchdata, pairs=pairs).to(device, non_blocking), None

    def draw(self, records: Sequence[Record], seeds: Sequence[int]) -> Pairs:
        randoms = [np.random.default_rng(derived_seed(seed, "pairs")) for seed in seeds]
        numbers: dict[str, int] = {}
        own = [
            np.array([numbers.setdefault(text, len(numbers)) for text in self._chosen(record, random)])
            for record, random in zip(records, randoms, strict=True)
        ]
        counts = np.array([len(texts) for texts in own])
        finding_text, finding_study = np.concatenate(own), np.repeat(np.arange(len(own)), counts)
        starts, normal = counts.cumsum() - counts, np.array([record.normal for record in records])

        rows, negatives = [], []
        for study, (record, random) in enumerate(zip(records, randoms, strict=True)):
            meets = (finding_study != study) & ~(normal[study] & normal[finding_study])
            if self.skip_shared:
                shared = [*own[study], *(numbers[text] for text in record.findings if text in numbers)]
                meets &= ~np.isin(finding_text, shared)
            drawn = starts + random.integers(counts)
            rows.append(finding_text[drawn[meets[drawn]]])
            negatives.append(np.bincount(finding_text[meets], minlength=len(numbers)))

        lengths = tuple(len(mine) + len(others) for mine, others in zip(own, rows, strict=True))
        text, sign = np.zeros((2, len(own), max(lengths)), np.int64)
        for study, (mine, others) in enumerate(zip(own, rows, strict=True)):
            text[study, : lengths[study]] = np.concatenate([mine, others])
            sign[study, : lengths[study]] = [1] * len(mine) + [-1] * len(others)
        return Pairs(
            texts=tuple(numbers),
            text=torch.from_numpy(text),
            sign=torch.from_numpy(sign),
            counts=lengths,
            negatives=torch.from_numpy(np.stack(negatives)),
            batch_size=len(records),
            max_findings=self.max_findings,
            keep_probability=self.keep_probability,
            key_fraction=self.key_fraction,
            seeds=tuple(derived_seed(seed, "masks") for seed in seeds),
        )

    def _chosen(self, record: Record, random: np.random.Generator) -> list[str]:
        if not record.findings and not record.normal:
            raise ValueError(f"{record.where} has no findings and is not marked normal, so it cannot be trained on")
        findings = list(dict.fromkeys(record.findings)) or [self.normal_text]
        return [findings[index] for index in sorted(random.permutation(len(findings))[: self.max_findings])]
