"""Small DICOM files, written from an array and an affine."""

from pathlib import Path

import numpy as np
from pydicom import Dataset, FileMetaDataset, encaps, uid

STORAGE = {
    "CT": uid.CTImageStorage,
    "MR": uid.MRImageStorage,
    "PT": uid.PositronEmissionTomographyImageStorage,
    "US": uid.UltrasoundImageStorage,
    "CR": uid.ComputedRadiographyImageStorage,
}


def image(pixels, photometric="MONOCHROME2", **tags):
    """A data set of ([frames,] rows, columns[, 3]) integers. `tags` are DICOM keywords; None leaves one out."""
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.set_pixel_data(np.ascontiguousarray(pixels), photometric, 8 * pixels.itemsize)
    defaults = {
        "Modality": "CT",
        "SOPClassUID": STORAGE.get(tags.get("Modality", "CT")),
        "ImageType": ["ORIGINAL", "PRIMARY"],
        "PatientID": "P1",
        "StudyInstanceUID": "1.2.3",
        "SeriesInstanceUID": "1.2.3.4",
    }
    for keyword, value in (defaults | tags).items():
        if value is not None:
            setattr(dataset, keyword, value)
    return dataset


def save(dataset, path):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def save_jpeg_lossless(dataset, path):
    import gdcm

    reader, change, writer = gdcm.ImageReader(), gdcm.ImageChangeTransferSyntax(), gdcm.ImageWriter()
    reader.SetFileName(str(save(dataset, path)))
    assert reader.Read()
    change.SetTransferSyntax(gdcm.TransferSyntax(gdcm.TransferSyntax.JPEGLosslessProcess14_1))
    change.SetInput(reader.GetImage())
    assert change.Change()
    writer.SetFileName(str(path))
    writer.SetFile(reader.GetFile())
    writer.SetImage(change.GetOutput())
    assert writer.Write()
    return path


def _decimals(values):
    return [f"{value:.9g}" for value in values]


def _geometry(affine, k):
    lps = np.diag([-1.0, -1, 1, 1]) @ np.asarray(affine, dtype=float)
    spacing = np.linalg.norm(lps[:3, :2], axis=0)
    return {
        "ImagePositionPatient": _decimals((lps @ [0, 0, k, 1])[:3]),
        "ImageOrientationPatient": _decimals((lps[:3, :2] / spacing).T.ravel()),
        "PixelSpacing": _decimals(spacing[::-1]),
    }


def slices(array, affine, places=None, **tags):
    """One data set for each k of an (i, j, k) array of stored values. `places` gives each its own, uneven, k."""
    tags = {"SeriesInstanceUID": uid.generate_uid()} | tags
    places = range(array.shape[2]) if places is None else places
    return [
        image(array[:, :, k].T, **(_geometry(affine, place) | {"InstanceNumber": k + 1} | tags))
        for k, place in enumerate(places)
    ]


def write_series(folder, array, affine, prefix="I", **tags):
    """Write an (i, j, k) array of 8 or 16-bit stored values with an affine to RAS mm, and return the paths."""
    return [save(each, Path(folder) / f"{prefix}{k}") for k, each in enumerate(slices(array, affine, **tags))]


def _item(**tags):
    item = Dataset()
    item.update(tags)
    return [item]


def enhanced(arrays, affine, slopes):
    """One enhanced MR data set that interleaves the slices of several (i, j, k) arrays, last slice first."""
    frames = [(k, which) for k in reversed(range(arrays[0].shape[2])) for which in range(len(arrays))]
    pixels = np.stack([arrays[which][:, :, k].T for k, which in frames])
    dataset = image(pixels, Modality="MR", SOPClassUID=uid.EnhancedMRImageStorage)
    shared = _geometry(affine, 0)
    dataset.SharedFunctionalGroupsSequence = _item(
        PlaneOrientationSequence=_item(ImageOrientationPatient=shared["ImageOrientationPatient"]),
        PixelMeasuresSequence=_item(PixelSpacing=shared["PixelSpacing"]),
    )
    dataset.PerFrameFunctionalGroupsSequence = [
        _item(
            PlanePositionSequence=_item(ImagePositionPatient=_geometry(affine, k)["ImagePositionPatient"]),
            PixelValueTransformationSequence=_item(RescaleSlope=slopes[which], RescaleIntercept=0),
        )[0]
        for k, which in frames
    ]
    return dataset


def encapsulated(streams, shape, syntax, **tags):
    """An ultrasound data set with one compressed stream for each frame of (rows, columns[, 3])."""
    dataset = image(np.zeros(shape, np.uint8), "RGB" if shape[2:] else "MONOCHROME2", Modality="US", **tags)
    dataset.file_meta.TransferSyntaxUID, dataset.NumberOfFrames = syntax, len(streams)
    dataset.PixelData = encaps.encapsulate(streams)
    dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True
    return dataset
