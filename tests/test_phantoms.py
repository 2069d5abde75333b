import json
import re
import subprocess
import sys
from collections import Counter

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given, strategies as st
from PIL import Image

from monai_itemclip.cli import main
from monai_itemclip.phantoms import MODALITIES, brain_mri, head_ct, write_phantoms
from monai_itemclip.phantoms.drawing import Grid, random_pose

STUDIES = 70
VOLUMES = ("brain_mri", "head_ct", "chest_ct")


def read_rows(folder):
    return [json.loads(line) for line in (folder / "manifest.jsonl").read_text().splitlines()]


def read_files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def read_voxels(path):
    return np.asarray(Image.open(path) if path.suffix == ".png" else nib.load(path).dataobj)


def world_points(path, select=lambda voxels: voxels > 0):
    return nib.affines.apply_affine(nib.load(path).affine, np.argwhere(select(read_voxels(path))))


def values_at(path, points):
    voxels = np.rint(nib.affines.apply_affine(np.linalg.inv(nib.load(path).affine), points)).astype(int)
    image = read_voxels(path)
    return image[tuple(np.clip(voxels, 0, np.array(image.shape) - 1).T)]


def findings_of(modality):
    return {finding.label: finding for kind in MODALITIES[modality].KINDS for finding in kind.findings}


def words(*texts):
    return set(re.findall(r"\w+", " ".join(texts).lower()))


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    folders = {name: write_phantoms(name, tmp_path_factory.mktemp(name), STUDIES, 1).parent for name in MODALITIES}
    return {name: (folder, read_rows(folder)) for name, folder in folders.items()}


@pytest.mark.parametrize("modality", MODALITIES)
def test_findings_labels_and_masks_agree(sets, modality):
    folder, rows = sets[modality]
    prompts = json.loads((folder / "prompts.json").read_text())
    label_of = {text: label for label, finding in findings_of(modality).items() for text in finding.wordings}
    assert Counter(row["split"] for row in rows) == {"train": 49, "val": 7, "test": 14}
    assert len({row["patient"] for row in rows}) == STUDIES
    assert len({row["source"] for row in rows}) == 3
    assert 3 <= sum(row["normal"] for row in rows) <= 20
    for row in rows:
        present = sorted(label for label, value in row["labels"].items() if value)
        assert list(row["labels"]) == list(prompts)
        assert present == sorted(row["masks"]) == sorted(label_of[text] for text in row["findings"])
        assert len(present) <= 5
        assert row["normal"] == (not present)
        first = folder / row["series"][0]["path"]
        assert first.name.startswith(row["series"][0]["name"] + ".")
        masks = [read_voxels(folder / path) > 0 for path in row["masks"].values()]
        assert np.max(sum(masks)) <= 1
        for mask, path in zip(masks, row["masks"].values(), strict=True):
            assert mask.sum() >= 4
            assert mask.shape == read_voxels(first).shape[: mask.ndim]
            if modality in VOLUMES:
                np.testing.assert_array_equal(nib.load(folder / path).affine, nib.load(first).affine)


@pytest.mark.parametrize("modality", MODALITIES)
def test_prompts_are_new_sentences_of_trained_words(modality):
    findings = findings_of(modality)
    trained = {text for finding in findings.values() for text in finding.wordings}
    assert len(MODALITIES[modality].KINDS) >= 8
    for label, finding in findings.items():
        assert not trained & set(finding.prompts)
        assert words(*finding.prompts) <= words(*finding.wordings)
        for text in finding.prompts + finding.wordings:
            assert words(text) & {"left", "right"} == words(label) & {"left", "right"}
        if finding.side == "left":
            mirrored = [text.replace("left", "right").replace("Left", "Right") for text in finding.wordings]
            assert mirrored == findings[label.replace("left", "right")].wordings


@pytest.mark.parametrize("modality", MODALITIES)
def test_left_is_the_patients_left_or_the_pictures_left(sets, modality):
    folder, rows = sets[modality]
    sided = [(label, folder / path) for row in rows for label, path in row["masks"].items()]
    sided = [(label.startswith("left"), path) for label, path in sided if words(label) & {"left", "right"}]
    assert len(sided) > 30
    for left, path in sided:
        x = world_points(path)[:, 0] if modality in VOLUMES else np.nonzero(read_voxels(path))[1] - 63.5
        assert (x.mean() < 0) == left, path


@pytest.mark.parametrize("modality", ["head_ct", "chest_ct"])
def test_ct_has_each_lesions_density_under_its_mask(sets, modality):
    folder, rows = sets[modality]
    orientations = set()
    for row in rows:
        path = folder / row["series"][0]["path"]
        orientations.add(nib.aff2axcodes(nib.load(path).affine))
        image = read_voxels(path)
        assert image.dtype == np.int16
        assert np.median(image[0, 0]) < -950
        for label, mask in row["masks"].items():
            low, high = findings_of(modality)[label].kind.look
            slack = 20 + 0.2 * abs(high) if label != "skull fracture" else 250  # thin, so mixed with bone
            core = np.percentile(image[read_voxels(folder / mask) > 0], [25, 75])
            assert core[0] < high + slack and core[1] > low - slack, (path, label)
    assert len(orientations) == 3


def test_head_is_mirror_symmetric():
    grid = Grid(head_ct.SHAPE, head_ct.EXTENT, (0, 0, 0), np.eye(4))
    head_ct.add_head(grid, ventricle=5, skull=7)
    for name, depth in grid.tissues.items():
        np.testing.assert_allclose(grid.share(depth), grid.share(depth)[::-1], atol=1e-3, err_msg=name)
    assert all(sum(kind.site[0]) == 0 for kind in head_ct.KINDS if len(kind.findings) == 1)


def test_heart_is_on_the_left_and_some_lungs_are_cut(sets):
    folder, rows = sets["chest_ct"]
    cut = 0
    for row in rows:
        path = folder / row["series"][0]["path"]
        if row["normal"]:
            left, right = values_at(path, [(-48, 30, -40), (55, 30, -40)])
            assert left > -100 and right < -300
        ends = nib.as_closest_canonical(nib.load(path)).get_fdata()[16:48, 24:40, [0, -1]]
        cut += np.mean((ends > -900) & (ends < -700)) > 0.03
    assert 5 <= cut <= STUDIES / 2


def test_mri_findings_show_in_their_sequences_on_every_grid(sets):
    folder, rows = sets["brain_mri"]
    assert {len(row["series"]) for row in rows} == {1, 2, 3, 4}
    assert {series["name"].split("_")[0] for row in rows for series in row["series"]} == {"AX", "COR", "SAG"}
    infarcts = 0
    for row in rows:
        paths = {series["name"].split("_", 1)[1]: folder / series["path"] for series in row["series"]}
        for label, mask in row["masks"].items():
            assert findings_of("brain_mri")[label].kind.look.keys() & paths.keys()
            if "infarct" in label and len(row["masks"]) == 1:
                infarcts += 1
                points = world_points(folder / mask)
                for sequence, path in paths.items():
                    ratio = np.median(values_at(path, points)) / np.median(values_at(path, points * (-1, 1, 1)))
                    assert (ratio > 1.7) == (sequence == "DWI"), path
    assert infarcts >= 3
    assert {sequence for kind in brain_mri.KINDS for sequence in kind.look} <= brain_mri.SEQUENCES.keys()


def test_ultrasound_attributes_are_true_to_the_picture(sets):
    folder, rows = sets["ultrasound"]
    assert {row["series"][0]["name"] for row in rows} == {"B-mode", "Doppler"}
    for row in rows:
        pixels, attributes = read_voxels(folder / row["series"][0]["path"]), row["attributes"]
        assert pixels.shape[:2] == (96, 128)
        assert ("vascularity" in attributes) == (pixels.ndim == 3)
        assert (attributes["diagnosis"] == ["normal appearance"]) == row["normal"]
        for label, path in row["masks"].items():
            look, inside = findings_of("ultrasound")[label].kind.look, pixels[read_voxels(folder / path) > 0]
            assert look.echogenicity in attributes["echogenicity"]
            if look.echogenicity == "anechoic":
                assert np.median(inside) < 0.4 * np.median(pixels)
            if pixels.ndim == 3:
                coloured = np.mean(np.ptp(inside, axis=1) > 0)
                assert (coloured > 0.3, coloured == 0) == (look.vascularity == "increased", look.vascularity == "none")
            else:
                assert look.vascularity != "increased"


def test_ultrasound_attributes_are_taxonomy_labels(sets, shared):
    section = (shared / "METHODS.md").read_text().split("**Taxonomy.**")[1].split("The paper's US-365K")[0]
    table = dict(re.findall(r"^\| `?(.+?)`? \| (.+) \|$", section, re.MULTILINE))
    for row in sets["ultrasound"][1]:
        attributes = dict(row["attributes"])
        (system,), (organ,) = attributes.pop("body_system"), attributes.pop("organ")
        assert organ in table[system].split("; ")
        for name, labels in attributes.items():
            assert set(labels) <= set(table[name].split(", "))


@given(st.integers(0, 1000), st.tuples(*[st.floats(-90, 90)] * 3), st.tuples(*[st.floats(3, 60)] * 3))
def test_an_ellipsoids_box_holds_all_of_it(seed, centre, radii):
    grid = Grid((20, 16, 8), (150, 160, 120), (5, -3, 9), random_pose(np.random.default_rng(seed), 30, (0.8, 1.2)))
    level = sum(((axis - c) / r) ** 2 for axis, c, r in zip((grid.x, grid.y, grid.z), centre, radii, strict=True))
    inside = grid.ellipsoids((centre, radii)) > 0
    assert inside[level < 0.99].all()
    assert not inside[level > 1.01].any()


@pytest.mark.parametrize("modality", MODALITIES)
def test_a_study_depends_on_seed_and_index_alone(sets, modality, tmp_path):
    folder, rows = sets[modality]
    write_phantoms(modality, tmp_path / "same", 3, 1)
    assert read_rows(tmp_path / "same") == rows[:3]
    assert {row["split"] for row in rows[:3]} == {"train", "val", "test"}
    for path, content in read_files(tmp_path / "same" / "studies").items():
        assert content == (folder / "studies" / path).read_bytes()
    write_phantoms(modality, tmp_path / "other", 3, 2)
    first_images = [next(iter(row["series"]))["path"] for row in (rows[0], read_rows(tmp_path / "other")[0])]
    assert (folder / first_images[0]).read_bytes() != (tmp_path / "other" / first_images[1]).read_bytes()


def test_earlier_phantoms_are_replaced_and_other_files_kept(tmp_path):
    write_phantoms("head_ct", tmp_path / "used", 5)
    note = next((tmp_path / "used" / "studies").iterdir()) / "note.txt"
    note.write_text("mine")
    for name in ("used", "fresh"):
        write_phantoms("ultrasound", tmp_path / name, 3)
    assert read_files(tmp_path / "used") == read_files(tmp_path / "fresh") | {
        note.relative_to(tmp_path / "used"): b"mine"
    }


def test_an_interrupted_run_can_be_repeated(tmp_path, monkeypatch):
    def fail(rng):
        raise OSError("disk full")

    write_phantoms("ultrasound", tmp_path, 3)
    whole = read_files(tmp_path)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="disk full"):
        patch.setattr(MODALITIES["ultrasound"], "draw", fail)
        write_phantoms("ultrasound", tmp_path, 3)
    assert not (tmp_path / "manifest.jsonl").exists()
    write_phantoms("ultrasound", tmp_path, 3)
    assert read_files(tmp_path) == whole


@pytest.mark.parametrize("over_phantoms", [False, True])
@pytest.mark.parametrize("name", ["manifest.jsonl", "prompts.json", "phantoms.json"])
def test_other_data_is_never_overwritten(tmp_path, capsys, name, over_phantoms):
    if over_phantoms:
        write_phantoms("ultrasound", tmp_path, 3)
    (tmp_path / name).write_text('{"study": "mine"}\n')
    before = read_files(tmp_path)
    assert main(["phantoms", "ultrasound", str(tmp_path), "--studies", "3"]) == 1
    assert "nothing was overwritten" in capsys.readouterr().err
    assert read_files(tmp_path) == before


@pytest.mark.parametrize(
    ("modality", "studies", "seed", "message"),
    [
        ("pet", 3, 0, "head_ct"),
        ("head_ct", 0, 0, "from 1"),
        ("head_ct", 10**9, 0, "from 1"),
        ("head_ct", 3, -1, "seed"),
    ],
)
def test_bad_arguments_write_nothing(tmp_path, modality, studies, seed, message):
    with pytest.raises(ValueError, match=message):
        write_phantoms(modality, tmp_path / "set", studies, seed)
    assert not (tmp_path / "set").exists()


def test_the_command_needs_no_torch(tmp_path):
    code = "import sys; from monai_itemclip.cli import main; sys.exit(main(sys.argv[1:]) or 'torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, "phantoms", "head_ct", tmp_path, "--studies", "4"], check=True)
    assert len(read_rows(tmp_path)) == 4
