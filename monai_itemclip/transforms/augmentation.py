"""Random changes to a preprocessed study that leave its findings true.

They change the patient and not the frame, so affines stay as they are.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor

from ..sides import holds_when_turned, swap_sides
from .geometry import has_known_axes
from .study import Data, RandomMapTransform, like


class _RandStudyd(RandomMapTransform):
    def change(self, study: list[MetaTensor], data: Data) -> list[MetaTensor]:
        raise NotImplementedError

    def __call__(self, data: Mapping[Hashable, Any]) -> Data:
        out = dict(data)
        self.randomize(None)
        if self._do_transform:
            # One draw serves all keys, so that they stay aligned.
            changed = iter(self.change([series for key in self.keys for series in out[key]], out))
            out.update({key: [next(changed) for _ in out[key]] for key in self.keys})
        return out


class RandMirrord(_RandStudyd):
    """Mirror the patient left to right, and swap those words in the findings and the series' names.

    A study is left as it is unless every word of those is known to be safe, and every series' axes are known. So is
    a picture whose findings name any side: its columns need not run between the patient's left and right.
    """

    def __init__(self, keys: KeysCollection, prob: float = 0.5, findings_key: str = "findings") -> None:
        super().__init__(keys, prob)
        self.findings_key = findings_key

    def change(self, study: list[MetaTensor], data: Data) -> list[MetaTensor]:
        if not (names := mirrored_names(study, data, self.findings_key)):
            return study
        return [
            like(series, series.as_tensor().flip(1 + left_right_axis(series)), name=name)
            for series, name in zip(study, names, strict=True)
        ]


def mirrored_names(study: Sequence[MetaTensor], data: Data, findings_key: str) -> list[str]:
    """Swaps the sides in the findings, and gives the series' new names. Where that is unsafe, it does neither."""
    findings, names = data[findings_key], [series.meta["name"] for series in study]
    swapped: list[Any] = [*map(swap_sides, findings), *(swap_sides(name, series=True) for name in names)]
    has_picture = any(series.meta["kind"] == "picture" for series in study)
    if None in swapped or (has_picture and swapped != [*findings, *names]) or not all(map(has_known_axes, study)):
        return []
    data[findings_key] = swapped[: len(findings)]
    return swapped[len(findings) :]


def may_turn(study: Sequence[MetaTensor], findings: Sequence[str]) -> bool:
    sided = any(swap_sides(series.meta["name"], series=True) != series.meta["name"] for series in study)
    return not sided and all(map(holds_when_turned, findings))


def left_right_axis(series: MetaTensor) -> int:
    steps = series.affine.numpy()[:3, :3]
    across = steps[1 if series.meta["kind"] == "picture" else 0]  # a picture's columns, as it is displayed
    return int(np.argmax(np.abs(across) / np.linalg.norm(steps, axis=0)))


class RandTurnd(_RandStudyd):
    """Flip any axes and transpose the plane, for crops with no up or down, such as nodules.

    A study is left as it is unless its words are known to name no side, and its findings no direction or site.
    """

    def __init__(self, keys: KeysCollection, prob: float = 1.0, findings_key: str = "findings") -> None:
        super().__init__(keys, prob)
        self.findings_key = findings_key

    def change(self, study: list[MetaTensor], data: Data) -> list[MetaTensor]:
        if not may_turn(study, data[self.findings_key]):
            return study
        *flips, transpose = self.R.rand(4) < 0.5
        images = [series.as_tensor().flip([1 + axis for axis in range(3) if flips[axis]]) for series in study]
        images = [image.mT if transpose and image.shape[2] == image.shape[3] else image for image in images]
        return [like(series, image) for series, image in zip(study, images, strict=True)]


class RandShiftd(_RandStudyd):
    """Move the study by up to `voxels` along depth, rows and columns, filling with black."""

    def __init__(self, keys: KeysCollection, voxels: Sequence[int], prob: float = 1.0) -> None:
        super().__init__(keys, prob)
        self.voxels = voxels

    def change(self, study: list[MetaTensor], data: Data) -> list[MetaTensor]:
        shifts = [self.R.randint(-most, most + 1) for most in self.voxels]
        margins = [margin for shift in reversed(shifts) for margin in (shift, -shift)]
        return [like(series, torch.nn.functional.pad(series.as_tensor(), margins)) for series in study]


class RandCropd(_RandStudyd):
    """Crop each series to `shape`, or pad it with black, at a random place: the published chest CT recipe."""

    def __init__(self, keys: KeysCollection, shape: Sequence[int]) -> None:
        super().__init__(keys, 1.0)
        self.shape = shape

    def change(self, study: list[MetaTensor], data: Data) -> list[MetaTensor]:
        places, cropped = self.R.rand(3), []
        for series in study:
            extra = np.subtract(self.shape, series.shape[1:])
            before = np.sign(extra) * (places * (abs(extra) + 1)).astype(int)
            margins = np.stack([before, extra - before], 1)[::-1].ravel().tolist()
            cropped.append(like(series, torch.nn.functional.pad(series.as_tensor(), margins)))
        return cropped


class RandContrastd(_RandStudyd):
    """Raise each 8-bit series to a random power between 1 / `gamma` and `gamma`. Not for CT, whose values are exact."""

    def __init__(self, keys: KeysCollection, gamma: float = 1.3, prob: float = 1.0) -> None:
        super().__init__(keys, prob)
        self.gamma = gamma

    def change(self, study: list[MetaTensor], data: Data) -> list[MetaTensor]:
        powers = self.gamma ** self.R.uniform(-1, 1, (len(study), 1))
        tables = np.rint(255 * np.linspace(0, 1, 256) ** powers).astype(np.uint8)
        return [
            like(series, torch.from_numpy(table.take(series.as_tensor().numpy())))
            for series, table in zip(study, tables, strict=True)
        ]


class RandSeriesd(RandomMapTransform):
    """Keep a random `count` of the series of a study that has more."""

    def __init__(self, keys: KeysCollection, count: int) -> None:
        super().__init__(keys)
        self.count = count

    def __call__(self, data: Mapping[Hashable, Any]) -> Data:
        kept = sorted(self.R.permutation(len(data[self.keys[0]]))[: self.count])
        return {**data, **{key: [data[key][index] for index in kept] for key in self.keys}}
