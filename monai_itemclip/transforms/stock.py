"""MONAI's own dictionary transforms, which expect one image, on a study, which is a list of them."""

import copy
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.data.utils import to_affine_nd
from monai.transforms import Compose, LazyTrait, MapTransform, Randomizable, ResizeWithPadOrCrop

from ..registry import Stored
from .augmentation import left_right_axis, may_turn, mirrored_names
from .geometry import picture_size
from .stock_settings import built, stock_settings
from .study import Data, like

_UPRIGHT = np.radians(44)  # any further, and a side comes to lie nearer to another direction than to its own
_TRACKED = ("monai.transforms.spatial", "monai.transforms.croppad")  # an affine that these change is true
_STILL = ("monai.transforms.intensity", "monai.transforms.post", "monai.transforms.croppad")  # or else tracked


def for_studies(transforms: Compose | Sequence[Callable], augmenting: bool) -> list[Callable]:
    """The steps of a pipeline, with each of MONAI's own in an `EachSeriesd`, at any depth."""
    steps: list[Callable] = []
    for step in transforms.transforms if type(transforms) is Compose else _listed(transforms):
        bases = [base for base in type(step).__mro__ if issubclass(base, MapTransform) and base is not MapTransform]
        if not isinstance(step, Compose):
            is_stock = any(base.__module__.startswith("monai.") for base in bases)
            steps.append(EachSeriesd(step, augmenting) if is_stock else step)
        elif augmenting:
            step = copy.copy(step)
            step.transforms = tuple(for_studies(step.transforms, augmenting))
            steps.append(step)
        elif type(step) is Compose:
            steps += for_studies(step, augmenting)
        else:
            raise _random_preprocessing(step)
    return steps


def _listed(transforms: Any) -> Sequence[Callable]:
    return [transforms] if callable(transforms) else transforms


def _random_preprocessing(step: object) -> ValueError:
    return ValueError(
        f"{type(step).__name__} is random, but preprocessing is cached and also serves evaluation; "
        "move it to augmentation"
    )


class EachSeriesd(Stored, Randomizable):
    """Runs a dictionary transform that expects one image on each series in turn, with one random draw for all.

    It sees floats, and 8-bit series on 0 to 1, which are clipped and rounded back. It sees a picture in two
    axes, unless its settings need three. Other keys, such as masks, hold one tensor or one for each series.

    Args:
        augmenting: the patient moves and affines stay. A mirror swaps left and right in "findings" and the series'
            names, as in `RandMirrord`, and a turn needs words that `RandTurnd` would accept; otherwise it is undone.
            Without it, the patient stays and affines follow the voxels, as preprocessing needs.
    """

    def __init__(self, transform: Any, augmenting: bool = True) -> None:
        self.transform = built(transform) if isinstance(transform, Mapping) else transform
        self.augmenting, self.name = augmenting, type(self.transform).__name__
        bases = (base.__module__ for base in type(self.transform).__mro__ if "__call__" in vars(base))
        self.module = next(bases)  # where its work is defined
        if isinstance(self.transform, Randomizable) and not augmenting:
            raise _random_preprocessing(self.transform)
        self._stored = stock_settings(self.transform) or self.transform  # now, since use may change its attributes

    def settings(self) -> dict[str, Any]:
        return {"transform": self._stored, "augmenting": self.augmenting}

    def __call__(self, data: Mapping[Hashable, Any]) -> Data:
        seed = int(self.R.randint(2**31)) if self.augmenting else 0
        studies = [key for key, value in data.items() if _is_study(value)]
        if "image" not in studies:  # it is yet to be read, or has been stacked
            return self._run(dict(data), seed)
        study = data["image"]
        # One mask may stand for all the windows of a CT.
        inputs = [
            {**data, **{key: data[key][min(index, len(data[key]) - 1)] for key in studies}}
            for index in range(len(study))
        ]
        probed: dict[tuple, np.ndarray] = {}
        results, moves = zip(*(self._each(own, seed, probed) for own in inputs), strict=True)
        out = dict(results[0])
        out |= {key: [result[key] for result in results[: len(data[key])]] for key in studies if key in out}
        return self._sides_kept(dict(data), out, moves) if self.augmenting else out

    def _run(self, data: Data, seed: int) -> Data:
        if isinstance(self.transform, Randomizable):
            # Given a seed, a transform and those inside it would all draw the same numbers.
            self.transform.set_random_state(state=np.random.RandomState(seed))
        with torch.random.fork_rng(devices=[]):  # torchvision and TorchIO draw from torch's generator
            torch.default_generator.manual_seed(seed)
            at_once = {"lazy": False} if isinstance(self.transform, LazyTrait) else {}
            result = self.transform(data, **at_once)
        if isinstance(result, list) and len(result) != 1:
            raise ValueError(f"{self.name} makes {len(result)} samples of a study, and a step takes one; ask for one")
        return result[0] if isinstance(result, list) else result

    def _each(self, data: Data, seed: int, probed: dict[tuple, np.ndarray]) -> tuple[Data, np.ndarray]:
        """The result for one series, and the matrix from its voxels to those before."""
        series = data["image"]
        frames = int(np.abs(series.affine.numpy()[2, :3]).argmax())
        flat = frames if series.meta["kind"] == "picture" and series.shape[1 + frames] == 1 else None
        scale = 255 if series.dtype == torch.uint8 and (self.augmenting or series.meta.get("quantized")) else 1
        data = data | {"image": like(series, series.as_tensor().float() / scale)}
        try:
            result = self._run(given := _shown(data, flat), seed)
        except IndexError, ValueError, RuntimeError:
            if flat is None:
                raise
            result = self._run(given := _shown(data, flat := None), seed)  # its settings may count a depth of 1
        before = _shown(data, flat)  # afresh, since a transform may work in place
        if (image := torch.as_tensor(result["image"])).ndim != given["image"].ndim:
            raise ValueError(f"{self.name} gave a series the shape {list(image.shape)}; keep its channels and axes")
        if (move := self._tracked(before["image"], result["image"])) is None:
            move = self._measured(before, image, seed, probed)
        for key in [key for key in result if isinstance(data.get(key), MetaTensor)]:
            voxels, affine = torch.as_tensor(result[key]).as_subclass(torch.Tensor), None
            if not self.augmenting and key in getattr(self.transform, "keys", [key]):
                own = self._tracked(before[key], result[key])  # a mask may have a grid of its own
                affine = data[key].affine.numpy() @ _with_axis(move if own is None else own, flat)
            result[key] = like(data[key], voxels if flat is None else voxels.unsqueeze(1 + flat), affine)
        result["image"] = like(result["image"], self._checked(result["image"].as_tensor(), scale))
        if series.meta["kind"] == "picture":
            result["image"].meta["size"] = picture_size(series)
        return result, _with_axis(move, flat)

    def _checked(self, image: torch.Tensor, scale: int) -> torch.Tensor:
        if not image.isfinite().all():
            raise ValueError(f"{self.name} gave values that are not finite; check its settings")
        if scale == 1:
            return image.float()
        if not isinstance(self.transform, Randomizable) and (image.min() < -1 or image.max() > 2):
            warnings.warn(f"{self.name} gives values far outside 0 to 1, and they are clipped to it", stacklevel=2)
        return (image.float() * scale).round_().clamp_(0, scale).to(torch.uint8)

    def _tracked(self, before: MetaTensor, after: Any) -> np.ndarray | None:
        if self.module.startswith(_TRACKED) and not torch.equal(getattr(after, "affine", before.affine), before.affine):
            return np.linalg.solve(before.affine.numpy(), to_affine_nd(3, after.affine).numpy())
        return None

    def _measured(self, before: Data, after: torch.Tensor, seed: int, probed: dict[tuple, np.ndarray]) -> np.ndarray:
        """Elastic and others' transforms move voxels and leave the affine, so the same draw is made on ramps."""
        if self.module.startswith(_STILL) or torch.equal(after, image := before["image"]):
            return np.eye(4)
        if image.shape not in probed:

            def run(probe: torch.Tensor) -> torch.Tensor:
                shown = like(image, probe.expand(image.shape).clone())
                return torch.as_tensor(self._run(before | {"image": shown}, seed)["image"])[0].as_subclass(torch.Tensor)

            move, is_affine = _measured_move(run, image.shape[1:])
            if not (is_affine or self.augmenting) and self.module.startswith(_TRACKED):
                raise ValueError(f"{self.name} bends the scan, which would misplace heatmaps; use it in augmentation")
            probed[image.shape] = move if is_affine or self.augmenting else np.eye(4)
        return probed[image.shape]

    def _sides_kept(self, data: Data, out: Data, moves: Sequence[np.ndarray]) -> Data:
        study, poses = data["image"], set()
        for series, moved, move in zip(study, out["image"], moves, strict=True):
            left, _, right = np.linalg.svd(move[:3, :3])
            cosines = (left @ right).diagonal().copy()  # of each axis with what it was, whatever the zoom
            mirrors = cosines[axis := left_right_axis(series)] < 0
            cosines[axis] = abs(cosines[axis])
            # Summed over the pipeline, since several small turns make a large one.
            moved.meta["tilt"] = series.meta.get("tilt", 0) + np.arccos(cosines.min().clip(-1, 1))
            poses.add("turned" if moved.meta["tilt"] > _UPRIGHT else "mirrored" if mirrors else "upright")
        words = {"findings": [], **out}
        if poses == {"mirrored"} and (names := mirrored_names(study, words, "findings")):
            return words | {"image": [like(s, s.as_tensor(), name=n) for s, n in zip(out["image"], names, strict=True)]}
        if poses == {"upright"} or may_turn(study, words["findings"]):
            return out
        if sorted(shape := out["image"][0].shape[1:]) != sorted(study[0].shape[1:]):  # it also crops: that part stays
            fitted: Callable = ResizeWithPadOrCrop(shape)
            for key in self.transform.keys & data.keys():
                images = [like(s, fitted(s).as_tensor()) for s in (data[key] if _is_study(data[key]) else [data[key]])]
                data[key] = images if _is_study(data[key]) else images[0]
        return data


def _is_study(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], MetaTensor)


def _shown(data: Data, flat: int | None) -> Data:
    """Copies of the images, without the axis `flat`."""
    shown = dict(data)
    for key, value in data.items():
        if isinstance(value, MetaTensor):
            voxels = value.as_tensor().clone()
            shown[key] = like(value, voxels) if flat is None else like(value, voxels.squeeze(1 + flat), np.eye(4))
    return shown


def _with_axis(move: np.ndarray, flat: int | None) -> np.ndarray:
    """A move that was made without the axis `flat`, for all three."""
    order = np.arange(4) if flat is None else np.argsort([*np.delete(range(3), flat), flat, 3])
    return move[np.ix_(order, order)]


def _measured_move(run: Callable[[torch.Tensor], torch.Tensor], shape: Sequence[int]) -> tuple[np.ndarray, bool]:
    """The matrix that best takes each voxel of `run`'s result to where it came from, and whether it does so exactly."""
    black, white = run(torch.zeros(())), run(torch.ones(()))  # by which changes of intensity cancel
    ramps = torch.meshgrid(*(torch.arange(length) / length for length in shape), indexing="ij")
    # The middle, since padding may show a reflection.
    middle = tuple(slice(length // 4, length - length // 4, 1 + length // 32) for length in black.shape)
    gain = (white - black)[middle]
    inside = (gain.abs() > 0.9 * gain.abs().max()).numpy()
    sources = [((run(ramp) - black)[middle] / gain).numpy()[inside] * n for ramp, n in zip(ramps, shape, strict=True)]
    if not inside.any():
        return np.eye(4), False
    places = np.mgrid[middle][:, inside].T
    steps, centred = np.column_stack(sources) - places, places - places.mean(0)
    slopes = np.linalg.lstsq(centred, steps - steps.mean(0))[0]
    move, axes = np.eye(4), len(shape)
    move[:axes, :axes] += slopes.T
    move[:axes, 3] = steps.mean(0) - places.mean(0) @ slopes
    exact = np.abs(centred @ slopes + steps.mean(0) - steps).max() < 0.01 and abs(np.linalg.det(move)) > 1e-3
    return move.round(3), bool(exact)
