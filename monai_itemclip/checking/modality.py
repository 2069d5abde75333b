"""Which preprocessing suits a data set, going by a few of its scans."""

import re
import warnings
from collections import Counter
from collections.abc import Sequence

import numpy as np
from monai.bundle import ConfigParser
from monai.data import MetaTensor
from scipy import ndimage

from ..data import StudyLoader
from ..files import shipped
from ..records import Record
from ..transforms import CheckHounsfieldd, FitVolumesd, LoadStudyd, Quantized, Windowd
from ..transforms.geometry import toward

OTHER_CT = "CT"  # of no bundle's body part, such as crops around nodules

_SAMPLE = 12
_NAMED_CT = re.compile(r"(?<![a-z])(nc|ce|ld|hr)?ct(a|pa)?(?![a-z])", re.IGNORECASE)
_LARGEST_HEAD = 35_000  # square millimetres of an axial slice
_WHOLE_FIELD = 150  # mm across; a narrower CT is a crop, which need hold neither air nor soft tissue


def _sample(scan: MetaTensor) -> np.ndarray:
    return scan.as_tensor().numpy()[0][tuple(slice(None, None, max(1, n // 64)) for n in scan.shape[1:])]


def _never_rescaled(values: np.ndarray) -> bool:
    """Stored CT values have air near 0, most tissue in a narrow band near 1024, and bone well above it."""
    dense = values[values > 500]
    if not dense.size or np.mean(np.abs(values) < 350) < 0.05 or np.mean((values > -1100) & (values < -600)) > 0.002:
        return False
    return bool(np.mean((dense > 870) & (dense < 1130)) > 0.6 and dense.max() > 1500)


def is_ct(scan: MetaTensor) -> bool:
    """By its header or, where that does not say, by its name or its values."""
    if scan.meta["kind"] == "picture" or scan.meta["modality"]:
        return scan.meta["modality"] == "CT"
    values = _sample(scan)
    # Phase images and difference maps are negative too, but as much positive.
    air = np.mean(values < -600) > max(0.02, 3 * np.mean(values > 600))
    return bool(_NAMED_CT.search(scan.meta["name"]) or air or _never_rescaled(values))


def _field(scan: MetaTensor) -> float:
    return min(source.length * source.spacing for source in toward(scan, "PL"))


def check_ct_values(scan: MetaTensor) -> None:
    """`CheckHounsfieldd` for a whole field. Of a crop, less can be asked."""
    values = _sample(scan)
    middle = np.median(values)
    if _field(scan) >= _WHOLE_FIELD or middle < -1400 or (values.min() >= 0 and not 1 < middle < 100):
        CheckHounsfieldd()({"image": [scan]})


def _body_part(scan: MetaTensor) -> str:
    """From the middle axial slices: a chest holds lungs, and a head is narrow and has a ring of bone."""
    (up,) = toward(scan, "S")
    volume = np.moveaxis(scan.as_tensor().numpy()[0], up.axis, 0)
    slices = volume[np.linspace(0.35 * up.length, 0.7 * up.length, 5).astype(int)]
    body = np.stack([ndimage.binary_fill_holes(values > -400) for values in slices])
    if _field(scan) < _WHOLE_FIELD or not body.any():
        return OTHER_CT
    area = body.sum() / len(slices) * np.prod([source.spacing for source in toward(scan, "PL")])
    lungs, bone = np.mean(slices[body] < -400), np.mean(slices[body] > 300)
    if area > _LARGEST_HEAD:
        return "chest_ct" if lungs > 0.15 else OTHER_CT
    return "head_ct" if bone > 0.06 and lungs < 0.15 else OTHER_CT


def _modality(scan: MetaTensor) -> str:
    if scan.meta["kind"] == "picture":
        return "ultrasound"
    return _body_part(scan) if is_ct(scan) else "brain_mri"


def guess_modality(records: Sequence[Record]) -> str | None:
    """A bundle's name or OTHER_CT, where two thirds of a sample agree. None if no study of it can be read."""
    votes: Counter[str] = Counter()
    for index in np.unique(np.linspace(0, len(records) - 1, min(_SAMPLE, len(records))).astype(int)):
        with warnings.catch_warnings(action="ignore"):  # the check itself reports warnings and errors
            try:
                scans = LoadStudyd()({"image": records[index].series})["image"]
            except ValueError, OSError:
                continue
        # A radiograph or a PET may come with a study, and be its largest series.
        main = max(scans, key=lambda scan: (scan.meta["kind"] == "volume", scan.meta["modality"] != "PT", scan.numel()))
        votes[_modality(main)] += 1
    for name, count in votes.most_common(1):
        if 3 * count >= 2 * votes.total():
            return name
        if 3 * sum(votes[each] for each in ("head_ct", "chest_ct", OTHER_CT)) >= 2 * votes.total():
            return OTHER_CT
        found = ", ".join(f"{number} like {each}" for each, number in votes.most_common())
        raise ValueError(f"the scans are of several kinds ({found}). Choose the preprocessing with --bundle NAME.")
    return None


def plain_ct_loader() -> StudyLoader:
    """A view of any CT, which no network is meant to train on."""
    fit, window = FitVolumesd("image", (32, 128, 128), fill=-1000), Windowd("image", {"": (-1150, 350)}, "{name}")
    return StudyLoader([LoadStudyd(), fit, window, Quantized()], (8, 16, 16), None)


def bundle_loader(bundle: str | None, config_files: Sequence[str]) -> StudyLoader:
    """The loader of a shipped bundle's train.json, under any overlays; or of the config files alone."""
    files = [str(shipped("bundles") / bundle / "configs" / "train.json")] if bundle else []
    parser = ConfigParser()
    parser.read_config([*files, *config_files])
    if "loader" not in parser:
        raise ValueError(f"{', '.join(config_files)} defines no loader. Give train.json first, or add --bundle NAME.")
    try:
        return parser.get_parsed_content("loader")
    except RuntimeError as error:  # MONAI wraps whatever a component raises
        raise ValueError(
            f"cannot build the loader of {', '.join([*files, *config_files])}: {error.__cause__}"
        ) from error
