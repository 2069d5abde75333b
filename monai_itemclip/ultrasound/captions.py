"""A study's one caption and its attributes: what Ultrasound-CLIP's terms train on."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..data.manifest import refuse
from ..data.pairs import PairSampler
from ..data.texts import joined
from ..records import Record
from ..structures import Pairs
from .tagger import Tagger
from .taxonomy import Taxonomy


class Caption(str):
    """A study's whole text, which carries the study's (attribute type, label) pairs to the text tower."""

    labels: tuple[tuple[str, str], ...]

    def __new__(cls, text: str, labels: Sequence[tuple[str, str]] = ()) -> Self:
        caption = super().__new__(cls, text)
        caption.labels = tuple(labels)
        return caption


def with_captions(records: Sequence[Record]) -> list[Record]:
    """`records` with their findings joined into one, for retrieval of whole captions."""
    return [dataclasses.replace(r, findings=(joined(r.findings),)) if r.findings else r for r in records]


def with_attributes(records: Sequence[Record], taxonomy: Taxonomy) -> list[Record]:
    """`records` with their attributes in the taxonomy's spelling. One error lists all the unknown labels."""
    resolved, problems = [], []
    for record in records:
        try:
            resolved.append(dataclasses.replace(record, attributes=taxonomy.resolve(record.attributes)))
        except ValueError as error:
            problems.append(f"{record.where}: {error}")
    refuse(problems)
    return resolved


def soft_target(labels: Tensor, similarity: Tensor, kinds: Tensor) -> Tensor:
    """How alike each two cases are: the mean over the types of H S H', with 1 on the diagonal.

    Args:
        labels: (cases, labels), true where a case has the label.
        similarity: (labels, labels), with each type's matrix as a block on the diagonal.
        kinds: (labels,) each label's type, from 0.
    """
    membership = F.one_hot(kinds).to(similarity)
    hot = labels.to(similarity)
    spread = hot / (hot @ membership).clamp(min=1)[:, kinds]
    return (spread @ similarity @ spread.T / membership.shape[1]).fill_diagonal_(1)


class CaptionSampler(PairSampler):
    """Adds each study's caption, which is all its findings in a row, and the batch's soft target.

    A study's attributes are the manifest's or, if it has none there, those that the tagger finds in its caption.

    Args:
        taxonomy: None gives captions alone, as CLIP needs.
        findings: whether the loss also needs each finding by itself.
        captions: false leaves a plain `PairSampler`.
        settings: `PairSampler`'s.
    """

    def __init__(
        self, taxonomy: Taxonomy | None = None, findings: bool = True, captions: bool = True, **settings: Any
    ) -> None:
        super().__init__(**settings)
        self.taxonomy, self.findings, self.captions = taxonomy, findings, captions
        if taxonomy is not None:
            self.tagger, self.similarity = Tagger(taxonomy), torch.from_numpy(taxonomy.similarity)
            self.kinds = torch.tensor([list(taxonomy.types).index(kind) for kind, _ in taxonomy.labels])

    def draw(self, records: Sequence[Record], seeds: Sequence[int], rows: Sequence[int] | None = None) -> Pairs:
        pairs = super().draw(records, seeds, rows)
        if not self.captions:
            return pairs
        if not self.findings:  # so that the text tower encodes none
            none = pairs.text[:, :0]
            pairs = dataclasses.replace(
                pairs, texts=(), text=none, sign=none, negatives=none, origin=None, counts=(0,) * len(pairs.counts)
            )
        texts = [joined(record.findings or [self.normal_text]) for record in records]
        labels = [
            self.taxonomy.numbered(record.attributes or self.tagger(text)) if self.taxonomy else ()
            for record, text in zip(records, texts, strict=True)
        ]
        names = self.taxonomy.labels if self.taxonomy else ()
        numbers: dict[tuple[str, tuple[int, ...]], int] = {}
        captions = [numbers.setdefault(key, len(numbers)) for key in zip(texts, labels, strict=True)]
        own = torch.tensor(range(len(records)) if rows is None else rows, dtype=torch.int64)
        return dataclasses.replace(
            pairs,
            texts=(*pairs.texts, *(Caption(text, [names[n] for n in own]) for text, own in numbers)),
            negatives=F.pad(pairs.negatives, (0, len(numbers))),
            captions=len(pairs.texts) + torch.tensor(captions),
            places=own,
            target=self.target(labels)[own] if self.taxonomy else None,
        )

    def target(self, labels: Sequence[Sequence[int]]) -> Tensor:
        """The soft target of cases with these numbers of labels."""
        hot = np.zeros((len(labels), len(self.kinds)), bool)
        for row, numbers in zip(hot, labels, strict=True):
            row[list(numbers)] = True
        return soft_target(torch.from_numpy(hot), self.similarity, self.kinds)
