import json
import os

import nibabel
import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from monai.bundle import ConfigParser

from monai_itemclip import data, transforms
from monai_itemclip.data.batches import dealt
from monai_itemclip.data.body import body_cells
from monai_itemclip.data.cache import StudyCache
from monai_itemclip.phantoms import write_phantoms
from monai_itemclip.records import Record, SeriesSource

from . import tiny


def row(study, **fields):
    return {"study": study, "series": [{"path": f"{study}.nii"}], "split": "train", "findings": ["x"], **fields}


def manifest(folder, *rows):
    for name in "abc":
        (folder / f"{name}.nii").touch()
    (folder / "manifest.jsonl").write_text("\n".join(r if isinstance(r, str) else json.dumps(r) for r in rows))
    return folder


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (row("gone"), r"line 3, study 'gone': .*gone\.nii does not exist"),
        ('{"study": "b", ', "line 3: .*one whole JSON object"),
        ("[1]", "line 3: expected a row to be a JSON object"),
        (row("a"), "line 3, study 'a': duplicate of .* line 1"),
        (row("b", findings=[]), "line 3, study 'b': a training study has no findings"),
        (row("b", findings=[" "], normal="no"), "line 3, study 'b': a training study has no findings"),
        (
            row("b", patient="p", split="test"),
            "line 3, study 'b': patient 'p' is in test here and in train at .*line 1",
        ),
        (row("b", series=[{"path": "a.nii"}], split="val"), "line 3, study 'b': file .*a.nii' is in val"),
        (row("b", series=[]), "line 3, study 'b': expected \"series\""),
        (row("b", series=[{"path": "b.nii", "slope": "NaN"}]), "line 3, study 'b': expected a series' slope"),
        (row("b", series=[{"path": "b.nii", "spacing": 1}]), "line 3, study 'b': expected a series' spacing"),
        (row("b", split="holdout"), "line 3, study 'b': expected \"split\""),
        (row("b", labels={"x": 2}), "line 3, study 'b': expected 'x' to be 1, 0"),
        (row("b", label={"x": 1}), "line 3, study 'b': unknown field 'label'; rename it to 'labels'"),
        ('{"study": "b", "findings": ["x"], "findings": ["y"]}', "line 3: 'findings' is given twice"),
    ],
)
def test_a_bad_row_is_named_by_line_and_study(tmp_path, second, message):
    with pytest.raises(ValueError, match=message):
        data.select(data.read_manifest(manifest(tmp_path, row("a", patient="p"), "", second)), "train", training=True)


def test_an_empty_split_is_an_error(tmp_path):
    with pytest.raises(ValueError, match=r"'val' split is empty.*2 in train"):
        data.select(data.read_manifest(manifest(tmp_path, row("a"), row("b"))), "val")


def test_a_manifest_as_people_write_it_reads_like_a_clean_one(tmp_path):
    clean = data.read_manifest(manifest(tmp_path, row("7", split="val", labels={"x": 1, "y": 0})))
    messy = {
        "Study": 7,
        "SERIES": [{"Path": "7.nii", "name": None}],
        "split": "Validation",
        "findings": "x\u00a0",
        "patient": None,
    }
    messy |= {"labels": {"x": "Yes", "y": False, "z": None, "w": "N/A"}, "normal": "false"}
    (tmp_path / "manifest.jsonl").write_bytes(json.dumps(messy).encode("utf-8-sig") + b"\r\n\r\n")
    assert data.read_manifest(tmp_path) == clean


@pytest.mark.parametrize("text", ['["a"]', '{"a": []}', '{"a": ["x"], "a": ["y"]}', '{"a": [1]}', "{}", "a,b"])
def test_bad_prompts_name_their_file(tmp_path, text):
    (tmp_path / "prompts.json").write_text(text)
    with pytest.raises(ValueError, match=r"prompts\.json: .*Write it as"):
        data.read_prompts(tmp_path)


def mri(path, seed):
    return str(
        tiny.write_nifti(
            path, np.random.default_rng(seed).integers(0, 99, (16, 16, 8), np.int16), np.diag([1, 1, 4, 1])
        )
    )


def loader(**settings):
    return data.StudyLoader(tiny.preprocessing("brain_mri", image_shape=list(tiny.SHAPE), **settings), tiny.PATCH, 0.1)


def test_the_cache_notices_a_changed_file_a_changed_setting_and_damage(tmp_path, monkeypatch):
    sources, cache = [SeriesSource(mri(tmp_path / "a.nii", 0), "t1")], StudyCache(loader(), tmp_path / "cache")
    reads, read = [], cache.loader.read
    monkeypatch.setattr(cache.loader, "read", lambda scan: reads.append(scan) or read(scan))
    (first,), (again,) = cache.read(sources), cache.read(sources)
    assert len(reads) == 1 and torch.equal(first, again) and torch.equal(first.affine, again.affine)
    assert again.meta["name"] == "t1"

    before = os.stat(sources[0].path)
    os.utime(mri(tmp_path / "a.nii", 1), ns=(before.st_atime_ns, before.st_mtime_ns))
    (changed,) = cache.read(sources)
    assert not torch.equal(changed, first) and torch.equal(changed, read(sources)[0])

    (entry,) = (path for path in (tmp_path / "cache").rglob("*") if path.is_file())
    for damaged in (b"", entry.read_bytes()[:-9], entry.read_bytes()[:-99] + b"\xff" * 9 + entry.read_bytes()[-90:]):
        entry.write_bytes(damaged)
        with pytest.warns(UserWarning, match="damaged"):
            assert torch.equal(cache.read(sources)[0], changed)
    assert not torch.equal(StudyCache(loader(crop=0.5), tmp_path / "cache").read(sources)[0], changed)


def test_augmentation_follows_from_seed_step_and_study(tmp_path):
    records = [Record(name, (SeriesSource(mri(tmp_path / f"{name}.nii", 0)),), findings=("left",)) for name in "ab"]
    dataset = data.StudyDataset(
        records, loader(), None, [transforms.RandMirrord("image"), transforms.RandShiftd("image", [1, 3, 3])]
    )
    draws = [dataset[0, 0, step] for step in range(12)]
    assert {draw.records[0].findings for draw in draws} == {("left",), ("right",)}
    assert torch.equal(dataset[0, 0, 5].patches, draws[5].patches)
    assert not any(torch.equal(dataset[key].patches, draws[5].patches) for key in [(0, 1, 5), (1, 0, 5)])


@given(st.integers(2, 40), st.integers(2, 12), st.integers(0, 9))
def test_an_epoch_repeats_no_study_and_a_resumed_run_gets_the_same_batches(studies, batch_size, start):
    sampler = data.StepSampler([Record(str(i), ()) for i in range(studies)], batch_size, epochs=10)
    batches = list(sampler)
    epoch = [index for batch in batches[: sampler.epoch_length] for index, _, _ in batch]
    assert len(set(epoch)) == len(epoch) > studies - batch_size
    sampler.start = start
    assert list(sampler) == batches[start:]


def test_ranks_are_balanced_by_tokens_once_those_are_known():
    sizes = np.random.default_rng(0).integers(500, 8000, 64)
    sampler = data.StepSampler([Record(str(i), (SeriesSource(""),)) for i in range(64)], 64, epochs=500)
    sampler.note_sizes({str(i): size for i, size in enumerate(sizes)}, step=0)
    early, late = (np.bincount(dealt(sampler.sizes(np.arange(64), step), 8), sizes) for step in (1, 400))
    assert late.max() / late.mean() < 1.02 < early.max() / early.mean()


def test_air_is_dropped_outside_the_body_and_kept_inside():
    brightest = np.full((6, 10, 10), 25)
    brightest[:, 2:8, 1:9] = 200
    brightest[:, 3:7, 2:4] = 25  # a lung, open at the top and the bottom
    kept = body_cells(brightest, 60)
    assert kept[:, 2:8, 1:9].all() and kept.sum() == 6 * 6 * 8


def test_air_cut_by_a_corner_of_a_padded_field_is_kept():
    field = np.full((4, 6, 6), 200)
    field[:, :2, :2] = 25
    assert np.array_equal(body_cells(np.pad(field, 2), 60), np.pad(field, 2) > 0)


def lesion_voxels_dropped(loader, record):
    batch, dropped, seen = loader(record.series), 0, 0
    for path in record.masks.values():
        mask = nibabel.load(path)
        world = nibabel.affines.apply_affine(mask.affine, np.argwhere(np.asarray(mask.dataobj)))
        for series, cells in zip(batch.series, batch.cells.split([s.length for s in batch.series]), strict=True):
            at = np.rint(nibabel.affines.apply_affine(np.linalg.inv(series.affine), world)).astype(int) // loader.patch
            at = at[((at >= 0) & (at < batch.grid)).all(1)]
            dropped += (~np.isin(np.ravel_multi_index(at.T, batch.grid), cells)).sum()
            seen += len(at)
    return np.array([dropped, seen, len(batch.cells), len(batch.series) * np.prod(batch.grid)])


def bundle_loader(*files):
    return ConfigParser(ConfigParser.load_config_files(list(files))).get_parsed_content("loader")


@pytest.mark.parametrize("modality", ["brain_mri", "head_ct", "chest_ct"])
def test_no_phantom_lesion_lies_in_a_dropped_patch(modality, tmp_path):
    loader = bundle_loader(*tiny.config_files(modality, "train", "small"))
    records = data.read_manifest(write_phantoms(modality, tmp_path, 30, 0))
    dropped, seen, kept, patches = sum(lesion_voxels_dropped(loader, record) for record in records)
    assert dropped == 0 < seen and kept < 0.9 * patches


def test_no_real_lesion_lies_in_a_dropped_patch(shared):
    loader = bundle_loader(*tiny.config_files("brain_mri", "train"))
    records = data.read_manifest(shared / "data" / "glioma_mri")[::6]
    dropped, seen, kept, patches = sum(lesion_voxels_dropped(loader, record) for record in records)
    assert dropped == 0 < seen and kept < 0.8 * patches


@pytest.mark.parametrize(
    ("report", "negatives"),
    [
        (["Left effusion.", "Left pneumothorax."], {"Right effusion.", "Right pneumothorax."}),
        *[
            (["Left subdural haematoma.", other], set())
            for other in ("Right SDH.", "Right extra-axial collection.", "Bilateral bleeds.", "Hygromas.", "RSDH.")
        ],
        (["Left subdural haematoma.", "Left infarct. Collections over the convexities."], set()),
        (["Left subdural haematoma.", "Left infarct with subdural collections."], set()),
        (["Left glioma crossing the midline."], set()),
        (["Atrophy, marked on the left."], set()),
        (["No left effusion."], set()),
        (["Left carotid is patent."], set()),
        (["Left kidney measures 10 cm."], set()),
        (["Left effusion.", "Small effusions on the right."], set()),
        (["Left effusion.", "Bilateral effusions."], set()),
        (["Left effusion.", "Effusion in the RLL."], set()),
        (["Effusions, larger on the left."], set()),
        (["Left and right effusions."], set()),
        (["Enlarged left atrium.", "Emphysema."], set()),
    ],
)
def test_the_opposite_side_is_a_negative_only_where_the_report_rules_it_out(report, negatives):
    records = [Record("a", (), findings=tuple(report)), Record("b", (), findings=("Goitre.",))]
    pairs = data.PairSampler(opposite_side=True).draw(records, [1, 2])
    assert {pairs.texts[text] for text in pairs.text[0][pairs.sign[0] == -1]} == {"Goitre.", *negatives}
    assert [pairs.texts[text] for text in pairs.text[0][pairs.sign[0] == 1]] == report
