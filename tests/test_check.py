import json

import nibabel
import numpy as np
import pytest
import torch
from PIL import Image

from monai_itemclip import readers
from monai_itemclip.checking.contact_sheet import HEADING, TILE, study_strip
from monai_itemclip.checking.modality import bundle_loader, guess_modality
from monai_itemclip.cli import main
from monai_itemclip.data import StudyDataset, default_cache_dir, read_manifest, write_manifest
from monai_itemclip.phantoms import write_phantoms

from . import markers, tiny

SMALL = tiny.config_files("head_ct", "train", "small")


def row(name, split="train", **fields):
    return {"study": name, "split": split, "series": [{"path": f"{name}.nii"}], "normal": True, **fields}


@pytest.fixture(scope="module")
def heads(tmp_path_factory):
    return write_phantoms("head_ct", tmp_path_factory.mktemp("heads") / "data", 3, 0).parent


@pytest.mark.parametrize("modality", ["head_ct", "chest_ct", "brain_mri", "ultrasound"])
def test_the_modality_of_phantoms_is_found(tmp_path, modality):
    assert guess_modality(read_manifest(write_phantoms(modality, tmp_path / "data", 2, 1))) == modality


@pytest.mark.parametrize(
    ("name", "modality"), [("glioma_mri", "brain_mri"), ("breast_ultrasound", "ultrasound"), ("lung_nodules", "CT")]
)
def test_the_modality_of_real_scans_is_found(shared, name, modality):
    assert guess_modality(read_manifest(shared / "data" / name)) == modality


def test_scans_of_several_kinds_need_a_choice(tmp_path, heads, capsys):
    Image.new("L", (9, 9)).save(tmp_path / "a.png")
    paths = [str(tmp_path / "a.png"), read_manifest(heads)[0].series[0].path]
    write_manifest(tmp_path / "manifest.jsonl", [{"study": path, "series": [{"path": path}]} for path in paths])
    assert main(["check", str(tmp_path)]) == 1
    assert "--bundle NAME" in capsys.readouterr().err


def test_training_finds_the_cache_filled(heads, tmp_path, monkeypatch, capsys):
    assert default_cache_dir(heads, tmp_path) == str(tmp_path / "cache")
    assert main(["check", str(heads), "--config_file", str(SMALL)]) == 0  # as training takes them
    assert "Opened 3 of 3 studies. Problems: 0." in capsys.readouterr().out and (heads / "contact_sheet.png").exists()
    records, loader = read_manifest(heads), bundle_loader(None, SMALL)
    expected = loader(records[0].series)
    monkeypatch.delattr(readers.study, "_read")
    found = StudyDataset(records, loader, default_cache_dir(heads, tmp_path))[0]
    assert torch.equal(found.patches, expected.patches)


def test_a_radiograph_before_a_ct_does_not_spoil_its_mask(tmp_path, capsys):
    voxels, affine = markers.volume("axial")
    Image.new("L", (9, 9)).save(tmp_path / "a.png")
    tiny.write_nifti(tmp_path / "a.nii", voxels, affine)
    tiny.write_nifti(tmp_path / "mask.nii", (voxels > 999).astype(np.uint8), affine)
    for mask, status in [("mask.nii", 0), ("a.png", 1)]:
        study = row("a", series=[{"path": "a.png"}, {"path": "a.nii"}], masks={"marker": mask})
        write_manifest(tmp_path / "manifest.jsonl", [study])
        assert main(["check", str(tmp_path), "--bundle", "head_ct", "--config_file", SMALL[1]]) == status
    assert "a.png cannot be placed on a volume" in "".join(capsys.readouterr())


def test_a_read_only_data_set_is_left_alone(tmp_path, monkeypatch):
    (data := tmp_path / "data").mkdir()
    tiny.write_nifti(data / "a.nii", *markers.volume("axial"))
    write_manifest(data / "manifest.jsonl", [row("a")])
    data.chmod(0o555)
    monkeypatch.chdir(tmp_path)
    assert main(["check", "data", "--bundle", "head_ct", "--config_file", SMALL[1]]) == 0
    assert {file.name for file in data.iterdir()} == {"a.nii", "manifest.jsonl"}
    assert {file.name for file in (tmp_path / "output").iterdir()} == {"cache", "contact_sheet.png"}


@pytest.mark.parametrize("workers", ["0", "1"])
def test_all_problems_are_reported_at_once(tmp_path, capsys, workers):
    voxels, affine = markers.volume("axial")
    far = affine + np.outer([500, 0, 0, 0], [0, 0, 0, 1])
    files = {"good": voxels, "copy": voxels, "raw": voxels + 1024, "masked": voxels[::-1], "silent": voxels[:, ::-1]}
    for name, values in {**files, "empty": 0 * voxels}.items():
        tiny.write_nifti(tmp_path / f"{name}.nii", values, affine)
    tiny.write_nifti(tmp_path / "far.nii", voxels, far)
    (tmp_path / "cut.nii").write_bytes((tmp_path / "good.nii").read_bytes()[:900])
    masks = {"a": "far.nii", "b": "cut.nii", "c": "empty.nii", "d": "empty.nii"}
    rows = [row("good"), row("copy", "test"), row("raw"), row("silent", normal=False), row("odd", "holdout")]
    rows += [row("two", series=[{"path": "cut.nii"}, {"path": "gone.nii"}], masks={"a": "nowhere.nii"})]
    write_manifest(tmp_path / "manifest.jsonl", [*rows, row("masked", masks=masks, labels={"c": 1, "d": 0})])
    assert main(["check", str(tmp_path), "--config_file", *SMALL, "--workers", workers]) == 1
    errors = [line for line in capsys.readouterr().err.splitlines() if line.startswith("error: ")]
    expected = [
        ("'odd'", "holdout"),
        ("prompts.json", "does not exist"),
        ("'copy'", "same voxels as study 'good'"),
        ("'raw'", "expected Hounsfield units"),
        ("'silent'", "has no findings"),
        ("'two'", "cut.nii is truncated"),
        ("'two'", "gone.nii does not exist"),
        ("'two'", "nowhere.nii does not exist"),
        ("mask 'a'", "lies outside"),
        ("mask 'b'", "truncated"),
        ("mask 'c'", "is empty"),
    ]
    for line, parts in zip(errors, expected, strict=True):
        assert all(part in line for part in parts)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("AX", lambda values: values + 1024),
        ("AX", lambda values: values - 1024),
        ("head_CT", lambda values: (values.clip(0, 80) / 80).astype(np.float32)),
    ],
    ids=["never rescaled", "rescaled twice", "normalised"],
)
def test_ct_that_is_not_in_hounsfield_units_is_an_error_with_no_option(heads, tmp_path, capsys, name, change):
    source = nibabel.load(read_manifest(heads)[0].series[0].path)
    tiny.write_nifti(tmp_path / "a.nii", change(np.asarray(source.dataobj)), source.affine)
    write_manifest(tmp_path / "manifest.jsonl", [row("a", series=[{"path": "a.nii", "name": name}])])
    (tmp_path / "prompts.json").write_text(json.dumps({"a": ["b"]}))
    assert main(["check", str(tmp_path)]) == 1
    assert "expected Hounsfield units" in capsys.readouterr().err


@pytest.mark.parametrize(("modality", "left_edge"), [("head_ct", "L"), ("chest_ct", "R")])
def test_the_sheet_marks_the_sides_as_the_network_has_them_and_shades_dropped_patches(
    tmp_path, monkeypatch, modality, left_edge
):
    voxels, affine = markers.volume("axial")
    voxels[:14][voxels[:14] > -1000] = 300  # the patient's left is bright
    loader = markers.model(modality, air=0.23, spacing=[7, 5, 5], crop=1.3).loader
    series, drawn = loader.read(tiny.write_nifti(tmp_path / "a.nii", voxels, affine)), {}
    monkeypatch.setattr(
        "monai_itemclip.checking.contact_sheet._text", lambda _, at, text, *__: drawn.update({text: at})
    )
    tile = np.array(study_strip("a", series, loader.pack(series)))[HEADING:, TILE : 2 * TILE].astype(int)
    assert (drawn["L"][0] < drawn["R"][0]) == (left_edge == "L")
    assert abs(np.nonzero(tile.min(2) > 220)[1].mean() - drawn["L"][0]) < TILE / 3
    blue = tile[..., 2] - tile[..., 0] > 40
    assert blue[8, 8] and not blue[TILE // 2, TILE // 2]
