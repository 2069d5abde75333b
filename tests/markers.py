"""Scans with a bright marker at a known place, and a network that looks for it."""

import numpy as np
import pydicom
import torch
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid
from scipy.spatial.transform import Rotation
from torch import nn

from monai_itemclip.data import StudyLoader
from monai_itemclip.model import Model
from monai_itemclip.networks import CrossAttention, ItemCLIP
from monai_itemclip.structures import Embeddings

from . import tiny

MARKER = (-22.0, 18.0, 19.0)  # RAS millimetres: on the patient's left, in front and above
GEOMETRIES = {
    "axial": np.diag([2.5, 2.5, 4]),
    "sagittal": np.array([[0, 0, 4], [2.5, 0, 0], [0, 2.5, 0]]),
    "coronal": np.diag([2.5, 4, 2.5]),
    "oblique": Rotation.from_euler("xyz", [65, 15, -20], degrees=True).as_matrix() * [2.5, 2.5, 4],
    "tilted": np.array([[2.5, 0, 0], [0, 2.3, 0], [0, -0.9, 4]]),
    "anisotropic": np.diag([1.5, 3.5, 8]),
}


def volume(geometry, marker=MARKER, random=None):
    """A ball of tissue in air, in Hounsfield units. With `random`, its axes are stored in any order and direction."""
    axes = GEOMETRIES[geometry]
    if random is not None:
        axes = axes[:, random.permutation(3)] * random.choice([-1, 1], 3)
    shape = np.ceil(112 / np.linalg.norm(axes, axis=0)).astype(int)
    affine = np.eye(4)
    affine[:3] = np.column_stack([axes, -axes @ (shape - 1) / 2])
    world = np.moveaxis(np.indices(shape), 0, -1) @ axes.T + affine[:3, 3]
    voxels = np.where(np.linalg.norm(world, axis=3) < 52, 10, -1000).astype(np.int16)
    voxels[np.linalg.norm(world - marker, axis=3) < 7] = 1500
    return voxels, affine


class _Brightness(nn.Module):
    def forward(self, batch):
        means = batch.patches.flatten(1).float().mean(1)
        lengths = [series.length for series in batch.series]
        usual = torch.cat([own.quantile(0.9).expand(len(own)) for own in means.split(lengths)])
        bright = ((means - usual) / 12).clamp(0, 30) - 1
        tokens = torch.stack([bright, -bright, 5 + 0 * bright, -5 + 0 * bright], 1)
        return Embeddings(tokens[:1], tokens, batch.lengths)


class _Words(nn.Module):
    def forward(self, texts):
        return torch.tensor([[1.0, -1, 0, 0] if "marker" in text else [-1.0, 1, 0, 0] for text in texts])


def model(modality="head_ct", shape=(16, 32, 32), patch=(2, 4, 4), air=0.08, **settings):
    """Real preprocessing and attention. A prompt with "marker" in it attends to bright patches, and others do not."""
    attention = CrossAttention(4, 1)
    with torch.no_grad():
        for linear, gain in ((attention.query, 6), (attention.key, 1), (attention.value, 1), (attention.out, 1)):
            linear.weight.copy_(gain * torch.eye(4))
    loader = StudyLoader(tiny.preprocessing(modality, image_shape=list(shape), **settings), patch, air)
    return Model(ItemCLIP(_Brightness(), _Words(), attention), loader).eval()


def write_dicom(folder, **tags):
    """The axial volume as a CT series."""
    voxels, affine = volume("axial")
    folder.mkdir()
    study, series = generate_uid(), generate_uid()
    for number in range(voxels.shape[2]):
        file = pydicom.Dataset()
        file.file_meta = pydicom.dataset.FileMetaDataset()
        file.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        file.set_pixel_data(np.ascontiguousarray(voxels[..., number].T), "MONOCHROME2", 16)
        file.update({"SOPClassUID": CTImageStorage, "StudyInstanceUID": study, "SeriesInstanceUID": series, **tags})
        file.update({"Modality": "CT", "RescaleSlope": 1, "RescaleIntercept": 0, "InstanceNumber": number + 1})
        file.ImageOrientationPatient, file.PixelSpacing = [-1, 0, 0, 0, -1, 0], [2.5, 2.5]
        file.ImagePositionPatient = ((affine @ [0, 0, number, 1])[:3] * [-1, -1, 1]).tolist()
        file.save_as(folder / f"IM{number}", enforce_file_format=True)
