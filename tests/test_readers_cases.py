"""The hard scans of the reference material, against values worked out from their headers and bytes."""

import json
import warnings

import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from monai_itemclip.readers import read_study

from .conftest import SHARED

EXPECTED = SHARED / "scans" / "expected.json"
CASES = json.loads(EXPECTED.read_text())["cases"] if EXPECTED.exists() else {"absent": {}}
REFUSED = {
    "ct_truncated_slice": "I50 is truncated",
    "ct_bolus_not_volume": "single position",
    "mr_mosaic": "mosaic",
    "non_images": "not an image",
    "nii_qform_sform_flip": "mirror images",
    "nii_no_orientation": "left and right are unknown",
}
WARNED = {
    "ct_plain_clutter": ["DIRFILE", ".DS_Store", "._I10", "README.TXT"],
    "ct_study_tree": ["S1000", "S4010", "DICOMDIR", "DIRFILE"],
    "ct_localizer_flat": ["localizer", "I0"],
    "ct_missing_slices": ["missing", "20.0 mm"],
    "nii_nan": ["153 voxels are NaN"],
}


def value_at(series, ras):
    index = np.linalg.solve(series.affine.numpy(), [*ras, 1])[:3]
    assert np.all(index > -0.01) and np.all(index < np.array(series.shape[1:]) - 0.99)
    if np.abs(index - index.round()).max() < 0.01:  # the probes' positions are rounded
        index = index.round()
    return map_coordinates(series.numpy()[0], index[:, None], output=float, order=1, mode="nearest")[0]


def matches(series, expected):
    if series.meta["kind"] == "picture":
        shape = (3 if expected["colour"] else 1, expected["rows"], expected["cols"], expected["frames"])
        assert series.shape == shape
        values = [series.numpy()[:, probe["row"], probe["col"], probe["frame"]] for probe in expected["probes"]]
    else:
        corners = series.affine.numpy() @ np.array([[0, 0, 0, 1], [*(np.array(series.shape[1:]) - 1), 1]]).T
        ends = sorted([expected["first_voxel_ras"], expected["last_voxel_ras"]])
        if not np.allclose(sorted(corners[:3].T.tolist()), ends, atol=0.02):
            return False
        values = [value_at(series, probe["ras"]) for probe in expected["probes"]]
        if "padding" in expected and value_at(series, expected["padding"]["ras"]) != pytest.approx(-1024):
            return False
    pairs = zip(values, expected["probes"], strict=True)
    return all(np.abs(value - np.array(probe["value"])).max() <= probe["tol"] for value, probe in pairs)


@pytest.mark.parametrize("name", CASES)
def test_case(shared, name):
    case = CASES[name]
    path = shared / "scans" / case["input"]
    if name in REFUSED:
        assert case["outcome"] in ("refuse", "read_or_refuse")
        with pytest.raises(ValueError, match=REFUSED[name]):
            read_study(path)
        return
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = read_study(path)
    said = " ".join(str(warning.message) for warning in caught)
    assert all(word in said for word in WARNED[name]) if name in WARNED else not said
    assert len({series.meta["name"] for series in found}) == len(found) == case["usable_series"]
    assert {series.meta["kind"] for series in found} == {case["kind"]}
    assert all(series.numpy().dtype in (np.uint8, np.int16, np.float32) and series.isfinite().all() for series in found)
    for expected in case["series"]:
        assert any(matches(series, expected) for series in found), expected.get("label")
