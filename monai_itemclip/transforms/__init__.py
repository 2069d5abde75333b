"""MONAI dictionary transforms over a study: a list of MetaTensors, one a series."""

from .augmentation import RandContrastd, RandMirrord, RandSeriesd, RandShiftd, RandTurnd
from .geometry import FitPicturesd, FitVolumesd, ResampleVolumesd
from .intensity import CheckHounsfieldd, Quantized, ScalePercentilesd, Windowd
from .sampling import DiverseSamplingd, RandShortend
from .study import LoadStudyd, SelectSeriesd, StackSeriesd

__all__ = [
    "CheckHounsfieldd",
    "DiverseSamplingd",
    "FitPicturesd",
    "FitVolumesd",
    "LoadStudyd",
    "Quantized",
    "RandContrastd",
    "RandMirrord",
    "RandSeriesd",
    "RandShiftd",
    "RandShortend",
    "RandTurnd",
    "ResampleVolumesd",
    "ScalePercentilesd",
    "SelectSeriesd",
    "StackSeriesd",
    "Windowd",
]
