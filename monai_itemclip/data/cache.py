"""Preprocessed studies on disk, in 8 bits. Any number of workers and runs can share one folder."""

import functools
import hashlib
import json
import math
import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from isal.isal_zlib import crc32
from monai.data import MetaTensor

from .. import readers
from ..files import PathLike, replacing
from ..records import SeriesSource
from ..registry import describe
from .loader import StudyLoader

# Raise this when a reader or a transform comes to give other values for the same file and settings.
VERSION = 3
_META = ("name", "kind", "scan", "plane", "size")

Make = Callable[[], list[MetaTensor]]


def default_cache_dir(dataset_dir: PathLike, output_dir: PathLike) -> str:
    """The data set's own cache if it has one, which `monai-itemclip check` makes, and else one for this output."""
    own = Path(str(dataset_dir)) / "cache"
    return str(own if writable_folder(own) else Path(str(output_dir)) / "cache")


def writable_folder(path: PathLike) -> bool:
    """A folder without write permission bits is meant to be left alone, even by root."""
    return os.path.isdir(path) and bool(os.stat(path).st_mode & 0o222) and os.access(path, os.W_OK)


class StudyCache:
    """An entry is named for the settings and the paths, and is made again when its files change or it is damaged.

    It holds a line of JSON, the voxels, and a checksum of both.
    """

    def __init__(self, loader: StudyLoader, folder: PathLike) -> None:
        self.loader = loader
        self.folder = Path(str(folder)) / _digest([VERSION, describe(loader.preprocessing)])

    def read(self, sources: Sequence[SeriesSource]) -> list[MetaTensor]:
        return self.reader(sources)(lambda: self.loader.read(sources))

    def reader(self, sources: Sequence[SeriesSource]) -> Callable[[Make], list[MetaTensor]]:
        """Notes the state of the files now. The result gives their entry, and calls its argument if there is none."""
        name = _digest(repr(tuple(sources)))
        # Taken before reading, so that a file that changes meanwhile is noticed next time.
        stamp = _digest([_stamp(file) for source in sources for file in readers.source_files(source)])
        return functools.partial(self._entry, self.folder / name[:2] / name, stamp)

    def _entry(self, entry: Path, stamp: str, make: Make) -> list[MetaTensor]:
        study = _load(entry, stamp) if entry.exists() else None
        if study is None:
            study = make()
            try:
                _store(entry, stamp, study)
            except OSError as error:  # the study itself is fine
                cause = f"cannot write to the cache in {self.folder} ({error.strerror})"
                warnings.warn(f"{cause}, so studies are read afresh each time; set another cache_dir", stacklevel=2)
        return study


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]


def _stamp(file: str) -> tuple[object, ...]:
    status = os.stat(file)
    # The change time also catches a replacement that kept the size and the modification time.
    return os.fspath(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _store(entry: Path, stamp: str, study: Sequence[MetaTensor]) -> None:
    if any(series.dtype != torch.uint8 for series in study):
        raise ValueError("the cache holds 8-bit series; end preprocessing with Quantized")
    described = [
        (list(series.shape), series.affine.tolist(), {key: series.meta[key] for key in _META if key in series.meta})
        for series in study
    ]
    parts = [json.dumps([stamp, described]).encode() + b"\n", *(s.as_tensor().numpy().tobytes() for s in study)]
    checksum = 0
    with replacing(entry, "wb", durable=False) as file:
        for part in parts:
            file.write(part)
            checksum = crc32(part, checksum)
        file.write(checksum.to_bytes(4, "little"))


def _load(entry: Path, stamp: str) -> list[MetaTensor] | None:
    content = bytearray(entry.read_bytes())
    if len(content) <= 4 or crc32(memoryview(content)[:-4]).to_bytes(4, "little") != content[-4:]:
        warnings.warn(f"cache entry {entry} is damaged and will be made again", stacklevel=2)
        return None
    start = content.index(b"\n") + 1
    stored, described = json.loads(content[:start])
    if stored != stamp:
        return None
    voxels = torch.frombuffer(content, dtype=torch.uint8)[start:-4].split([math.prod(row[0]) for row in described])
    return [
        MetaTensor(image.view(shape), meta={**meta, "affine": torch.tensor(affine, dtype=torch.float64)})
        for image, (shape, affine, meta) in zip(voxels, described, strict=True)
    ]
