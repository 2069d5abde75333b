"""A trained vision tower as an ordinary module: one image tensor in, with no shape that depends on its values.

Where the packed network drops a patch, this hides it from attention. The results are the same.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from monai.data import MetaTensor
from torch import Tensor, nn

from ..data.loader import StudyLoader
from ..networks.adapter import BackboneAdapter, unpatched
from ..networks.vit import StudyEncoder
from ..structures import Shape
from ..transforms import Windowd


class ImageEncoder(nn.Module):
    """Takes (batch, channels, depth, rows, columns) on 0 to 1, as `StackSeriesd` gives it after the preprocessing.

    Args:
        vision, loader: a model's `network.vision` and `loader`. The weights are shared, not copied.
        scans: the name of each scan of a study, in the order of the channels. A CT's windows follow from the loader.
    """

    vision: Any
    grid: Shape
    patch_shape: Shape
    neighbours: Tensor

    def __init__(self, vision: nn.Module, loader: StudyLoader, scans: Sequence[str] = ("",)) -> None:
        super().__init__()
        if type(vision) not in (StudyEncoder, BackboneAdapter):
            raise ValueError(
                f"only a StudyEncoder or a BackboneAdapter can be exported, not a {type(vision).__name__}. "
                "Share its model.pt instead."
            )
        if isinstance(scans, str) or not scans:
            raise ValueError(f'expected a list of scans\' names, such as ["AX_T1", "AX_FLAIR"], found {scans!r}')
        self.vision = vision
        self.grid, self.patch_shape, self.air = self.vision.grid, self.vision.patch_shape, loader.air
        self.scans, self.series = list(scans), [name for scan in scans for name in _series_of(scan, loader)]
        sides = (count * size for count, size in zip(self.grid, self.patch_shape[1:], strict=True))
        self.input_shape = (len(self.series) * self.patch_shape[0], *sides)
        offsets = torch.cartesian_prod(*[torch.arange(-1, 2)] * 3).abs().sum(1)
        neighbours = (offsets <= 1).view(1, 1, 3, 3, 3).to(next(vision.parameters()))
        self.register_buffer("neighbours", neighbours, persistent=False)

    def forward(self, image: Tensor) -> Tensor:
        """Each study's vector: (batch, embedding)."""
        return self.encode(image)[0]

    def feature_map(self, image: Tensor) -> Tensor:
        """(batch, embedding, *grid): each patch's token, averaged over the series, and 0 where it is air."""
        _, tokens, kept = self.encode(image)
        return _mean(tokens, kept, 1).transpose(1, 2).unflatten(2, self.grid)

    def encode(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The studies' vectors, the tokens (batch, series, patches, embedding), and 1 for each that is kept, else 0."""
        if not torch.jit.is_tracing() and tuple(image.shape[1:]) != self.input_shape:
            raise ValueError(
                f"expected images of shape (batch, {', '.join(map(str, self.input_shape))}) with the series "
                f"{self.series} as channels, found {tuple(image.shape)}. Use its preprocessing, then StackSeriesd."
            )
        image = image.as_tensor() if isinstance(image, MetaTensor) else image
        split = [size for pair in zip(self.grid, self.patch_shape[1:], strict=True) for size in pair]
        blocks = (image * 255).round().reshape(-1, self.patch_shape[0], *split).permute(0, 2, 4, 6, 1, 3, 5, 7)
        patches = blocks.reshape(-1, len(self.series), math.prod(self.grid), *self.patch_shape)
        kept = self._kept(patches.flatten(3))
        if isinstance(self.vision, StudyEncoder):
            return *self._attended(patches, kept), kept
        voxels = unpatched((patches.flatten(3) * kept[..., None]).reshape(-1, *self.patch_shape), self.grid)
        tokens = self.vision.projection(self.vision.features(voxels)).unflatten(0, (-1, len(self.series)))
        return _mean(tokens.flatten(1, 2), kept.flatten(1), 1), tokens, kept

    def name_vectors(self) -> Tensor | None:
        return self.vision.name_vectors(self.series) if isinstance(self.vision, StudyEncoder) else None

    def _kept(self, patches: Tensor) -> Tensor:
        brightest = patches.amax(3)
        if self.air is None:
            return brightest * 0 + 1
        windows = len(self.series) // len(self.scans)  # which share a body
        body = dense_body(brightest.reshape(-1, windows, *self.grid).amax(1), 255 * self.air, self.neighbours)
        return body.flatten(1)[:, None].expand(-1, windows, -1).reshape(-1, len(self.series), math.prod(self.grid))

    def _attended(self, patches: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
        """The tower's own layers, with a row for each group of patches that attend together."""
        vision, series, width = self.vision, len(self.series), self.vision.stem.out_features
        x = vision.embed(patches, torch.arange(len(vision.position)))
        if (names := self.name_vectors()) is not None:
            x = x + names[:, None]

        counts_of = {"slab": series * self.grid[0], "series": series, "study": 1}
        groups, summaries, present = 1, x[:, 0, :1] * 0 + vision.summary, kept.flatten(1).amax(1, keepdim=True)
        for layer, (block, scope) in enumerate(zip(vision.blocks, vision.scopes, strict=True)):
            if layer == 0 or counts_of[scope] != groups:
                groups = counts_of[scope]
                length = series * math.prod(self.grid) // groups
                summaries = _mean(summaries, present, 1)[:, None].expand(-1, groups, -1)
                present = kept.reshape(-1, groups, length).amax(2)
                hidden = F.pad((kept.reshape(-1, 1, 1, length) - 1) * 1e9, (1, 0))
            rows = block(torch.cat([summaries.reshape(-1, 1, width), x.reshape(-1, length, width)], 1), hidden)
            summaries, x = rows[:, 0].reshape(-1, groups, width), rows[:, 1:]
        tokens = x.reshape(-1, series, math.prod(self.grid), width)
        return vision.head(_mean(summaries, present, 1)), vision.head(tokens)


def _mean(vectors: Tensor, kept: Tensor, axis: int) -> Tensor:
    return (vectors * kept[..., None]).sum(axis) / kept.sum(axis).clamp(min=1)[..., None]


def dense_body(brightest: Tensor, air: float, neighbours: Tensor) -> Tensor:
    """`body_cells` of each of (scans, depth, rows, columns), as 1 and 0, in a fixed number of steps.

    Air is followed for twice the sum of the grid's sides. A maze that is longer gives NaN, not a wrong body.
    """
    tissue, lit = (brightest > math.floor(air)).to(brightest), (brightest > 0).to(brightest)
    outside, field, faces = 1 - tissue, tissue * 0 + 1, []
    for axis in (1, 2, 3):
        outside = outside * (1 - _between(tissue, axis))
        span = _between(lit.amax([other for other in (1, 2, 3) if other != axis], keepdim=True), axis)
        field, place = field * span, span.cumsum(axis)
        faces += [place == 1, place == span.sum(axis, keepdim=True)]
    pockets = outside * field
    # From the field's two ends in rows, and its two in columns.
    reached = torch.stack([pockets * face.to(pockets) for face in faces[2:]], 1).flatten(0, 1)[:, None]
    pockets = pockets[:, None].expand(-1, 4, -1, -1, -1).flatten(0, 1)[:, None]
    for _ in range(2 * sum(map(int, brightest.shape[1:]))):
        before, reached = reached, torch.minimum(F.conv3d(reached, neighbours, padding=1), pockets)
    top, bottom, left, right = reached[:, 0].unflatten(0, (-1, 4)).unbind(1)
    room = torch.maximum(top * bottom, left * right)
    body = torch.maximum((1 - room) * field, 1 - tissue.amax((1, 2, 3), keepdim=True))
    unfinished = (reached - before)[:, 0].unflatten(0, (-1, 4)).amax(1).amax((1, 2, 3), keepdim=True) > 0
    return body.masked_fill(unfinished, math.nan)


def _between(flags: Tensor, axis: int) -> Tensor:
    """1 from the first flag along `axis` to the last."""
    so_far = flags.cumsum(axis)
    return (so_far * (flags.sum(axis, keepdim=True) - so_far + flags)).clamp(max=1)


def _series_of(scan: str, loader: StudyLoader) -> list[str]:
    """The names of the series that preprocessing makes of one scan, which is axial unless it fixes a plane."""
    planes = [plane for transform in loader.preprocessing if (plane := getattr(transform, "plane", None))]
    study = [MetaTensor(torch.zeros(1, 1, 1, 1), meta={"name": scan, "modality": "CT", "plane": [*planes, "AX"][0]})]
    for transform in loader.preprocessing:
        if isinstance(transform, Windowd):
            study = [window for series in study for window in transform.each(series)]
    return [series.meta["name"] for series in study]
