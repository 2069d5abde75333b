"""NRRD and MetaImage, through SimpleITK."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from .files import data_files, extension
from .names import file_series_name
from .series import LPS_TO_RAS, Series, Unusable, check_size, decoding, real_units, volumes

_UNITS = re.compile(r"^(?:space ?units:|DistanceUnits\s*=)(.*)", re.MULTILINE | re.IGNORECASE)
_MILLIMETRES = {"": 1, "?": 1, "mm": 1, "milli": 1, "cm": 10, "centi": 10, "m": 1000, "nm": 1e-6, "nano": 1e-6}
_MILLIMETRES |= {"um": 1e-3, "\N{GREEK SMALL LETTER MU}m": 1e-3, "micro": 1e-3, "micron": 1e-3, "microns": 1e-3}


def _millimetres(path: str) -> np.ndarray:
    """The length of the file's unit along each axis of space. ITK takes it for 1."""
    with open(path, "rb") as file:
        header = re.split(rb"\n\r?\n|\nElementDataFile", file.read(2**20), maxsplit=1)[0]
    if not (line := _UNITS.search(header.decode(errors="replace"))):
        return np.ones(3)
    units = (re.findall(r'"(.*?)"', line[1]) or line[1].split() or [""])[:3]
    units = [re.sub("^met(er|re)s?$", "m", unit.casefold()) for unit in units]
    units = [re.sub("met(er|re)s?$", "", unit) for unit in units]
    if not _MILLIMETRES.keys() >= set(units):
        raise ValueError(f"{path} gives its lengths in an unknown unit ({line[1].strip()}). Save it in mm.")
    return np.broadcast_to([_MILLIMETRES[unit] for unit in units], 3)


@contextlib.contextmanager
def _utf8_path(path: str) -> Iterator[str]:
    """SimpleITK aborts the process on a name that is not UTF-8, so it gets a link to such a file."""
    if not re.search("[\ud800-\udfff]", path):
        yield path
        return
    with tempfile.TemporaryDirectory() as temporary:
        folder, link = Path(path).absolute().parent, Path(temporary, f"linked header{extension(path)}")
        link.symlink_to(Path(path).absolute())
        for name in {os.path.relpath(data, folder).split(os.sep)[0] for data in data_files(path)} - {os.pardir}:
            Path(temporary, name).symlink_to(folder / name)
        yield str(link)


def read_itk(path: str) -> list[Series]:
    is_nrrd = path.lower().endswith((".nrrd", ".nhdr"))
    reader = sitk.ImageFileReader()
    reader.SetImageIO("NrrdImageIO" if is_nrrd else "MetaImageIO")
    with decoding(path), _utf8_path(path) as name:
        units = _millimetres(path)
        reader.SetFileName(name)
        reader.ReadImageInformation()
        size, components = reader.GetSize(), reader.GetNumberOfComponents()
        check_size(path, (*size, components))
        if len(size) < 3:
            raise Unusable("a 2D image with no place in the patient; save it as PNG")
        # ITK turns the anatomical spaces into LPS, and takes any other for LPS as it stands.
        space = reader.GetMetaData("NRRD_space") if reader.HasMetaDataKey("NRRD_space") else ""
        if is_nrrd and not space.startswith(("left-", "right-")):
            raise ValueError(
                f"{path} has no anatomical `space` field, so left and right are unknown. Convert it from DICOM again."
            )
        image = reader.Execute()
        stored = sitk.GetArrayFromImage(image)
    if stored.dtype.kind not in "iuf":
        raise Unusable("complex values; save one real value a voxel")
    if components > 1:
        stored = np.moveaxis(stored, -1, 0)
    affine = np.eye(4)
    affine[:3, :3] = (np.reshape(image.GetDirection(), (len(size), -1)) * image.GetSpacing())[:3, :3]
    affine[:3, 3] = image.GetOrigin()[:3]
    affine[:3] *= units[:, None]
    return volumes(path, file_series_name(path), real_units(stored).reshape(-1, *size[2::-1]), LPS_TO_RAS @ affine)
