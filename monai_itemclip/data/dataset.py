"""Studies by index. Every random change follows from the seed, the step and the study."""

import dataclasses
import pickle
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from isal.isal_zlib import crc32
from monai.data import MetaTensor
from monai.transforms import Compose, Randomizable
from torch.utils.data import Dataset

from ..files import PathLike
from ..records import Record
from ..structures import StudyBatch, derived_seed
from ..transforms.stock import for_studies
from .cache import StudyCache
from .loader import StudyLoader


class _PackedRecords(Sequence[Record]):
    """Records in one buffer. As objects, their reference counts would make each worker copy them page by page."""

    def __init__(self, records: Sequence[Record]) -> None:
        rows = [pickle.dumps(record) for record in records]
        self.buffer, self.ends = b"".join(rows), np.cumsum([0, *map(len, rows)])

    def __len__(self) -> int:
        return len(self.ends) - 1

    def __getitem__(self, index: Any) -> Any:
        index = range(len(self))[index]
        if isinstance(index, range):
            return [self[number] for number in index]
        return pickle.loads(self.buffer[self.ends[index] : self.ends[index + 1]])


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
        self.records, self.loader = _PackedRecords(records), loader
        self.cache = None if cache_dir is None else StudyCache(loader, cache_dir)
        self.augmentation = for_studies(augmentation, augmenting=True)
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
            return StudyBatch.empty((record, str(error)))
        checksums = tuple(map(_checksum, study))
        if self.augmentation:
            self._random.seed(None if seed is None else divmod(seed, 2**32))
            data = {"image": study, "findings": list(record.findings)}
            for transform in self.augmentation:
                if isinstance(transform, Randomizable):
                    transform.set_random_state(state=self._random)
                data = transform(data)
            study, record = data["image"], dataclasses.replace(record, findings=tuple(data["findings"]))
        batch = self.loader.pack(study, record, seed)
        return dataclasses.replace(batch, studies=(dataclasses.replace(batch.studies[0], checksums=checksums),))


def _checksum(series: MetaTensor) -> int:
    """63 bits, at a tenth of a cryptographic hash's cost."""
    voxels = series.as_tensor().numpy().ravel()
    half = len(voxels) // 2
    return crc32(voxels[:half]) << 31 ^ crc32(voxels[half:])
