"""Draws the pairs of a training step, apart from all arithmetic."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from monai.engines import PrepareBatch

from ..distributed import gathered, rank
from ..records import NORMAL_TEXT, Record
from ..structures import Pairs, StudyBatch, derived_seed
from .texts import opposite_findings


class PairSampler(PrepareBatch):
    """Each study meets its own findings and one finding of each other study. Two normal studies never meet.

    It is a MONAI `prepare_batch`: it gives the batch on the device with its pairs, and no separate target.
    On several ranks, the negatives span them all.

    Args:
        max_findings: K. A study with more gives a random K each step.
        keep_probability: the chance that a head of a pair sees a token.
        key_fraction: the share of a study's tokens that are key tokens; None skips that pass.
        skip_shared: leave out a negative whose text the study has itself. The published rule keeps it.
        normal_text: what a normal study with no findings trains on.
        opposite_side: a study whose findings all lie on one side also meets them on the other side, as negatives.
    """

    def __init__(
        self,
        max_findings: int = 7,
        keep_probability: float = 0.9,
        key_fraction: float | None = 0.05,
        skip_shared: bool = False,
        normal_text: str = NORMAL_TEXT,
        opposite_side: bool = False,
    ) -> None:
        if max_findings < 1 or not 0 < keep_probability <= 1 or not (key_fraction is None or 0 < key_fraction <= 1):
            raise ValueError(
                "expected max_findings of 1 or more, and keep_probability and key_fraction above 0 and up to 1; "
                f"found {max_findings}, {keep_probability} and {key_fraction}"
            )
        self.max_findings, self.keep_probability, self.key_fraction = max_findings, keep_probability, key_fraction
        self.skip_shared, self.normal_text, self.opposite_side = skip_shared, normal_text, opposite_side

    def __call__(
        self, batchdata: Any, device: torch.device | str | None = None, non_blocking: bool = False, **kwargs: Any
    ) -> tuple[StudyBatch, None]:
        seeds = [study.step_seed() for study in batchdata.studies]
        own = [
            (seed, dataclasses.replace(record, series=(), labels={}, masks={}), rank(), place)
            for place, (seed, record) in enumerate(zip(seeds, batchdata.records, strict=True))
        ]
        # In the order of their seeds, so that the draws do not depend on how the batch is dealt to the ranks.
        studies = sorted(gathered(own), key=lambda study: study[0])
        rows = sorted((place, row) for row, (_, _, owner, place) in enumerate(studies) if owner == rank())
        pairs = self.draw([study[1] for study in studies], [study[0] for study in studies], [row for _, row in rows])
        return dataclasses.replace(batchdata, pairs=pairs).to(device, non_blocking), None

    def draw(self, records: Sequence[Record], seeds: Sequence[int], rows: Sequence[int] | None = None) -> Pairs:
        """The pairs of a whole batch's `records`, or of those at `rows` only."""
        rows = range(len(records)) if rows is None else rows
        randoms = [np.random.default_rng(derived_seed(seed, "pairs")) for seed in seeds]
        numbers: dict[str, int] = {}
        chosen = [self._chosen(record, random) for record, random in zip(records, randoms, strict=True)]
        own = [np.array([numbers.setdefault(text, len(numbers)) for _, text in findings]) for findings in chosen]
        counts = np.array([len(texts) for texts in own])
        finding_text, finding_study = np.concatenate(own), np.repeat(np.arange(len(own)), counts)
        starts, normal = counts.cumsum() - counts, np.array([record.normal for record in records])

        others = [opposite_findings(record.findings) if self.opposite_side else {} for record in records]
        opposites = [other.get(text) for other, findings in zip(others, chosen, strict=True) for _, text in findings]
        opposite_text = np.array([numbers.setdefault(text, len(numbers)) if text else -1 for text in opposites])

        text, origin, sign = np.zeros((3, len(rows), 2 * counts.max() + len(records)), np.int64)
        negatives = np.zeros((len(rows), len(numbers)), np.int64)
        for row, study in enumerate(rows):
            meets = (finding_study != study) & ~(normal[study] & normal[finding_study])
            if self.skip_shared:
                shared = [*own[study], *(numbers[text] for text in records[study].findings if text in numbers)]
                meets &= ~np.isin(finding_text, shared)
            drawn = starts + randoms[study].integers(counts)
            mine = starts[study] + np.arange(counts[study])
            met, sided = np.concatenate([mine, drawn[meets[drawn]]]), mine[opposite_text[mine] >= 0]
            text[row, : len(met) + len(sided)] = np.concatenate([finding_text[met], opposite_text[sided]])
            met = np.concatenate([met, sided])
            origin[row, : len(met)] = met
            sign[row, : len(met)] = np.where(np.arange(len(met)) < counts[study], 1, -1)
            negatives[row] = np.bincount(finding_text[meets], minlength=len(numbers))
        return Pairs(
            texts=tuple(numbers),
            text=torch.from_numpy(text),
            sign=torch.from_numpy(sign),
            counts=tuple(np.count_nonzero(sign, 1).tolist()),
            negatives=torch.from_numpy(negatives),
            batch_size=len(records),
            max_findings=self.max_findings,
            keep_probability=self.keep_probability,
            key_fraction=self.key_fraction,
            seeds=tuple(derived_seed(seeds[study], "masks") for study in rows),
            findings=tuple((r.study, place) for r, each in zip(records, chosen, strict=True) for place, _ in each),
            origin=torch.from_numpy(origin),
        )

    def _chosen(self, record: Record, random: np.random.Generator) -> list[tuple[int, str]]:
        """Distinct findings, each with its place in the report."""
        if not record.findings and not record.normal:
            raise ValueError(f"{record.where} has no findings and is not marked normal, so it cannot be trained on")
        texts = record.findings or (self.normal_text,)
        findings = [(texts.index(text), text) for text in dict.fromkeys(texts)]
        return [findings[index] for index in sorted(random.permutation(len(findings))[: self.max_findings])]
