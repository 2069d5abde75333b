from ..data.texts import DiverseSamplingd as DiverseSamplingd, RandShortend as RandShortend
from .augmentation import (
    RandContrastd as RandContrastd,
    RandMirrord as RandMirrord,
    RandSeriesd as RandSeriesd,
    RandShiftd as RandShiftd,
    RandTurnd as RandTurnd,
)
from .geometry import FitPicturesd as FitPicturesd, FitVolumesd as FitVolumesd, ResampleVolumesd as ResampleVolumesd
from .intensity import (
    CheckHounsfieldd as CheckHounsfieldd,
    Quantized as Quantized,
    ScalePercentilesd as ScalePercentilesd,
    Windowd as Windowd,
)
from .stock import EachSeriesd as EachSeriesd
from .study import LoadStudyd as LoadStudyd, SelectSeriesd as SelectSeriesd, StackSeriesd as StackSeriesd
