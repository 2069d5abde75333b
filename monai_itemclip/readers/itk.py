"""NRRD and MetaImage, through SimpleITK."""

import numpy as np
import SimpleITK as sitk

from .files import stem
from .series import LPS_TO_RAS, Series, Unusable, check_size, decoding, real_units, volumes


def read_itk(path: str) -> list[Series]:
    is_nrrd = path.lower().endswith((".nrrd", ".nhdr"))
    reader = sitk.ImageFileReader()
    reader.SetImageIO("NrrdImageIO" if is_nrrd else "MetaImageIO")
    reader.SetFileName(path)
    with decoding(path):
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
    return volumes(path, stem(path), real_units(stored).reshape(-1, *size[2::-1]), LPS_TO_RAS @ affine)
