"""MONAI's own dictionary transforms, listed as they are in augmentation and in preprocessing."""

import json

import numpy as np
import pytest
import torch
from monai import transforms as stock
from monai.data import MetaTensor
from PIL import Image

import monai_itemclip
from monai_itemclip import data, transforms
from monai_itemclip.metrics import Mask
from monai_itemclip.phantoms import write_phantoms
from monai_itemclip.records import Record, SeriesSource
from monai_itemclip.registry import describe, rebuild
from monai_itemclip.transforms.stock import for_studies
from monai_itemclip.transforms.stock_settings import STORABLE

from . import markers, tiny

pytestmark = pytest.mark.filterwarnings("ignore:no word of", "ignore:.*Orientationd")

AXIAL = np.array([[0, 0, 1.0, 0], [0, -1, 0, 0], [-1, 0, 0, 0], [0, 0, 0, 1]])  # toward inferior, posterior, right
SAGITTAL = np.array([[1.0, 0, 0, 0], [0, 0, -1, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
PICTURE = np.eye(4)[[1, 2, 0, 3]]
HALF_TURN = {"prob": 1, "rotate_range": [(np.pi, np.pi), 0, 0]}
RANDOM = [
    stock.RandAffined("image", prob=1, rotate_range=[0.3, 0.1, 0.1], scale_range=[0.1] * 3),
    stock.RandRotated("image", range_x=0.3, prob=1),
    stock.RandZoomd("image", prob=1, min_zoom=0.7, max_zoom=1.4),
    stock.Rand3DElasticd("image", (2, 3), (5, 20), prob=1),
    stock.RandGridDistortiond("image", prob=1, distort_limit=0.2),
    stock.RandGaussianNoised("image", prob=1),
    stock.RandGaussianSmoothd("image", prob=1),
    stock.RandAdjustContrastd("image", prob=1),
    stock.RandScaleIntensityd("image", 0.3, prob=1),
    stock.RandShiftIntensityd("image", 0.2, prob=1),
    stock.RandBiasFieldd("image", prob=1),
    stock.RandCoarseDropoutd("image", 3, 4, prob=1),
    stock.RandGibbsNoised("image", prob=1),
    stock.RandLambdad("image", lambda image: image * torch.rand(())),
    stock.Compose([stock.SpatialPadd("image", [12, 22, 22]), stock.RandSpatialCropd("image", tiny.SHAPE)]),
    stock.OneOf([stock.RandRicianNoised("image", prob=1, std=0.1), stock.RandHistogramShiftd("image", prob=1)]),
    stock.SomeOf([transforms.RandContrastd("image"), stock.RandGaussianNoised("image", prob=1)], num_transforms=2),
]


def marked(affine=AXIAL, name="T1"):
    """A bright marker in the first columns: on the left, if the series is axial."""
    picture = affine is PICTURE
    voxels = torch.full((3, 1, 16, 16) if picture else (1, *tiny.SHAPE), 60, dtype=torch.uint8)
    voxels[:, :, 6:10, 2:5] = 255
    return MetaTensor(voxels, torch.tensor(affine), {"name": name, "kind": "picture" if picture else "volume"})


def augmented(transform, study, findings=(), seed=0, **more):
    pipeline = stock.Compose(for_studies(transform, augmenting=True)).set_random_state(seed)
    return pipeline({"image": study, "findings": list(findings), **more})


def side(series):
    return "Left" if (series.as_tensor() > 200).nonzero()[:, 3].float().mean() < 7.5 else "Right"


@pytest.mark.parametrize("transform", RANDOM, ids=lambda transform: type(transform).__name__)
def test_an_augmentation_follows_the_seed_and_step_and_is_one_for_all_series(tmp_path, transform):
    path = tiny.write_nifti(tmp_path / "scan.nii", np.random.default_rng(0).random((16, 16, 8), np.float32), np.eye(4))
    record = Record("a", (SeriesSource(str(path), "T1"), SeriesSource(str(path), "T2")), findings=("Left glioma.",))
    loader = tiny.model(air=None).loader
    dataset = data.StudyDataset([record], loader, augmentation=[transform])
    first, other, again = (dataset[0, 1, step] for step in (5, 6, 5))
    assert torch.equal(first.patches, again.patches) and not torch.equal(first.patches, other.patches)
    assert first.patches.dtype == torch.uint8 and first.records[0].findings == record.findings
    assert torch.equal(*first.patches.chunk(2)) or isinstance(transform, stock.SomeOf)  # our contrast is by series


def test_intensities_run_from_0_to_1():
    (out,) = augmented(stock.ShiftIntensityd("image", 0.2), [marked()])["image"]
    assert out.unique().tolist() == [111, 255]
    with pytest.warns(UserWarning, match="far outside 0 to 1"):
        augmented(stock.NormalizeIntensityd("image"), [marked()])


def test_the_chance_of_a_draw_does_not_bias_it():
    shift = stock.RandShiftIntensityd("image", 0.2, prob=0.5)
    lowest = [int(augmented(shift, [marked()], seed=seed)["image"][0].min()) for seed in range(20)]
    assert min(lowest) < 60 < max(lowest)


@pytest.mark.parametrize(
    "mirror",
    [
        stock.RandFlipd("image", 1, 2),
        stock.Flipd("image", -1),
        stock.Affined("image", scale_params=[1, 1, -1], rotate_params=[0.2, 0, 0]),
        stock.Orientationd("image", "IPL"),
        stock.Lambdad("image", lambda image: torch.from_numpy(image.numpy()[..., ::-1].copy())),
        stock.OneOf([stock.Compose([stock.RandFlipd("image", 1, 2, lazy=True)], lazy=True)]),
    ],
)
def test_a_mirror_swaps_known_words_and_is_undone_for_others(mirror):
    out = augmented(mirror, [marked(), marked(name="LEFT_IAC")], ["Left infarct."])
    assert [*map(side, out["image"]), *out["findings"]] == ["Right", "Right", "Right infarct."]
    assert out["image"][1].meta["name"] == "RIGHT_IAC" and np.array_equal(out["image"][0].affine, AXIAL)
    for study, finding in [
        ([marked()], "Infarkt links"),
        ([marked(name="IAC_L")], "Left infarct."),
        ([marked(), marked(SAGITTAL)], "Left infarct."),
    ]:
        out = augmented(mirror, study, [finding])
        assert out["findings"] == [finding] and all(map(torch.equal, out["image"], study, strict=True))


@pytest.mark.parametrize(
    "turn",
    [
        stock.RandFlipd("image", 1, 1),
        stock.Rotate90d("image", 1, (1, 2)),
        stock.RandAffined("image", **HALF_TURN),
        stock.Rand3DElasticd("image", (2, 3), (1, 2), **HALF_TURN),
        stock.Transposed("image", (0, 1, 3, 2)),
    ],
)
def test_a_turn_needs_words_without_side_or_direction(turn):
    (series := marked())[0, :, :3] = 0
    for finding, moves in [("Left infarct.", False), ("Posterior shadowing", False), ("Nodule", True)]:
        out = augmented(turn, [series], [finding])
        assert out["findings"] == [finding] and torch.equal(out["image"][0], series) != moves


def test_sides_stay_true_through_any_pipeline():
    small_turns = [stock.Rotated("image", [0.5, 0, 0])] * 6
    steps = [stock.RandAxisFlipd("image", 0.7), stock.RandRotate90d("image", 0.5, spatial_axes=(1, 2))]
    steps += [transforms.RandMirrord("image"), stock.RandAffined("image", prob=0.5, rotate_range=[3.2, 0, 0])]
    found = set()
    for seed, pipeline in enumerate([small_turns, *[stock.RandomOrder(steps)] * 25]):
        out = augmented(pipeline, [marked()], ["Left infarct."], seed)
        found.add((side(out["image"][0]), *out["findings"]))
    assert found == {("Left", "Left infarct."), ("Right", "Right infarct.")}


def test_changing_intensity_is_no_mirror():
    out = augmented(stock.Lambdad("image", lambda image: 1 - image), [marked()], ["Left infarct."])
    assert out["findings"] == ["Left infarct."] and torch.equal(out["image"][0], 255 - marked())


@pytest.mark.parametrize("axis", [1, 2, -1])
def test_a_picture_is_mirrored_only_without_a_side(axis):
    for finding, expected in [("Left breast mass", "Left"), ("Posterior shadowing", "Right")]:
        out = augmented(stock.RandFlipd("image", 1, axis), [marked(PICTURE)], [finding])
        assert (side(out["image"][0]), out["findings"], out["image"][0].shape) == (expected, [finding], (3, 1, 16, 16))


@pytest.mark.parametrize("finding", ["Left infarct.", "Infarkt links"])
@pytest.mark.parametrize("affine", [AXIAL, PICTURE])
def test_masks_follow_as_keys(finding, affine):
    mask = (marked(affine)[:1] > 200).to(torch.uint8)
    keys, size = ["image", "mask", "masks"], [4, 12, 12] if affine is AXIAL else [12, 12]
    move = stock.RandAffined(keys, size, 1, scale_range=[0] * (len(size) - 1) + [(-2, -2)], mode="nearest")
    out = augmented(move, [marked(affine), marked(affine)], [finding], mask=mask, masks=[mask])
    assert out["image"][0].shape[2:] == (12, 12) and len(out["masks"]) == 1
    for moved in (out["mask"], *out["masks"]):
        assert torch.equal(moved == 1, out["image"][1][:1] > 200)


def inserted(model, place, *steps):
    own = model.loader.preprocessing
    model.loader = data.StudyLoader([*own[:place], *steps, *own[place:]], model.loader.patch, model.loader.air)
    return model


@pytest.mark.parametrize(
    ("place", "steps"),
    [
        (1, [stock.Orientationd("image", "LIP"), stock.Spacingd("image", (3, 3, 3))]),
        (1, [stock.Transposed("image", (0, 3, 1, 2))]),
        (4, [stock.Flipd("image", 2), stock.Rotate90d("image", 1, (1, 2))]),
        (5, [stock.Affined("image", rotate_params=[0.6, 0, 0], translate_params=[0, 2, -2], padding_mode="zeros")]),
        (
            5,
            [
                stock.SpatialCropd("image", roi_start=[0, 2, 0], roi_end=[16, 26, 24]),
                stock.Resized("image", [16, 32, 32]),
            ],
        ),
    ],
)
def test_heatmaps_and_masks_follow_preprocessing(tmp_path, place, steps):
    voxels, affine = markers.volume("axial")
    scan = tiny.write_nifti(tmp_path / "scan.nii", voxels, affine)
    model = inserted(markers.model(), place, *steps)
    explanation = model.explain(scan, "marker")
    assert np.linalg.norm(np.subtract(explanation.findings[0].peak.world, markers.MARKER)) < 12
    mask = Mask(
        str(tiny.write_nifti(tmp_path / "mask.nii", (voxels > 999).astype(np.uint8), affine)), explanation.study
    )
    assert (mask.peak(explanation.maps["marker"]) & mask.touched).any()


def test_a_pictures_mask_follows_a_crop_through_the_cache(tmp_path):
    pixels = np.zeros((40, 64), np.uint8)
    pixels[8:16, 40:48] = 255
    Image.fromarray(pixels).save(path := tmp_path / "picture.png")
    crop = stock.SpatialCropd("image", roi_start=[0, 24], roi_end=[32, 56])
    model = tiny.model("ultrasound", (1, 16, 16), (1, 4, 4), None)
    loader = inserted(inserted(model, 2, stock.Rotate90d("image")), 1, crop).loader
    dataset = data.StudyDataset([Record("a", (SeriesSource(str(path)),))], loader, tmp_path / "cache")
    for study in (dataset[0], dataset[0]):
        bright = study.patches.flatten(1).float().mean(1) > 128
        assert bright.sum() == 1 and torch.equal(Mask(str(path), study).touched, bright)


NEEDED = {
    "AdjustContrastd": [2],
    "BorderPadd": [2],
    "CenterScaleCropd": [0.8],
    "CenterSpatialCropd": [(4, 6, 8)],
    "ClipIntensityPercentilesd": [1, 90],
    "CropForegroundd": ["image"],
    "DivisiblePadd": [7],
    "MedianSmoothd": [1],
    "GaussianSmoothd": [0.7],
    "Orientationd": ["LIP"],
    "ResizeWithPadOrCropd": [(9, 9, 20), "edge"],
    "Resized": [(9, 9, 20), "all", "trilinear"],
    "Rotated": [(0.3, 0.1, 0)],
    "ScaleIntensityRangePercentilesd": [1, 99, 0, 1],
    "ScaleIntensityRanged": [0, 99, 0, 1, True],
    "ShiftIntensityd": [0.1],
    "Spacingd": [(1.5, 2, 2.5)],
    "SpatialCropd": [(4, 8, 8), (4, 6, 6)],
    "SpatialPadd": [(9, 20, 20), "end"],
    "StdShiftIntensityd": [0.1],
    "ThresholdIntensityd": [99],
    "Transposed": [(0, 2, 3, 1)],
    "Zoomd": [1.3],
}


@pytest.mark.parametrize("name", STORABLE)
def test_a_storable_transform_is_rebuilt_from_plain_data(name):
    step = transforms.EachSeriesd(getattr(stock, name)("image", *NEEDED.get(name, ())), augmenting=False)
    again = rebuild(json.loads(json.dumps(describe(step))))
    (first,), (second,) = (each({"image": [marked()]})["image"] for each in (step, again))
    assert torch.equal(first, second) and torch.equal(first.affine, second.affine) and describe(again) == describe(step)


def test_a_model_file_names_nothing_that_runs_code_or_writes_files():
    for step in (stock.Lambdad("image", abs), stock.CropForegroundd("image", "image", lambda image: image > 9)):
        with pytest.raises(ValueError, match="cannot be stored"):
            describe(data.StudyLoader([step], tiny.PATCH, None))
    with pytest.raises(ValueError, match="may not name the transform 'SaveImaged'"):
        rebuild({"_part_": "EachSeriesd", "transform": {"name": "SaveImaged", "arguments": {"keys": "image"}}})


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (stock.RandFlipd("image"), "move it to augmentation"),
        (stock.OneOf([stock.Flipd("image")]), "move it to augmentation"),
        (stock.GridDistortiond("image", 2, [(1, 1.4, 0.7)] * 3), "bends the scan"),
        (stock.CenterSpatialCropd("image", [8, 15, 15]), "divide into patches"),
        (stock.CenterSpatialCropd("image", [8, 12, 12]), "expected a grid of"),
        (stock.Lambdad("image", lambda image: image / 0), "not finite"),
    ],
)
def test_preprocessing_that_cannot_work_is_refused(tmp_path, step, message):
    scan = tiny.write_nifti(tmp_path / "scan.nii", *markers.volume("axial"))
    with pytest.raises(ValueError, match=message):
        inserted(tiny.model(), 9, step).score(scan, "glioma")


def test_training_with_stock_transforms_is_the_same_with_workers(tmp_path):
    def listed(name, **arguments):
        return {"_target_": f"monai.transforms.{name}", "keys": "image", **arguments}

    write_phantoms("head_ct", tmp_path / "data", studies=10, seed=0)
    either = [listed("RandGaussianNoised", prob=1), listed("RandAffined", prob=1, rotate_range=[0.2, 0, 0])]
    settings = tiny.QUICK | {"dataset_dir": tmp_path / "data", "val_split": None, "epochs": 1, "atlas": False}
    settings["augmentation"] = [listed("RandFlipd", prob=0.5, spatial_axis=2)]
    settings["augmentation"] += [{"_target_": "monai.transforms.OneOf", "transforms": either}]
    settings |= {"image_shape": [8, 16, 16], "preprocessing#transforms#1": listed("GaussianSmoothd", sigma=0.5)}
    scores, scan = [], data.read_manifest(tmp_path / "data")[0].series
    for workers in (0, 1):
        tiny.run_bundle("head_ct", "train", "small", **settings, output_dir=tmp_path / f"{workers}", workers=workers)
        model = monai_itemclip.load(tmp_path / f"{workers}" / "model.pt")
        scores.append(model.score(scan, "haematoma"))
    assert scores[0] == scores[1] and model.loader.preprocessing[1].transform.converter.sigma == 0.5
