import csv
import json
from typing import NamedTuple

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import torch
from hypothesis import HealthCheck, Phase, given, settings, strategies as st
from PIL import Image

from monai_itemclip import readers
from monai_itemclip.cli import main
from monai_itemclip.data import write_manifest
from monai_itemclip.explain import Box, write_explanation
from monai_itemclip.explain.views import View
from monai_itemclip.transforms import SelectSeriesd

from . import markers, tiny


class Case(NamedTuple):
    modality: str
    settings: dict


CASES = [
    Case("brain_mri", {"crop": 0.875, "smooth": True, "preprocessing#transforms#1#upper": 100}),
    Case("head_ct", {"crop": 0.875, "smooth": False}),
    Case("chest_ct", {"spacing": [6, 4, 4], "smooth": True}),
]


def centre_of_peak(values, affine):
    return (affine @ [*np.argwhere(values >= values.max()).mean(0), 1])[:3]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.modality)
@pytest.mark.parametrize("geometry", markers.GEOMETRIES)
@settings(max_examples=2, phases=[Phase.generate], suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(seed=st.integers(0, 10**6))
def test_a_planted_marker_comes_back_within_one_patch(tmp_path, case, geometry, seed):
    random = np.random.default_rng(seed)
    marker = random.choice([-1, 1], 3) * random.uniform(14, 24, 3)
    voxels, affine = markers.volume(geometry, marker, random)
    model = markers.model(case.modality, **case.settings)
    explanation = model.explain(tiny.write_nifti(tmp_path / "scan.nii", voxels, affine), "marker")
    write_explanation(explanation, tmp_path / "out")
    (file,), (heatmap,) = (tmp_path / "out" / "heatmaps").iterdir(), explanation["marker"]
    written = nibabel.load(file)

    assert written.shape == voxels.shape == heatmap.shape[1:]
    np.testing.assert_allclose(written.affine, affine, atol=1e-4)
    np.testing.assert_allclose(written.get_fdata(), heatmap[0], atol=float(explanation.maps["marker"].max()) / 500)
    to_patches = np.linalg.inv(explanation.study.series[0].affine[:3, :3] * model.loader.patch)
    for found in (explanation.findings[0].peak.world, centre_of_peak(written.get_fdata(), written.affine)):
        assert np.abs(to_patches @ (found - marker)).max() < 1


@pytest.mark.parametrize("geometry", ["sagittal", "oblique"])
def test_itk_puts_a_heatmap_where_it_puts_the_scan(tmp_path, geometry):
    scan = tiny.write_nifti(tmp_path / "scan.nii", *markers.volume(geometry))
    write_explanation(markers.model().explain(scan, "marker"), tmp_path / "out")
    source, heatmap = (sitk.ReadImage(path) for path in (scan, *(tmp_path / "out" / "heatmaps").iterdir()))
    for read in (sitk.Image.GetSize, sitk.Image.GetOrigin, sitk.Image.GetSpacing, sitk.Image.GetDirection):
        np.testing.assert_allclose(read(heatmap), read(source), atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_a_tilted_scan_also_comes_on_a_grid_that_itk_can_open(tmp_path, seed):
    voxels, affine = markers.volume("tilted", random=np.random.default_rng(seed))
    scan = tiny.write_nifti(tmp_path / "scan.nii", voxels, affine)
    write_explanation(markers.model().explain(scan, "marker"), tmp_path / "out")
    heatmap, source = (sitk.ReadImage(path) for path in sorted((tmp_path / "out" / "untilted").iterdir()))
    assert (sitk.GetArrayFromImage(source) > -500).sum() == pytest.approx((voxels > -500).sum(), rel=0.02)
    for image, millimetres in ((source, 2), (heatmap, 8)):
        values = sitk.GetArrayFromImage(image).T
        found = image.TransformContinuousIndexToPhysicalPoint(np.argwhere(values > 0.7 * values.max()).mean(0))
        assert np.abs(np.multiply(found, [-1, -1, 1]) - markers.MARKER).max() < millimetres


def test_a_marker_in_a_picture_and_in_one_frame_of_a_loop_comes_back(tmp_path):
    frames = np.full((12, 60, 100), 60, np.uint8) + np.arange(12, dtype=np.uint8)[:, None, None]
    frames[7, 42:50, 12:20] = 255
    first, *rest = map(Image.fromarray, frames)
    first.save(tmp_path / "loop.png", save_all=True, append_images=rest)
    Image.fromarray(frames[7, ::-1]).save(tmp_path / "still.png")
    model = markers.model("ultrasound", (1, 32, 32), (1, 2, 2), None, frames=4)
    for name, peak, files in (("loop", (46, 16, 7), 4), ("still", (14, 16, 0), 1)):
        explanation = model.explain(tmp_path / f"{name}.png", "marker")
        write_explanation(explanation, tmp_path / name)
        (heatmap,), found = explanation["marker"], explanation.findings[0].peak
        pictures = [np.array(Image.open(file)) for file in (tmp_path / name / "heatmaps").iterdir()]
        assert found.world is None and len(pictures) == files and {each.shape for each in pictures} == {(60, 100)}
        for voxel in (found.voxel, centre_of_peak(heatmap[0].numpy(), np.eye(4))):
            assert (np.abs(np.subtract(voxel, peak)) <= [6.25, 6.25, 0]).all()
        assert np.abs(np.argwhere(np.max(pictures, 0) == np.max(pictures)).mean(0) - peak[:2]).max() <= 6.25


def test_each_series_gets_its_own_heatmap_and_a_study_is_read_and_encoded_once(tmp_path, monkeypatch):
    paths = [tiny.write_nifti(tmp_path / f"{name}.nii", *markers.volume(name)) for name in ("sagittal", "tilted")]
    model, calls, read = tiny.model("head_ct"), [], readers.read_series
    expected = model.score(paths, tiny.TEXTS)
    monkeypatch.setattr(readers, "read_series", lambda *sources: calls.append("read") or read(*sources))
    model.network.vision.register_forward_hook(lambda *_: calls.append("encode"))
    explanation = model.explain(paths, tiny.TEXTS)
    write_explanation(explanation, tmp_path / "out", region=Box((5, 5, 5), (9, 9, 9)))
    assert calls == ["read", "encode"]
    assert explanation.scores == pytest.approx(expected, abs=1e-6)
    assert [finding.label for finding in explanation.findings] == sorted(expected, key=expected.get, reverse=True)
    assert [each.shape[1:] for each in explanation[tiny.TEXTS[0]]] == [nibabel.load(path).shape for path in paths]

    both = model.explain(paths, {"glioma": tiny.TEXTS[:2]})
    assert both.scores["glioma"] == pytest.approx(np.mean([expected[text] for text in tiny.TEXTS[:2]]), abs=1e-6)
    torch.testing.assert_close(both.maps["glioma"], sum(explanation.maps[text] for text in tiny.TEXTS[:2]) / 2)


def test_a_slab_thinner_than_a_network_voxel_is_explained_and_shown_in_its_own_plane(tmp_path):
    voxels = np.random.default_rng(0).integers(100, 200, (100, 3, 100)).astype(np.int16)
    scan = tiny.write_nifti(tmp_path / "slab.nii", voxels, np.diag([1, 0.5, 1, 1]))
    explanation = tiny.model().explain(scan, "glioma")
    assert explanation["glioma"][0].max() > 0 and View.of(explanation.scans[0]).voxels.shape == (3, 100, 100, 1)


def test_a_series_that_preprocessing_leaves_out_gets_no_heatmap(tmp_path):
    paths = [tiny.write_nifti(tmp_path / f"{name}.nii", *markers.volume(name)) for name in ("axial", "sagittal")]
    model = markers.model()
    model.loader.preprocessing.insert(1, SelectSeriesd("image", ["sag"]))
    explanation = model.explain(paths, "marker")
    write_explanation(explanation, tmp_path / "out")
    assert [file.name for file in (tmp_path / "out" / "heatmaps").iterdir()] == ["01_marker.1_sagittal.nii.gz"]
    assert np.abs(np.subtract(explanation.findings[0].peak.world, markers.MARKER)).max() < 14


def test_the_peak_is_never_in_the_padding(tmp_path):
    voxels, affine = markers.volume("axial")
    scan = tiny.write_nifti(tmp_path / "narrow.nii", voxels[16:28], affine)
    explanation = tiny.model("brain_mri", air=None).explain(scan, tiny.TEXTS)
    on_scan = explanation.tokens_in(Box((0, 0, 0), voxels[16:28].shape))
    assert not all(on_scan[attention.argmax()] for attention in explanation.maps.values())
    for finding in explanation.findings:
        assert finding.peak.attention == pytest.approx(float(explanation.maps[finding.label][on_scan].max()))


def test_deleting_the_highlighted_patches_costs_more_than_deleting_others(tmp_path):
    scan = tiny.write_nifti(tmp_path / "scan.nii", *markers.volume("oblique"))
    explanation = markers.model("head_ct").explain(scan, "marker")
    check = explanation.deletion("marker")
    assert check.patches == np.ceil(0.05 * len(explanation.study.cells) / 3)  # its three windows go together
    assert check.fall > 0.5 and abs(check.other_fall) < 0.05 and check == explanation.deletion("marker")
    with pytest.raises(ValueError, match="as many other patches"):
        explanation.deletion("marker", fraction=0.6)


def test_the_deletion_check_scores_as_the_network_does_without_those_patches(tmp_path):
    model = tiny.model("brain_mri")
    scan = tiny.write_nifti(tmp_path / "scan.nii", *markers.volume("axial"))
    explanation, seen = model.explain(scan, "left glioma"), []
    model.network.vision.register_forward_hook(lambda _, inputs, __: seen.append(set(inputs[0].cells.tolist())))
    check = explanation.deletion("left glioma", fraction=0.25, draws=2)
    cells = explanation.study.cells
    top = set(cells[explanation.maps["left glioma"].topk(check.patches).indices].tolist())
    assert seen[0] == set(cells.tolist()) - top
    assert all(top <= others and len(others) == len(seen[0]) for others in seen[1:]) and seen[1] != seen[2]


def test_a_region_ranks_what_lies_in_it(tmp_path):
    voxels, affine = markers.volume("sagittal")
    scan = tiny.write_nifti(tmp_path / "scan.nii", voxels, affine)
    explanation = markers.model("head_ct").explain(scan, ["dark", "marker"])
    other_grid, other_affine = markers.volume("oblique")
    mask = tiny.write_nifti(tmp_path / "mask.nii", np.uint8(other_grid == other_grid.max()), other_affine)
    where = np.argwhere(voxels == voxels.max())
    for region in (mask, Box(where.min(0), where.max(0) + 1)):
        assert list(explanation.rank_region(region)) == ["marker", "dark"]
    opposite = np.array(voxels.shape) - 1 - where
    assert list(explanation.rank_region(Box(opposite.min(0), opposite.max(0) + 1))) == ["dark", "marker"]
    assert explanation.rank_region(Box((0, 0, 0), voxels.shape)) == pytest.approx(explanation.scores, abs=1e-5)

    Image.new("L", (8, 8), 255).save(tmp_path / "flat.png")
    for region, cause in {
        Box((0, 0), (4, 4)): "expected a box within",
        Box((0, 0, 0), (4, 4, 999)): "expected a box within",
        Box((0, 0, 0), (4, 4, 4), 1): "series that the study lacks",
        tiny.write_nifti(tmp_path / "empty.nii", 0 * voxels, affine): "is empty",
        tmp_path / "flat.png": "cannot be placed on a volume",
    }.items():
        with pytest.raises(ValueError, match=cause):
            explanation.rank_region(region)


def test_asking_again_replaces_only_the_earlier_answer(tmp_path):
    scan, model = tiny.write_nifti(tmp_path / "scan.nii", *markers.volume("axial")), tiny.model()
    write_explanation(model.explain(scan, "left glioma"), tmp_path / "out")
    (tmp_path / "out" / "heatmaps" / "mine.txt").touch()
    write_explanation(model.explain(scan, "acute infarct"), tmp_path / "out")
    assert {file.name for file in (tmp_path / "out" / "heatmaps").iterdir()} == {
        "mine.txt",
        "01_acute_infarct.1_scan.nii.gz",
    }


@pytest.fixture
def data_set(tmp_path):
    tiny.model().save(tmp_path / "model.pt")
    tiny.write_nifti(tmp_path / "good.nii.gz", *markers.volume("axial"))
    (tmp_path / "cut.nii.gz").write_bytes((tmp_path / "good.nii.gz").read_bytes()[:500])
    studies = {"cut": "cut", "../../=A1": "good", "lost": "lost", "../../=a1": "good"}
    rows = [{"study": name, "series": [{"path": f"{file}.nii.gz", "name": "../T1"}]} for name, file in studies.items()]
    write_manifest(tmp_path / "manifest.jsonl", rows)
    prompts = {"=HYPERLINK(1)": ["left glioma"], "a/b" * 200: ["glioma"], "a\\b" * 200: ["infarct"], "梗塞": ["old"]}
    (tmp_path / "prompts.json").write_text(json.dumps(prompts))
    return tmp_path


@pytest.mark.parametrize("way", ["ask", "bundle"])
def test_a_batch_lists_the_unreadable_finishes_the_rest_and_keeps_text_as_text(data_set, way):
    out, before = data_set / "deep" / "er" / "out", set(data_set.rglob("*"))
    if way == "ask":
        assert main(["ask", str(data_set / "model.pt"), str(data_set), "--out", str(out)]) == 1
    else:
        with pytest.raises(RuntimeError) as raised:
            tiny.run_bundle("brain_mri", "inference", dataset_dir=data_set, output_dir=out, model=data_set / "model.pt")
        assert "2 could not be read" in str(raised.value.__cause__)
    folder = out / "explanations"
    assert all(folder in file.parents for file in set(data_set.rglob("*")) - before if file.is_file())
    assert len(list(folder.glob("*/report.html"))) == 2 and len(list(folder.glob("*/heatmaps/*.nii.gz"))) == 8
    header, *rows = csv.reader((folder / "scores.csv").read_text().splitlines())
    assert header[1] == "'=HYPERLINK(1)" and len(rows) == 2
    for file in folder.glob("*/findings.json"):
        scores = {finding["label"]: finding["score"] for finding in json.loads(file.read_text())["findings"]}
        assert scores["梗塞"] == pytest.approx(float(rows[0][4]), abs=1e-6)
    index = (folder / "index.html").read_text()
    assert "truncated or corrupt" in index and "lost.nii.gz does not exist" in index


def test_ask_takes_scans_apart_or_together(data_set, capsys):
    for name in "ab":
        (data_set / name).mkdir()
        (data_set / name / "t1.nii.gz").write_bytes((data_set / "good.nii.gz").read_bytes())
    ask = ["ask", str(data_set / "model.pt"), *(str(data_set / name / "t1.nii.gz") for name in "ab")]
    ask += ["--prompt", "glioma, left #1 $x"]
    assert main([*ask, "--out", str(data_set / "apart")]) == 0
    assert len(list(data_set.glob("apart/explanations/*/report.html"))) == 2
    box = ["--box", "10", "10", "5", "20", "20", "9"]
    assert main([*ask, *box, "--out", str(data_set / "no")]) == 1
    assert main([*ask, *box, "--together", "--deletion", "--out", str(data_set / "one")]) == 0
    (summary,) = (json.loads(file.read_text()) for file in data_set.glob("one/explanations/*/findings.json"))
    (finding,) = summary["findings"]
    assert len(finding["heatmaps"]) == 2 and finding["deletion"]["patches"] and [*summary["region"]] == [ask[-1]]
    assert (finding["verdict"], finding["probability"]) == (None, None)
    assert f"uncalibrated        {ask[-1]}" in capsys.readouterr().out

    assert main([*ask[:2], str(data_set / "a"), *ask[-2:], "--out", str(data_set / "a")]) == 1
    assert "lies within the scan" in capsys.readouterr().err


def test_no_identifier_in_the_headers_reaches_an_output(tmp_path):
    secrets = {"PatientName": "Quillfeather^Zebedee", "PatientBirthDate": "19470311", "AccessionNumber": "ACC7741903"}
    markers.write_dicom(tmp_path / "export", PatientID="MRN5512876", **secrets)
    tiny.model("head_ct").save(tmp_path / "model.pt")
    arguments = [tmp_path / "model.pt", tmp_path / "export", "--prompt", "infarct", "--out", tmp_path / "out"]
    assert main(["ask", *map(str, arguments)]) == 0
    files = [file for file in (tmp_path / "out").rglob("*") if file.is_file() and file.stat().st_size]
    assert {".html", ".gz", ".json", ".csv"} == {file.suffix for file in files}
    for file in files:
        with nibabel.openers.Opener(file) as stream:
            content = str(file).encode() + stream.read()
        assert not any(word in content for word in (b"Quillfeather", b"Zebedee", b"19470311", b"7741903", b"5512876"))
