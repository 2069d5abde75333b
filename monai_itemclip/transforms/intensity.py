"""Bring each series' values onto 0 to 1, and then into 8 bits.

A series that the ItemizedCLIP authors' scripts have already clipped or windowed is not scaled a second time.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from torch import Tensor

from ..readers.files import list_files
from ..readers.names import series_name
from ..readers.series import Unusable
from ..readers.tensors import PREPARED
from .study import SeriesTransform, like, require


def _scaled(image: Tensor, low: float, high: float) -> Tensor:
    # Through numpy, whose large arrays get huge pages: first touching the memory is most of the cost.
    return torch.from_numpy(np.subtract(image.numpy(), low, dtype=np.float32)).div_(high - low).clamp_(0, 1)


class ScalePercentilesd(SeriesTransform):
    """Clip each series to its own percentiles."""

    def __init__(self, keys: KeysCollection, lower: float = 0.5, upper: float = 99.5) -> None:
        super().__init__(keys)
        self.lower, self.upper = lower, upper

    def each(self, series: MetaTensor) -> Iterator[MetaTensor]:
        image = series.as_tensor()
        if series.meta["modality"] == PREPARED:
            yield like(series, _scaled(image, 0, 255))
            return
        low, high = np.percentile(image.numpy().ravel("K"), [self.lower, self.upper])
        if low == high:  # a sparse map, such as an angiogram
            low, high = image.min().item(), image.max().item()
        if low == high:
            raise Unusable(f"{series.meta['filename_or_obj']}: every voxel is {low}. Export it again.")
        yield like(series, _scaled(image, float(low), float(high)))


def _stored_window(path: str, name: str) -> tuple[str, str] | None:
    """For one of RSNA's and CQ500's tensors: its window, and its series' name, which is by default its folder's."""
    for file in map(Path, list_files(path)):
        if found := re.fullmatch(r"img_(brain|blood|bone)\.pt", file.name):
            unnamed = re.fullmatch(rf"(AX_)?{found[1]}(Window)?(_\d+)?", name, re.IGNORECASE)
            folder = Path(os.path.abspath(file)).parent.name
            return f"{found[1].title()}Window", series_name(folder) if unnamed else name
    return None


class Windowd(SeriesTransform):
    """Show each CT series through each of `windows`, {name: [low, high]} in Hounsfield units.

    `name` makes the new series' names, from {plane}, {window} and the old {name}. With `as_channels`, the
    windows are the channels of one series instead, which takes that many times fewer tokens.
    """

    def __init__(
        self,
        keys: KeysCollection,
        windows: Mapping[str, Sequence[float]],
        name: str = "{plane}_{window}",
        as_channels: bool = False,
    ) -> None:
        super().__init__(keys)
        if not windows or any(low >= high for low, high in windows.values()):
            raise ValueError(f"expected windows as {{name: [low, high]}} with low below high, found {windows}")
        self.windows, self.name, self.as_channels = windows, name, as_channels

    def each(self, series: MetaTensor) -> Iterator[MetaTensor]:
        if series.meta["modality"] == PREPARED:
            if self.as_channels:
                raise ValueError(
                    f"{series.meta['filename_or_obj']} holds one window only; train with channels set to 1"
                )
            named = _stored_window(series.meta["filename_or_obj"], series.meta["name"])
            name = self._named("AX", *named) if named else series.meta["name"]
            yield like(series, _scaled(series.as_tensor(), 0, 255), name=name)
            return
        images = {window: _scaled(series.as_tensor(), *ends) for window, ends in self.windows.items()}
        if self.as_channels:
            images = {"Windows": torch.cat(list(images.values()))}
        for window, image in images.items():
            yield like(series, image, name=self._named(series.meta.get("plane", "AX"), window, series.meta["name"]))

    def _named(self, plane: str, window: str, name: str) -> str:
        # Not str.format: the pattern may come from a model file, and format can walk attributes.
        return self.name.replace("{plane}", plane).replace("{window}", window).replace("{name}", name)


class CheckHounsfieldd(SeriesTransform):
    """Leave out a series that is not a whole head or chest CT in Hounsfield units, with air and soft tissue."""

    def __init__(self, keys: KeysCollection = "image") -> None:
        super().__init__(keys)

    def each(self, series: MetaTensor) -> Iterator[MetaTensor]:
        require(series, "volume")
        path, modality = series.meta["filename_or_obj"], series.meta["modality"]
        if modality == PREPARED:
            yield series
            return
        if modality not in ("", "CT"):
            raise Unusable(f"{path}: expected CT, found {modality}. Use the bundle or model for that modality.")
        values = series.as_tensor().numpy()[0][tuple(slice(None, None, max(1, n // 48)) for n in series.shape[1:])]

        def share(low: float, high: float) -> float:
            return float(np.mean((values >= low) & (values <= high)))

        # Padding outside the scanner's circle is one value; air that was rescaled twice is noisy.
        below = np.unique(values[values < -1400], return_counts=True)[1]
        cause = None
        if share(-1100, -600) < 0.002:
            cause = "has no air near -1000, as if it were zoomed in, or its rescale were never applied"
        if share(-200, 200) < 0.002 or np.sort(below)[:-2].sum() > 0.1 * values.size:
            cause = "has no soft tissue near 0, or has air far below -1000, as if it were rescaled twice"
        if cause:
            raise Unusable(
                f"{path}: expected Hounsfield units, but the scan ({values.min():g} to {values.max():g}) {cause}. "
                "Give the whole field of view, rescaled once and neither windowed nor normalised."
            )
        yield series


class Quantized(SeriesTransform):
    """0 to 1 as 8 bits: the form that is cached, augmented and sent to the device."""

    def __init__(self, keys: KeysCollection = "image") -> None:
        super().__init__(keys)

    def each(self, series: MetaTensor) -> Iterator[MetaTensor]:
        image = series.as_tensor()
        low, high = image.aminmax()
        if not -1e-3 <= low <= high <= 1 + 1e-3:
            raise ValueError(
                f"{series.meta['filename_or_obj']}: expected values from 0 to 1, found {low:g} to {high:g}. "
                "Put Windowd or ScalePercentilesd before Quantized."
            )
        out = torch.empty(image.shape, dtype=torch.uint8)
        for part, values in zip(out.split(4, 1), image.split(4, 1), strict=True):  # within the processor's cache
            part.copy_(values.mul(255).round_())
        yield like(series, out, quantized=True)
