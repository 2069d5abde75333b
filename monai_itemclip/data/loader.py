"""How a scan becomes patches. A model file carries its loader, so training and inference cannot differ."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import Compose
from torch import Tensor

from ..records import Record
from ..registry import Stored
from ..structures import SeriesLayout, StudyBatch, StudyLayout
from ..transforms.geometry import picture_size
from ..transforms.stock import for_studies
from .body import body_cells


class StudyLoader(Stored):
    """Reads and preprocesses a study, then cuts it into patches.

    Args:
        preprocessing: dictionary transforms that turn the paths under "image" into 8-bit series.
        patch: depth, rows and columns.
        air: a patch outside the body, with no voxel brighter than this on 0 to 1, is dropped. None keeps all.
    """

    def __init__(self, preprocessing: Compose | Sequence[Callable], patch: Sequence[int], air: float | None) -> None:
        self.preprocessing = for_studies(preprocessing, augmenting=False)
        self.patch, self.air = tuple(patch), air

    def settings(self) -> dict[str, Any]:
        return {**super().settings(), "preprocessing": self.preprocessing}

    def __call__(self, scan: Any) -> StudyBatch:
        return self.pack(self.read(scan))

    def read(self, scan: Any) -> list[MetaTensor]:
        return _applied(self.preprocessing, scan)

    def load(self, scan: Any) -> list[MetaTensor]:
        """The first step of `read`: the scans as they are in their files."""
        return _applied(self.preprocessing[:1], scan)

    def prepare(self, scans: list[MetaTensor]) -> list[MetaTensor]:
        """The rest of `read`."""
        return _applied(self.preprocessing[1:], scans)

    def pack(self, study: Sequence[MetaTensor], record: Record | None = None, seed: int | None = None) -> StudyBatch:
        cut = [self._cut(series) for series in study]
        if len(shapes := {tuple(series.shape) for series in study}) > 1:
            raise ValueError(f"expected the transforms to give series of one shape, found {sorted(shapes)}")
        grid = tuple(cut[0].shape[:3])
        scans = [series.meta.get("scan", index) for index, series in enumerate(study)]
        kept = self._kept(cut, scans)
        cells = [torch.from_numpy(np.flatnonzero(kept[scan])) for scan in scans]
        layouts = tuple(_layout(series, scan, kept[scan]) for series, scan in zip(study, scans, strict=True))
        patches = [blocks.flatten(0, 2).index_select(0, index) for blocks, index in zip(cut, cells, strict=True)]
        return StudyBatch(torch.cat(patches), torch.cat(cells), grid, (StudyLayout(layouts, record, seed),))

    def _cut(self, series: MetaTensor) -> Tensor:
        image = series.as_tensor()
        if image.dtype != torch.uint8 or any(n % p for n, p in zip(image.shape[1:], self.patch, strict=True)):
            raise ValueError(
                f"expected 8-bit series that divide into patches of {list(self.patch)}, found {image.dtype} of shape "
                f"{list(image.shape[1:])}. End preprocessing with Quantized, make image_shape a multiple of patch, "
                "and let no later transform change that shape."
            )
        for axis, size in enumerate(self.patch, 1):
            image = image.unfold(axis, size, size)
        return image.movedim(0, 3).contiguous()

    def _kept(self, cut: Sequence[Tensor], scans: Sequence[int]) -> dict[int, np.ndarray]:
        if self.air is None:
            return dict.fromkeys(scans, np.ones(cut[0].shape[:3], bool))
        # The windows of one CT share a body: fat is black in a brain window, but not in a bone window.
        brightest: dict[int, Any] = defaultdict(int)
        for blocks, scan in zip(cut, scans, strict=True):
            brightest[scan] = np.maximum(brightest[scan], blocks.flatten(3).numpy().max(3))
        return {scan: body_cells(values, 255 * self.air) for scan, values in brightest.items()}


def _layout(series: MetaTensor, scan: int, kept: np.ndarray) -> SeriesLayout:
    slabs = tuple(filter(None, kept.sum((1, 2)).tolist()))
    picture = picture_size(series) if series.meta.get("kind") == "picture" else None
    return SeriesLayout(series.meta["name"], slabs, scan, series.affine.numpy(), picture)


def _applied(transforms: Sequence[Callable], image: Any) -> list[MetaTensor]:
    data = {"image": image}
    try:
        for transform in transforms:  # Compose would bury the error under a RuntimeError
            data = transform(data)
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "can't allocate memory" not in str(error):  # as torch puts it
            raise
        first = image[0] if isinstance(image, list | tuple) else image
        path = first.meta["filename_or_obj"] if isinstance(first, MetaTensor) else getattr(first, "path", first)
        # As an OSError it is this study's failure, and a batch goes on.
        raise OSError(f"{path}: out of memory for this study. Use fewer workers, or shorten or crop it.") from error
    return data["image"]
