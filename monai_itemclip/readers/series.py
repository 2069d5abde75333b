"""What every format's reader returns, and the rules on sizes and values that they share."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

MAX_VOXELS = 2_000_000_000  # a file or series; a 1024 x 1024 x 1000 CT has half as many
MAX_PIXELS = 80_000_000  # one picture, frame or slice; a mammogram has a third as many
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


@dataclass(slots=True)
class Series:
    """A volume (1, i, j, k) with an affine to RAS millimetres, or a picture (channels, rows, columns, frames)."""

    array: np.ndarray
    path: str
    name: str
    kind: str = "volume"
    modality: str = ""
    affine: np.ndarray = field(default_factory=lambda: np.eye(4))


class Unusable(ValueError):
    """A sound file that is no scan to learn from. It is skipped, whereas a damaged scan stops the study."""


class Skipped:
    """The files that were left out, by reason."""

    def __init__(self) -> None:
        self.files: dict[str, list[str]] = {}

    def add(self, reason: str, *paths: str) -> None:
        self.files.setdefault(reason, []).extend(dict.fromkeys(paths))

    @contextmanager
    def if_unusable(self, path: str) -> Iterator[None]:
        try:
            yield
        except Unusable as reason:
            self.add(str(reason), path)

    def lines(self, shown: int = 10) -> list[str]:
        return [
            f"{reason}: {', '.join(paths[:shown])}" + (f" and {len(paths) - shown} more" if len(paths) > shown else "")
            for reason, paths in self.files.items()
        ]


def remaining[T](usable: list[T], reasons: list[str]) -> list[T]:
    """A study goes on without the series that cannot be used, unless that is all of them."""
    if reasons and not usable:
        raise ValueError("\n".join(reasons))
    for reason in reasons:
        warnings.warn(f"Left out of its study: {reason}", stacklevel=3)
    return usable


@contextmanager
def decoding(path: str) -> Iterator[None]:
    """Name the file in what a decoder raises: on damaged bytes they raise nearly every type of exception."""
    try:
        yield
    except Unusable, MemoryError, FileNotFoundError, PermissionError, Warning:
        raise
    except Exception as error:
        if isinstance(error, ValueError) and str(error).startswith(path):
            raise
        cause = " ".join(str(error).split()) or type(error).__name__
        raise ValueError(f"{path} is truncated or corrupt ({cause}). Export or copy it again.") from error


def check_size(path: str, shape: Sequence[int]) -> None:
    """Refuse, before anything is allocated, a shape whose first two axes or whole size pass the limits."""
    shape = [int(length) for length in shape]
    declared = " x ".join(map(str, shape))
    if min(shape) < 1:
        raise ValueError(f"{path} declares an empty image ({declared}). Export it again.")
    if math.prod(shape) > MAX_VOXELS or math.prod(shape[:2]) > MAX_PIXELS:
        raise ValueError(
            f"{path} declares {declared} voxels, past the limit of {MAX_VOXELS:,} in all and {MAX_PIXELS:,} a slice. "
            "If the header is right, crop or split the image."
        )


def check_affine(path: str, affine: np.ndarray) -> None:
    axes = affine[:3, :3]
    if not np.isfinite(affine).all() or abs(np.linalg.det(axes)) <= 1e-3 * np.linalg.norm(axes, axis=0).prod():
        raise ValueError(f"{path} has an impossible geometry (a zero, parallel or undefined axis). Export it again.")


def real_units(stored: np.ndarray, slope: float = 1.0, intercept: float = 0.0) -> np.ndarray:
    """`stored * slope + intercept`, as uint8 or int16 where that is exact and otherwise as float32.

    The result takes over the memory of `stored` where it can.
    """
    unscaled = slope == 1 and intercept == 0
    if unscaled and stored.dtype in (np.uint8, np.int16):
        return stored
    if stored.dtype.kind in "iu" and all(float(x).is_integer() and abs(x) < 2**15 for x in (slope, intercept)):
        ends = [int(value) * slope + intercept for value in (stored.min(), stored.max())]
        if min(ends) >= -(2**15) and max(ends) < 2**15:
            # Steps on the way may wrap around; the result fits, so it is right all the same.
            values = stored.view(np.int16) if stored.dtype == np.uint16 else stored.astype(np.int16, copy=False)
            if slope != 1:
                values *= np.int16(slope)
            if intercept != 0:
                values += np.int16(intercept)
            return values
    with np.errstate(over="ignore"):  # `finite` reports what overflows
        floats = stored.astype(np.float32, copy=False)
        if not unscaled:
            floats *= np.float32(slope)
            floats += np.float32(intercept)
    return floats


def finite(path: str, values: np.ndarray) -> np.ndarray:
    """Replace NaN, which marks voxels outside the field of view, by the lowest value, and say so."""
    if values.dtype.kind != "f" or (np.isfinite(values.min()) and np.isfinite(values.max())):
        return values
    good = np.isfinite(values)
    if not good.any():
        raise ValueError(f"{path} holds only NaN or infinite values. Export it again.")
    low, high = values.min(where=good, initial=np.inf), values.max(where=good, initial=-np.inf)
    warnings.warn(
        f"{path}: {good.size - np.count_nonzero(good)} voxels are NaN or infinite, and were replaced by the "
        f"lowest value, {low:g} (the highest for +inf)",
        stacklevel=2,
    )
    return np.nan_to_num(values, copy=False, nan=low, neginf=low, posinf=high)


def volumes(path: str, name: str, values: np.ndarray, affine: np.ndarray) -> list[Series]:
    """One series for each volume of a (volumes, k, j, i) array, which is the order of the bytes in a file."""
    check_affine(path, affine)
    return [Series(volume.T[None], path, name, affine=affine.copy()) for volume in finite(path, values)]
