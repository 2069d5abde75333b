"""Studies by index, and the order in which training meets them. Every draw follows from the seed and the step."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from monai.transforms import Compose, Randomizable
from torch.utils.data import DataLoader, Dataset, Sampler

from ..files import PathLike
from ..records import Record
from ..structures import StudyBatch
from .cache import StudyCache
from .loader import StudyLoader


def derived_seed(*keys: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(keys).encode(), digest_size=7).digest())


class StudyDataset(Dataset):
    """Gives each study as a batch of one. An index is a number, or (number, seed, step) from a `StepSampler`.

    A study that cannot be read gives an empty batch with the reason in `unreadable`.
    """

    def __init__(
        self,
        records: Sequence[Record],
        loader: StudyLoader,
        cache_dir: PathLike | None = None,
        augmentation: Compose | Sequence[Callable] = (),
    ) -> None:
        self.records, self.loader = records, loader
        self.cache = None if cache_dir is None else StudyCache(loader, cache_dir)
        self.augmentation = augmentation.transforms if isinstance(augmentation, Compose) else augmentation
        self._random = np.random.RandomState()

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: int | tuple[int, int, int]) -> StudyBatch:
        if isinstance(index, tuple):
            record = self.records[index[0]]
            seed = derived_seed(*index[1:], record.study)
        else:
            record, seed = self.records[index], None
        try:
            study = (self.cache or self.loader).read(record.series)
        except (ValueError, OSError) as error:
            return StudyBatch.failed(record, str(error))
        if self.augmentation:
            self._random.seed(None if seed is None else divmod(seed, 2**32))
            data = {"image": study, "findings": list(record.findings)}
            for transform in self.augmentation:
                if isinstance(transform, Randomizable):
                    transform.set_random_state(state=self._random)
                data = transform(data)
            study, record = data["image"], dataclasses.replace(record, findings=tuple(data["findings"]))
        return self.loader.pack(study, record, seed)


class StepSampler(Sampler):
    """The batches of a whole run, from step `start` on: one stream, so that workers read ahead across epochs.

    Every batch is full, since the loss depends on its size. The studies that an epoch leaves over differ each time.
    """

    def __init__(self, studies: int, batch_size: int, epochs: int, seed: int = 0) -> None:
        if batch_size < 2 or studies < 2 or epochs < 1:
            raise ValueError(
                "training contrasts studies, so it needs at least 2 of them, a batch_size of at least 2 and an epoch; "
                f"found {studies} studies, a batch_size of {batch_size} and {epochs} epochs"
            )
        self.studies, self.batch_size, self.seed = studies, min(batch_size, studies), seed
        self.epoch_length = studies // self.batch_size
        self.steps = epochs * self.epoch_length
        self.start = 0

    def __len__(self) -> int:
        return self.steps - self.start

    def __iter__(self) -> Iterator[list[tuple[int, int, int]]]:
        for step in range(self.start, self.steps):
            epoch, place = divmod(step, self.epoch_length)
            if place == 0 or step == self.start:
                order = np.random.default_rng([self.seed, epoch]).permutation(self.studies)
            chosen = order[place * self.batch_size : (place + 1) * self.batch_size]
            yield [(index, self.seed, step) for index in chosen.tolist()]


def study_batches(
    dataset: StudyDataset, sampler: StepSampler | None = None, batch_size: int = 1, workers: int = 0
) -> DataLoader:
    """A loader of packed batches: in the sampler's order, or else in the data set's, `batch_size` at a time."""
    return DataLoader(
        dataset,
        batch_size=1 if sampler else batch_size,
        batch_sampler=sampler,
        num_workers=workers,
        collate_fn=StudyBatch.join,
        pin_memory=torch.cuda.is_available(),
        generator=torch.Generator(),  # or starting the loader would draw from the global stream
    )
