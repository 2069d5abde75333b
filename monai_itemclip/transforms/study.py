"""A study in a MONAI dictionary: loading it, and the base of the transforms that go series by series."""

import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import MapTransform, RandomizableTransform
from monai.utils import ensure_tuple
from torch import Tensor

from .. import readers
from ..readers.series import Unusable, remaining
from ..records import SeriesSource
from ..registry import Stored

Data = dict[Hashable, Any]


def like(series: MetaTensor, image: Tensor, affine: np.ndarray | None = None, **meta: Any) -> MetaTensor:
    """A new image for a series, which keeps what is known of it."""
    meta = {**series.meta, **meta}
    if affine is not None:
        meta["affine"] = torch.from_numpy(affine)
    return MetaTensor(image, meta=meta)


def require(series: MetaTensor, kind: str) -> None:
    if series.meta["kind"] != kind:
        raise Unusable(
            f"{series.meta['filename_or_obj']}: expected a {kind}, found a {series.meta['kind']}. "
            "Use the bundle or model that was made for this kind of scan."
        )


def series_sources(scan: Any) -> list[SeriesSource]:
    """A path, or a list of paths or sources, as sources."""
    items = [scan] if isinstance(scan, str | os.PathLike | SeriesSource) else list(scan)
    if not items:
        raise ValueError("expected a scan's path or a list of paths, found an empty list")
    return [item if isinstance(item, SeriesSource) else SeriesSource(os.fspath(item)) for item in items]


class LoadStudyd(Stored, MapTransform):
    """Read a path, or a list of paths, into a list of MetaTensors."""

    def __init__(self, keys: KeysCollection = "image") -> None:
        super().__init__(keys)

    def __call__(self, data: Mapping[Hashable, Any]) -> Data:
        out = dict(data)
        for key in self.key_iterator(out):
            out[key] = readers.read_series(*series_sources(out[key]))
            for index, series in enumerate(out[key]):
                series.meta["scan"] = index
        return out


class SeriesTransform(Stored, MapTransform):
    """Replaces each series of a study by what `each` makes of it. One that `each` finds `Unusable` is left out."""

    def each(self, series: MetaTensor) -> Iterable[MetaTensor]:
        raise NotImplementedError

    def __call__(self, data: Mapping[Hashable, Any]) -> Data:
        out = dict(data)
        for key in self.key_iterator(out):
            results, reasons = [], []
            for series in out[key]:
                try:
                    results += list(self.each(series))
                except Unusable as reason:
                    reasons.append(str(reason))
            out[key] = remaining(results, reasons)
        return out


class RandomMapTransform(RandomizableTransform, MapTransform):
    def __init__(self, keys: KeysCollection, prob: float = 1.0) -> None:
        MapTransform.__init__(self, keys)
        RandomizableTransform.__init__(self, prob)


class SelectSeriesd(Stored, MapTransform):
    """Keep the series whose name holds one of `words`, in any letter case."""

    def __init__(self, keys: KeysCollection, words: Sequence[str]) -> None:
        super().__init__(keys)
        self.words = [word.lower() for word in ensure_tuple(words)]

    def __call__(self, data: Mapping[Hashable, Any]) -> Data:
        out = dict(data)
        for key in self.key_iterator(out):
            study = out[key]
            out[key] = [series for series in study if any(word in series.meta["name"].lower() for word in self.words)]
            if not out[key]:
                raise ValueError(
                    f"{study[0].meta['filename_or_obj']}: expected a series with {' or '.join(self.words)} in its "
                    f"name, found {[series.meta['name'] for series in study]}. Add that series, or name it so."
                )
        return out


class StackSeriesd(MapTransform):
    """A preprocessed study as one float tensor on 0 to 1, its series as channels, for other MONAI networks."""

    def __call__(self, data: Mapping[Hashable, Any]) -> Data:
        out = dict(data)
        for key in self.key_iterator(out):
            out[key] = like(out[key][0], torch.cat([series.as_tensor() for series in out[key]]) / 255)
        return out
