import csv
import json
import shutil
import subprocess
import sys

import pytest
import torch
from ignite.engine import Events
from monai.engines import SupervisedTrainer
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import monai_itemclip
from monai_itemclip import data, engines, networks
from monai_itemclip.handlers import ModelSaver
from monai_itemclip.losses import ItemizedLoss, LocalAlignmentLoss
from monai_itemclip.networks.histograms import histograms
from monai_itemclip.phantoms import write_phantoms
from monai_itemclip.structures import StudyBatch

from . import tiny


@pytest.fixture(scope="module")
def phantoms(tmp_path_factory):
    return write_phantoms("head_ct", tmp_path_factory.mktemp("phantoms"), 20, 0).parent


def train(dataset, output, *overlays, **settings):
    settings = {**tiny.QUICK, **settings}
    return tiny.run_bundle("head_ct", "train", "small", *overlays, dataset_dir=dataset, output_dir=output, **settings)


@pytest.mark.parametrize("modality", ["brain_mri", "head_ct", "chest_ct", "ultrasound"])
def test_a_bundle_trains_and_its_model_scores_as_evaluation_did(modality, tmp_path):
    paths = {"dataset_dir": write_phantoms(modality, tmp_path / "data", 20, 0).parent, "output_dir": tmp_path}
    tiny.run_bundle(modality, "train", "small", **paths, **tiny.QUICK, log_interval=1)
    tiny.run_bundle(modality, "evaluate", "small", **paths, model=tmp_path / "model.pt", bootstrap=10)

    metrics = json.loads((tmp_path / "metrics.json").read_bytes())
    defined = [value for value in metrics["auroc"].values() if value is not None]
    assert 0 < len(defined) < len(metrics["auroc"])
    assert metrics["mean_auroc"] == pytest.approx(sum(defined) / len(defined))
    record, prompts = (
        data.select(data.read_manifest(tmp_path / "data"), "test")[0],
        data.read_prompts(tmp_path / "data"),
    )
    row, (label, texts) = next(csv.DictReader((tmp_path / "scores.csv").read_text().splitlines())), prompts.popitem()
    scores = monai_itemclip.load(tmp_path / "model.pt").score([source.path for source in record.series], texts)
    assert (row["study"], float(row[label])) == (
        record.study,
        pytest.approx(sum(scores.values()) / len(texts), abs=1e-5),
    )
    logged = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Tags()["scalars"]
    assert {"loss", "ila", "kta", "mean_auroc"} <= set(logged)


def test_training_learns_to_tell_studies_apart():
    network, batch = tiny.network(histogram_bins=8), tiny.random_batch(6)
    optimizer = engines.adamw(network, 3e-3, 0.1, muon_lr=5e-3)
    sampler = data.PairSampler(skip_shared=True)
    engines.ItemTrainer(
        "cpu", 120, [batch], network, optimizer, ItemizedLoss(iis_weight=0), prepare_batch=sampler
    ).run()
    scores = engines.ZeroShotInferer({text: [text] for text in tiny.TEXTS})(batch, network.eval())
    own = torch.tensor([[text in record.findings for text in tiny.TEXTS] for record in batch.records])
    assert all(
        column[has].mean() > column[~has].mean() + 0.3
        for column, has in zip(scores.T, own.T, strict=True)
        if not has.all()
    )


def test_our_step_is_the_stock_trainer_s():
    weights = []
    for kind, settings in [
        (SupervisedTrainer, {"decollate": False}),
        (engines.ItemTrainer, {"max_gradient_norm": None, "token_budget": 50}),
    ]:
        network = tiny.network().double()
        optimizer, batches = torch.optim.SGD(network.parameters(), 0.01), [tiny.random_batch(4)]
        kind(
            "cpu", 2, batches, network, optimizer, LocalAlignmentLoss(), prepare_batch=data.PairSampler(), **settings
        ).run()
        weights.append(network.state_dict())
    torch.testing.assert_close(*weights, rtol=0, atol=1e-9)


def test_only_matrices_decay_and_the_rate_warms_up_then_falls():
    network = tiny.network()
    optimizer = engines.adamw(network, 1.0, 0.2)
    decay = {parameter: group["weight_decay"] for group in optimizer.param_groups for parameter in group["params"]}
    for name, parameter in network.named_parameters():
        assert decay[parameter] == (0 if any(word in name for word in ("norm", "bias", "scale", "summary")) else 0.2)
    schedule, rates = engines.warmup_cosine(optimizer, 3, 13), []
    for _ in range(13):
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step(), schedule.step()
    assert rates[:4] == pytest.approx([0.25, 0.5, 0.75, 1]) and rates[8] == pytest.approx(0.5) and 0 < rates[12] < 0.03


def test_a_loss_that_is_not_finite_stops_the_run_and_saves_nothing(tmp_path):
    network = tiny.network()
    saver = ModelSaver(tmp_path / "model.pt", tiny.model().loader)
    optimizer = engines.adamw(network, 1e-3, 0)
    trainer = engines.ItemTrainer(
        "cpu", 3, [tiny.random_batch(3)], network, optimizer, ItemizedLoss(), train_handlers=[saver]
    )
    trainer.add_event_handler(Events.ITERATION_STARTED(once=2), lambda: network.vision.summary.data.fill_(torch.nan))
    with pytest.raises(FloatingPointError, match=r"step 2 \(studies s0, s1, s2\)"):
        trainer.run()
    assert all(values.isfinite().all() for values in monai_itemclip.load(tmp_path / "model.pt").state_dict().values())


def test_a_model_with_a_hub_text_tower_stands_alone_and_holds_no_text_or_path(phantoms, tmp_path):
    text = {"_target_": "monai_itemclip.networks.pretrained_text_encoder", "embedding": 16, "frozen": True}
    workflow = train(phantoms, tmp_path, text={**text, "weights": tiny.write_bert(tmp_path / "bert")}, val_split=None)
    shutil.rmtree(tmp_path / "bert")
    model, records = monai_itemclip.load(tmp_path / "model.pt"), data.read_manifest(phantoms)
    trained = workflow.parser.get_parsed_content("network").eval()
    torch.testing.assert_close(model.network.text(tiny.TEXTS), trained.text(tiny.TEXTS), rtol=0, atol=0)
    content = (tmp_path / "model.pt").read_bytes()
    private = [str(tmp_path), str(phantoms), *(text for record in records for text in (record.study, *record.findings))]
    assert not [text for text in private if text.encode() in content]


def test_loading_builds_only_our_own_parts(tmp_path):
    tiny.model().save(path := tmp_path / "model.pt")
    content = torch.load(path, weights_only=True)
    for change, message in [
        ({"settings": content["settings"].replace("WordEncoder", "os.system")}, "no part named 'os.system'"),
        ({"format_version": 99}, "format version 99"),
        ({"model": {}}, "cannot be built"),
        ({"notes": tiny.Record("x", ())}, "other than tensors"),
    ]:
        torch.save({**content, **change}, path)
        with pytest.raises(ValueError, match=f"model.pt.*{message}"):
            monai_itemclip.load(path)


def test_fine_tuning_starts_from_the_model_and_keeps_its_preprocessing(phantoms, tmp_path):
    tiny.model("head_ct").save(tmp_path / "start.pt")
    paths = {"dataset_dir": phantoms, "output_dir": tmp_path / "out", "model": tmp_path / "start.pt"}
    tiny.run_bundle("head_ct", "train", "small", "fine_tune", **paths, epochs=2, muon_rate=0, val_split=None)
    before, after = (networks.read_model(path)[0].vision for path in (tmp_path / "start.pt", tmp_path / "out/model.pt"))
    assert 0 < (before.stem.weight - after.stem.weight).abs().max() < 1e-3


def test_an_archive_without_labels_or_prompts_trains(phantoms, tmp_path):
    rows = [json.loads(line) for line in (phantoms / "manifest.jsonl").read_text().splitlines()]
    for row in rows:
        del row["labels"], row["masks"]
        row["series"][0]["path"] = str(phantoms / row["series"][0]["path"])
    data.write_manifest(tmp_path / "manifest.jsonl", rows)
    train(tmp_path, tmp_path / "bare")
    train(phantoms, tmp_path / "labelled")
    bare, labelled = (torch.load(tmp_path / name / "checkpoint.pt")["network"] for name in ("bare", "labelled"))
    torch.testing.assert_close(bare, labelled, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epoch": 3}, "'epoch'; did you mean 'epochs'"),
        ({"train#dataloder": 3}, "did you mean 'train#dataloader'"),
        ({"epochs": "many"}, "expected epochs to be a whole number"),
        ({"skip_shared": "nope"}, "expected skip_shared to be true or false"),
    ],
)
def test_a_wrong_override_is_refused(phantoms, tmp_path, settings, message):
    with pytest.raises(RuntimeError) as caught:
        train(phantoms, tmp_path, **settings)
    assert message in str(caught.value.__cause__) and not list(tmp_path.iterdir())


def test_false_on_the_command_line_is_false(phantoms, tmp_path):
    workflow = train(phantoms, tmp_path, skip_shared="false", val_split="null", epochs=1)
    assert workflow.parser.get_parsed_content("train#pairs").skip_shared is False


def test_bad_input_on_the_command_line_is_a_short_message(tmp_path):
    data.write_manifest(tmp_path / "manifest.jsonl", [{"study": "a", "series": [{"path": "a.nii"}], "split": "train"}])
    command = [sys.executable, "-m", "monai.bundle", "run", "--config_file", *tiny.config_files("head_ct", "train")]
    done = subprocess.run(
        [*command, "--dataset_dir", tmp_path, "--output_dir", tmp_path], capture_output=True, text=True
    )
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert f"error: {tmp_path}/manifest.jsonl line 1, study 'a'" in done.stderr


def test_the_atlas_is_fitted_on_the_training_scans_and_kept_by_fine_tuning(tmp_path):
    write_phantoms("head_ct", tmp_path, 10)
    settings = {"dataset_dir": tmp_path, "val_split": None, "epochs": 1, "batch_size": 4, "workers": 0}
    first = tiny.run_bundle("head_ct", "train", "small", output_dir=tmp_path / "a", shift=[0, 0, 0], **settings)
    atlas = monai_itemclip.load(tmp_path / "a" / "model.pt").network.vision.atlas
    dataset = first.parser.get_parsed_content("train#dataset")
    batch = StudyBatch.join([dataset[index, 1, step] for index in range(len(dataset)) for step in range(20)])
    z = (histograms(batch.patches, atlas.bins) - atlas.mean[batch.cells]) * atlas.gain[batch.cells]
    assert z.mean(0).abs().max() < 0.1 and 0.5 < z.std(0).max() < 1.1
    model = {"model": tmp_path / "a" / "model.pt", "output_dir": tmp_path / "b"}
    tiny.run_bundle("head_ct", "train", "fine_tune", **model, **settings)
    assert torch.equal(monai_itemclip.load(tmp_path / "b" / "model.pt").network.vision.atlas.mean, atlas.mean)


@pytest.mark.parametrize("overlay", ["clip", "siglip", "flair", "cs_clip", "published"])
def test_each_rival_trains_from_its_overlay(overlay, tmp_path):
    write_phantoms("head_ct", tmp_path, 10)
    name = overlay if overlay == "published" else f"../../../examples/rivals/{overlay}"
    settings = tiny.QUICK | {"val_split": None, "atlas": False, "epochs": 5, "image_shape": [8, 16, 16]}
    tiny.run_bundle("head_ct", "train", "small", name, dataset_dir=tmp_path, output_dir=tmp_path / "run", **settings)
    network = monai_itemclip.load(tmp_path / "run" / "model.pt").network
    assert (network.attention is not None) == (overlay in ("flair", "published"))
    assert (network.estimator is not None) == (overlay == "cs_clip")
    assert (network.vision.histogram is None) == (overlay == "published")
