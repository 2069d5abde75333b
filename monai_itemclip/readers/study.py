"""Read any scan, in any supported format, as MetaTensors."""

import os
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from monai.config import PathLike
from monai.data import ImageReader, MetaTensor
from monai.utils import MetaKeys, SpaceKeys

from ..records import SeriesSource
from .files import FILE_LIST, format_of, list_files, without_clutter
from .nifti import read_nifti
from .pictures import read_picture
from .series import Series, Skipped, Unusable, real_units, remaining
from .tensors import read_tensor


def read_study(path: PathLike | Sequence[PathLike]) -> list[MetaTensor]:
    """Every usable series in a file, a folder, or a list of them.

    A volume is (1, i, j, k) in real units, with an affine to RAS millimetres. A picture is (channels, rows,
    columns, frames) as displayed, on 0 to 255. Values are uint8, int16 or float32. `meta` holds "name", "kind"
    ("volume" or "picture"), "modality" and "filename_or_obj".

    Whatever is skipped raises a warning with its reason. A damaged scan, or nothing usable, raises ValueError.
    """
    paths = [path] if isinstance(path, str | os.PathLike) else path
    return _tensors(_read([os.fspath(each) for each in paths]))


def read_series(*sources: SeriesSource) -> list[MetaTensor]:
    """Everything usable at entries of a manifest's `series`, with each entry's name and corrections."""
    found, unusable = [], []
    for source in sources:
        path = os.fspath(source.path)
        try:
            own = _read([path])
        except Unusable as reason:
            unusable.append(str(reason))
            continue
        for series in own:
            series.name = source.name or series.name
            if path.endswith(FILE_LIST):
                series.path = path  # the list exists to keep the files' own names out of outputs
            _correct(series, source)
        found += own
    return _tensors(remaining(found, unusable))


def _read(paths: list[str]) -> list[Series]:
    skipped = Skipped()
    found: list[Series] = []
    slices = []  # DICOM files given one by one still make one volume
    for path in paths:
        files = list_files(path)
        if os.path.isdir(path):
            found += _read_folder(without_clutter(files, path, skipped), skipped)
        else:
            slices += [file for file in files if format_of(file) == "dicom"]
            found += _read_each([file for file in files if format_of(file) != "dicom"], skipped)
    found += _read_dicom(slices, skipped)
    if not found:
        reasons = "".join(f"\n  {line}" for line in skipped.lines()) or " There are no files."
        kind = Unusable if skipped.files else ValueError
        raise kind(f"No usable scan in {', '.join(paths[:3]) or 'an empty list of paths'}.{reasons}")
    for line in skipped.lines():
        warnings.warn(f"Skipped, {line}", stacklevel=3)
    return found


def _read_folder(files: list[str], skipped: Skipped) -> list[Series]:
    found = _read_dicom([file for file in files if format_of(file) == "dicom"], skipped, one_patient=True)
    found += _read_each([file for file in files if format_of(file) not in ("dicom", "picture")], skipped)
    pictures = [file for file in files if format_of(file) == "picture"]
    if found and pictures:
        skipped.add("a picture beside scans, taken for a preview (give its own path to read it)", *pictures)
        return found
    return found + _read_each(pictures, skipped)


def _read_dicom(files: list[str], skipped: Skipped, one_patient: bool = False) -> list[Series]:
    if not files:
        return []
    from .dicom import read_dicom

    return read_dicom(files, skipped, one_patient)


def _read_each(files: list[str], skipped: Skipped) -> list[Series]:
    readers = {"nifti": read_nifti, "picture": read_picture, "tensor": read_tensor, "itk": _read_itk}
    found = []
    for file in files:
        with skipped.if_unusable(file):
            found += readers[format_of(file)](file)
    return found


def _read_itk(path: str) -> list[Series]:
    from .itk import read_itk

    return read_itk(path)


def _correct(series: Series, source: SeriesSource) -> None:
    if source.slope is not None or source.intercept is not None:
        series.modality = "CT"
        # Air and lung lie near -1000 only in Hounsfield units, so a file is never rescaled twice.
        sample = series.array[:, ::3, ::3]
        if np.mean((sample > -1100) & (sample < -500)) < 0.01:
            series.array = real_units(series.array, source.slope or 1.0, source.intercept or 0.0)
    if source.spacing is not None:
        if len(source.spacing) != 3 or not all(0 < length < np.inf for length in source.spacing):
            raise ValueError(f"{source.path}: spacing must be three positive lengths in mm, not {source.spacing}.")
        series.affine[:3, :3] *= np.array(source.spacing) / np.linalg.norm(series.affine[:3, :3], axis=0)


def _tensors(found: list[Series]) -> list[MetaTensor]:
    totals = Counter(series.name for series in found)
    seen: Counter[str] = Counter()
    tensors = []
    for series in found:
        seen[series.name] += 1
        name = f"{series.name}_{seen[series.name]}" if totals[series.name] > 1 else series.name
        meta = {"name": name, "kind": series.kind, "modality": series.modality, "filename_or_obj": series.path}
        tensor = MetaTensor(torch.from_numpy(series.array), affine=torch.from_numpy(series.affine))
        tensor.meta.update(meta)
        tensors.append(tensor)
    return tensors


class StudyReader(ImageReader):
    """`read_study` for MONAI's `LoadImage`, which gives one image: `LoadImage(reader=StudyReader())`.

    Args:
        series: the name or position of the series to take, where the path holds several.
    """

    def __init__(self, series: str | int | None = None) -> None:
        super().__init__()
        self.series = series

    def verify_suffix(self, filename: Sequence[PathLike] | PathLike) -> bool:
        return True  # DICOM files and folders have none

    def read(self, data: Sequence[PathLike] | PathLike, **kwargs: Any) -> Any:
        # After an error in `read`, LoadImage tries the stock readers, which accept what ours refuses.
        # So the files are opened in `get_data`, whose errors reach the caller.
        return data

    def get_data(self, img: Any) -> tuple[np.ndarray, dict]:
        found = read_study(img)
        chosen = [each for index, each in enumerate(found) if self.series in (None, index, each.meta["name"])]
        if len(chosen) != 1:
            names = [each.meta["name"] for each in found]
            raise ValueError(f"{img} holds the series {names}. Choose one with StudyReader(series=...).")
        array, affine = chosen[0].numpy(), chosen[0].affine.numpy()
        return array, {
            **chosen[0].meta,
            MetaKeys.AFFINE: affine,
            MetaKeys.ORIGINAL_AFFINE: affine.copy(),
            MetaKeys.SPACE: SpaceKeys.RAS,
            MetaKeys.SPATIAL_SHAPE: np.array(array.shape[1:]),
            MetaKeys.ORIGINAL_CHANNEL_DIM: 0,
        }
