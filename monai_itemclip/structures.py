"""The typed things that flow from the loader through the network to the loss."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from .records import Record

Shape = tuple[int, ...]


def derived_seed(*keys: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(keys).encode(), digest_size=7).digest())


@dataclass(frozen=True)
class SeriesLayout:
    """One series as the network sees it, and the way back to the scan."""

    name: str
    slabs: tuple[int, ...]  # the number of patches at each depth that has any
    scan: int = 0  # which of the scans read it came from; CT windows and cine frames share one
    affine: np.ndarray | None = None  # (depth, row, column) -> RAS mm, or -> a picture's (row, column, frame)
    picture: tuple[int, ...] | None = None  # the rows and columns of the picture that it came from, if it did

    @property
    def length(self) -> int:
        return sum(self.slabs)


@dataclass(frozen=True)
class StudyLayout:
    series: tuple[SeriesLayout, ...]
    record: Record | None = None  # its findings follow any augmentation
    seed: int | None = None  # keys this step's random draws for the study, so that they ignore its batch
    checksums: tuple[int, ...] = ()  # of its series before augmentation, by which a model knows what it has learnt

    @property
    def length(self) -> int:
        return sum(series.length for series in self.series)

    def step_seed(self) -> int:
        """Its seed or, where the sampler gave none, one from torch's generator."""
        return int(torch.randint(2**56, ())) if self.seed is None else self.seed


@dataclass(frozen=True)
class Pairs:
    """The random draws of a training step: which texts each study meets, and how.

    Each row is a study, so a slice of the rows serves a micro-batch.
    """

    texts: tuple[str, ...]  # distinct, over the whole batch
    text: Tensor  # (studies, pairs) indices into `texts`; a study's own findings come first
    sign: Tensor  # (studies, pairs): +1 own, -1 another study's, 0 past the end of the row
    counts: tuple[int, ...]  # the length of each row
    negatives: Tensor  # (studies, texts): how many findings of other studies have that text
    batch_size: int  # B, of the whole batch
    max_findings: int  # K
    # Which tokens a pair attends to:
    keep_probability: float = 1.0
    key_fraction: float | None = None  # None skips the key tokens
    seeds: tuple[int, ...] = ()  # of each study's random masks
    masks: tuple[Tensor, ...] = ()  # given instead of drawn: (heads, pairs, tokens), true where hidden
    # The way back to the reports:
    findings: tuple[tuple[str, int], ...] = ()  # the whole batch's, in order: (study, place in its report)
    origin: Tensor | None = None  # (studies, pairs): the finding that each pair's text comes from
    # From the Confidence handler:
    trust: Tensor | None = None  # (studies, pairs): each one's weight
    report_trust: Tensor | None = None  # (studies,): that the report is this scan's
    mixture: Tensor | None = None  # (studies, 2): logs of a statement's chance to be true, and of a false one's odds
    caption_trust: Tensor | None = None  # (B,): the mean over the findings of each study of the whole batch
    # From a CaptionSampler:
    captions: Tensor | None = None  # (B,) the caption of each study of the whole batch, as an index into `texts`
    places: Tensor | None = None  # (studies,) where each study stands in the whole batch
    target: Tensor | None = None  # (studies, B): how alike its attributes and each study's are

    def hidden(self, study: int, heads: int, tokens: int) -> Tensor | None:
        """Which tokens each head of each of the study's pairs may not see."""
        if self.masks:
            return self.masks[study]
        if self.keep_probability == 1:
            return None
        shape, device = (heads, self.counts[study], tokens), self.text.device
        count = heads * self.counts[study] * tokens
        # One 64-bit draw decides four entries.
        bits = torch.empty(-(-count // 4), dtype=torch.int64, device=device)
        bits.random_(-(2**63), None, generator=torch.Generator(device).manual_seed(self.seeds[study]))
        return bits.view(torch.int16)[:count].view(shape) >= int(self.keep_probability * 2**16) - 2**15

    def __getitem__(self, rows: slice) -> Self:
        fields = ("text", "sign", "counts", "negatives", "seeds", "masks", "origin", "places", "target")
        given = self._given((*fields, "trust", "report_trust", "mixture"))
        return replace(self, **{name: values[rows] for name, values in given})

    def to(self, device: torch.device | str | None, non_blocking: bool = False) -> Self:
        tensors = self._given([name for name, values in vars(self).items() if isinstance(values, Tensor)])
        return replace(self, **{name: values.to(device, non_blocking=non_blocking) for name, values in tensors})

    def _given(self, fields: Sequence[str]) -> Iterator[tuple[str, Any]]:
        return ((name, values) for name in fields if (values := getattr(self, name)) is not None)


@dataclass(frozen=True)
class StudyBatch:
    """Studies as one flat run of real patches, in study, series, depth, row, column order."""

    patches: Tensor  # (patches, channels, depth, rows, columns), 8-bit
    cells: Tensor  # (patches,) each one's flat index in `grid`
    grid: Shape
    studies: tuple[StudyLayout, ...]
    pairs: Pairs | None = None
    unreadable: tuple[tuple[Record, str], ...] = ()  # the studies that are missing from the batch, and why

    def __post_init__(self) -> None:
        if not len(self.patches) == len(self.cells) == sum(self.lengths):
            raise ValueError(
                f"expected a patch and a cell for each of the {sum(self.lengths)} places in the layout, "
                f"found {len(self.patches)} patches and {len(self.cells)} cells"
            )

    @classmethod
    def join(cls, batches: Sequence[StudyBatch]) -> StudyBatch:
        """Several batches as one: the `collate_fn` of a data loader."""
        unreadable = tuple(failure for batch in batches for failure in batch.unreadable)
        if not (batches := [batch for batch in batches if len(batch)]):
            return cls.empty(*unreadable)
        if len(grids := {batch.grid for batch in batches}) != 1:
            raise ValueError(f"expected one patch grid in a batch, found {sorted(grids)}; use one preprocessing")
        return cls(
            torch.cat([batch.patches for batch in batches]),
            torch.cat([batch.cells for batch in batches]),
            batches[0].grid,
            tuple(study for batch in batches for study in batch.studies),
            unreadable=unreadable,
        )

    @classmethod
    def empty(cls, *unreadable: tuple[Record, str]) -> StudyBatch:
        """No studies. A reason travels as data, so that an engine can finish the other studies."""
        nothing = torch.empty(0, dtype=torch.int64)
        return cls(nothing, nothing, (), (), unreadable=unreadable)

    @property
    def lengths(self) -> list[int]:
        return [study.length for study in self.studies]

    @property
    def series(self) -> list[SeriesLayout]:
        return [series for study in self.studies for series in study.series]

    @property
    def records(self) -> list[Record]:
        records = [study.record for study in self.studies if study.record is not None]
        if len(records) != len(self.studies):
            raise ValueError("this batch has studies without a manifest record; load them through a StudyDataset")
        return records

    def __len__(self) -> int:
        return len(self.studies)

    def __getitem__(self, rows: slice) -> StudyBatch:
        start = sum(self.lengths[: rows.start or 0])
        run = slice(start, start + sum(self.lengths[rows]))
        pairs = None if self.pairs is None else self.pairs[rows]
        return StudyBatch(self.patches[run], self.cells[run], self.grid, self.studies[rows], pairs)

    def split(self, token_budget: int) -> Iterator[StudyBatch]:
        """Runs of whole studies with at most `token_budget` patches; a larger study goes alone."""
        start = tokens = 0
        for index, length in enumerate(self.lengths):
            if tokens and tokens + length > token_budget:
                yield self[start:index]
                start, tokens = index, 0
            tokens += length
        yield self[start:]

    def to(self, device: torch.device | str | None, non_blocking: bool = False) -> Self:
        return replace(
            self,
            patches=self.patches.to(device, non_blocking=non_blocking),
            cells=self.cells.to(device, non_blocking=non_blocking),
            pairs=None if self.pairs is None else self.pairs.to(device, non_blocking),
        )

    def pin_memory(self) -> Self:
        return replace(self, patches=self.patches.pin_memory(), cells=self.cells.pin_memory())


@dataclass(frozen=True)
class Embeddings:
    """What a vision tower gives: a vector for each study and one for each patch of the batch."""

    studies: Tensor  # (studies, embedding)
    tokens: Tensor  # (patches, embedding)
    lengths: Sequence[int]


@dataclass(frozen=True)
class PairScores:
    """The cosines that the losses need. The later ones are None where the network does not compute them."""

    pairs: Pairs
    scale: Tensor
    bias: Tensor
    overall: Tensor  # (studies, texts): the study's vector against each text
    local: Tensor | None = None  # (studies, pairs): TCSim under the random mask
    key: Tensor | None = None  # (studies, pairs): TCSim over the key tokens
    within: Tensor | None = None  # (studies, K, K): what own finding j attended to, against own finding k
    whole: Tensor | None = None  # (B, texts): `overall` for the whole batch, without gradient
    log_confidence: Tensor | None = None  # (B,) from an estimator, with gradient at this part's studies

    def logits(self, cosines: Tensor) -> Tensor:
        """The log odds that each pair matches."""
        return self.scale * cosines + self.bias
