import copy
import itertools
import json
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw

import monai_itemclip
from experiments.runner import Table
from monai_itemclip import networks
from monai_itemclip.data import CaptionSampler, read_manifest, write_manifest
from monai_itemclip.engines import ItemTrainer
from monai_itemclip.losses import ContrastiveLoss, UltrasoundLoss
from monai_itemclip.phantoms import write_phantoms
from monai_itemclip.records import Record
from monai_itemclip.reports import read_taxonomy
from monai_itemclip.structures import PairScores
from monai_itemclip.transforms import DiverseSamplingd, RandShortend
from monai_itemclip.ultrasound.captions import Caption
from monai_itemclip.ultrasound.metric import AttributeMetric

from . import tiny, tiny_ultrasound
from .conftest import ROOT

TAXONOMY = read_taxonomy()
QUICK = {**tiny.QUICK, "image_shape": [1, 32, 32], "val_split": None}
pytestmark = pytest.mark.filterwarnings("ignore:no word of", "ignore:no two training studies")


def caption_scores(cosines, scale=1.0):
    records = [Record(str(number), (), findings=(f"text {number}",)) for number in range(len(cosines))]
    pairs = CaptionSampler(TAXONOMY, findings=False).draw(records, range(len(records)))
    return PairScores(pairs, torch.as_tensor(scale), torch.tensor(0.0), cosines)


def test_the_soft_target_takes_given_attributes_and_else_the_caption_s():
    records = [
        Record("a", (), findings=("A mass.",), attributes={"diagnosis": ["cyst"], "organ": ["liver", "breast"]}),
        Record("b", (), findings=("Cyst of the spleen", "No mass.")),
        Record("c", (), normal=True),
    ]
    pairs = CaptionSampler(TAXONOMY).draw(records, [1, 2, 3])
    alike = (1 + (0.5 + 0) / 2) / 9
    torch.testing.assert_close(pairs.target.tolist(), [[1.0, alike, 0.0], [alike, 1.0, 0.0], [0.0, 0.0, 1.0]])
    captions = ["A mass.", "Cyst of the spleen. No mass.", "Study is unremarkable."]
    assert [pairs.texts[number] for number in pairs.captions] == captions


def test_infonce_is_the_mean_of_two_cross_entropies():
    cosines, scale = (
        torch.randn(6, 6, dtype=torch.float64).requires_grad_(),
        torch.tensor(3.0).double().requires_grad_(),
    )
    ours = ContrastiveLoss()(caption_scores(cosines, scale))
    plain = sum(F.cross_entropy(scale * each, torch.arange(6)) for each in (cosines, cosines.T)) / 2
    torch.testing.assert_close(*([loss, *torch.autograd.grad(loss, [cosines, scale])] for loss in (ours, plain)))


@pytest.mark.parametrize("itemized", [0, 1])
def test_micro_batches_give_the_gradient_of_one_plain_backward(itemized):
    network = tiny_ultrasound.network(attention=itemized, drop_path=0.3).double()
    batch, _ = CaptionSampler(TAXONOMY, findings=bool(itemized))(tiny_ultrasound.random_batch(7))
    loss, split = UltrasoundLoss(itemized_weight=itemized), copy.deepcopy(network)
    whole = loss(network(batch))
    whole.backward()
    trainer = ItemTrainer("cpu", 1, [None], split, torch.optim.SGD(split.parameters()), loss, 60, precision="fp32")
    assert len(list(batch.split(60))) > 2
    torch.testing.assert_close(trainer.backward(batch)["loss"], whole, rtol=0, atol=1e-9)
    gradients = ({name: each.grad for name, each in side.named_parameters()} for side in (split, network))
    torch.testing.assert_close(*gradients, rtol=0, atol=1e-9)
    with pytest.raises(ValueError, match="part of a batch"):
        loss(network(batch[:3]))


def test_a_study_s_labels_reach_the_graph_in_training_only():
    tower = networks.GraphTextEncoder(networks.WordEncoder(16), TAXONOMY.types, dropout=0)
    texts = ["Oval nodule.", Caption("Oval nodule.", [("diagnosis", "cyst")]), "Skin thickening."]
    assert not torch.allclose(*tower(texts)[:2], atol=1e-4)
    vectors, bare = tower.eval()(texts), tower.norm(tower.text(texts))
    torch.testing.assert_close(vectors[0], vectors[1])
    torch.testing.assert_close(vectors[2], bare[2])
    torch.testing.assert_close(tower(["Round anechoic cyst in the liver.", texts[0]])[1], vectors[0])
    assert not torch.allclose(vectors[0], bare[0], atol=1e-4) and tower.gate.item() == pytest.approx(0.05)


def test_graph_nodes_stay_distinct_and_hear_only_the_other_side():
    tower = networks.GraphTextEncoder(networks.WordEncoder(16), TAXONOMY.types, layers=1)
    keys, _ = tower.encode(torch.tensor([[0, 70, 75], [0, 70, 80], [1, 70, 75]]))
    assert not torch.allclose(keys[0, 2], keys[0, 3]) and not torch.allclose(keys[0, 2], keys[2, 2])
    torch.testing.assert_close(keys[0, 2], keys[1, 2])


def test_attribute_accuracy_and_recall():
    metric = AttributeMetric()
    scores = torch.tensor([[3.0, 2, 1], [3, 1, 2], [1, 1, 0], [1, 2, 3]])
    metric(scores, torch.tensor([[1, 0, 0], [1, 1, 0], [1, 0, 0], [0, 0, 0]]))
    assert (metric.aggregate(), metric.recall()) == pytest.approx((2 / 3, (2 / 3 + 0) / 2))


def test_a_frozen_encoder_s_cache_changes_nothing_and_follows_the_weights(tmp_path):
    runs = itertools.count()

    def built(seed, cache_dir):
        vit = tiny.network(seed=seed, series_names=None).vision
        vit.projection.weight.data.fill_(next(runs))  # unused, and different in each run
        return networks.FrozenEncoder(vit, [1, 3], 16, 0.3, cache_dir)

    batch = tiny.random_batch(3)
    for seed in (0, 0, 1):
        assert torch.equal(built(seed, tmp_path)(batch).tokens, built(seed, None)(batch).tokens)
    assert len(list(tmp_path.rglob("*.npy"))) == 2 * len(batch.series)
    torch.testing.assert_close(built(0, None)(batch[1:2]).studies, built(0, None)(batch).studies[1:2])


def test_sampled_texts_are_made_of_the_findings():
    sampling, findings = DiverseSamplingd().set_random_state(0), ["A.", "B", "C.", "D.", "E."]
    texts = [text.split() for _ in range(40) for text in sampling({"findings": findings})["findings"]]
    assert {len(text) for text in texts} == {1, 2, 3} and all(len(set(text)) == len(text) for text in texts)
    assert {word for text in texts for word in text} == {"A.", "B.", "C.", "D.", "E."}
    assert any(text != sorted(text) for text in texts) and sampling({"findings": []})["findings"] == []
    whole = [
        "Cyst at 3:00",
        "Left breast: cyst.",
        "Calcification: none.",
        "Cyst: excluded.",
        "Skin thickening: ruled out.",
    ]
    shortened = RandShortend(prob=1)({"findings": ["Skin thickening: 4 mm.", *whole]})
    assert shortened["findings"] == ["Skin thickening.", *whole]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ultrasound")
    write_phantoms("ultrasound", folder, 30, 0)
    paths = {"dataset_dir": folder, "output_dir": folder / "run"}
    tiny.run_bundle("ultrasound", "train", "small", "ultrasound_clip", **paths, **QUICK)
    return folder


def evaluated(dataset, output, model, *overlays, **settings):
    paths = {"dataset_dir": dataset, "output_dir": output, "model": model}
    tiny.run_bundle("ultrasound", "evaluate", *overlays, **paths, bootstrap=0, workers=0, **settings)
    return json.loads((output / "metrics.json").read_bytes()), (output / "scores.csv").read_bytes()


def test_shuffling_the_test_split_s_attributes_and_labels_changes_no_score(trained, tmp_path):
    rows = [json.loads(line) for line in (trained / "manifest.jsonl").read_text().splitlines()]
    tested = [row for row in rows if row["split"] == "test"]
    truths = [{name: row[name] for name in ("attributes", "labels")} for row in tested]
    for row, truth in zip(tested, truths[1:] + truths[:1], strict=True):
        row.update(truth)
    write_manifest(trained / "shuffled.jsonl", rows)
    model = trained / "run" / "model.pt"
    before, scores = evaluated(trained, tmp_path / "before", model)
    after, same = evaluated(trained, tmp_path / "after", model, manifest=trained / "shuffled.jsonl")
    assert scores == same and before["auroc"] != after["auroc"]
    assert all(before[name] == after[name] for name in ("caption_retrieval", "retrieval", "mll", "pointing"))
    assert list(before["attributes"]["types"]) == list(TAXONOMY.types)
    assert {"recall@5", "recall@10", "recall@50"} <= before["caption_retrieval"]["text_to_study"].keys()


def test_each_attribute_has_a_heatmap(trained):
    prompts = {label: [text] for label, text in TAXONOMY.prompts("echogenicity").items()}
    maps = monai_itemclip.load(trained / "run" / "model.pt").explain(read_manifest(trained)[0].series[0].path, prompts)
    assert list(maps) == list(prompts) and not np.array_equal(maps["anechoic"][0], maps["hyperechoic"][0])


@pytest.mark.parametrize("overlay", ["linear_probe", "supervised"])
def test_a_classifier_learns_the_labels(overlay, trained, tmp_path):
    paths = {"dataset_dir": trained, "output_dir": tmp_path, "model": trained / "run" / "model.pt"}
    settings = {"val_split": None, "epochs": 25, "learning_rate": 0.02, "batch_size": 21, "augmentation": {}}
    tiny.run_bundle("ultrasound", "train", overlay, **paths, **settings, workers=0, val_interval=25)
    assert evaluated(trained, tmp_path, tmp_path / "model.pt", split="train")[0]["mean_auroc"] > 0.7
    before, after = (monai_itemclip.load(path) for path in (paths["model"], tmp_path / "model.pt"))
    assert torch.equal(*(model.network.vision.stem.weight for model in (before, after))) == (overlay == "linear_probe")
    with pytest.raises(ValueError, match="is a classifier of"):
        after.score(read_manifest(trained)[0].series[0].path, ["gallstone"])


def test_supervised_training_unfreezes_a_linear_probe():
    probe = networks.Classifier(tiny.network().vision, {"cyst": ["A cyst."]})
    assert networks.Classifier(probe.vision, {"cyst": ["A cyst."]}, frozen=False).vision.stem.weight.requires_grad


def test_a_table_runs_from_captions_alone_and_resumes(trained, tmp_path):
    rows = [json.loads(line) for line in (trained / "manifest.jsonl").read_text().splitlines()]
    write_manifest(trained / "captions.jsonl", [{**row, "attributes": {}} for row in rows])
    spec = json.loads((ROOT / "experiments" / "tables" / "ultrasound_phantoms.json").read_bytes())
    (tmp_path / "table.json").write_text(
        json.dumps({**spec, "train": {**QUICK, "manifest": str(trained / "captions.jsonl")}})
    )
    table = Table(tmp_path / "table.json", trained, tmp_path, ["Both"])
    table.run([0])
    first = table.result("Both", 0)
    table.run([0])
    assert table.result("Both", 0) == first and first["test"]["pointing"] is None
    assert f"| Both | 1 | {first['val']['mean_auroc']:.3f} |" in table.markdown([0, 1])


def test_the_example_for_pictures_learns_colour_phantoms(tmp_path):
    colours, choice, rows = ["red", "lime", "blue", "yellow", "cyan", "magenta", "white"], random.Random(0).choice, []
    for number in range(70):
        colour, size, corner = colours[number % 7], choice(["small", "large"]), np.array([choice(range(12)), 4])
        picture = Image.new("RGB", (40, 30), "grey")
        ImageDraw.Draw(picture).ellipse([*corner, *(corner + (14 if size == "small" else 24))], colour)
        picture.save(tmp_path / f"{number}.png")
        row = {"study": number, "series": [{"path": f"{number}.png"}], "split": "test" if number < 14 else "train"}
        labels = {name: name == colour for name in colours}
        rows.append({**row, "findings": [f"A {colour} disc.", f"It is {size}."], "labels": labels})
    write_manifest(tmp_path / "manifest.jsonl", rows)
    (tmp_path / "prompts.json").write_text(json.dumps({colour: [f"A {colour} disc."] for colour in colours}))
    example, paths = str(ROOT / "examples" / "pictures"), {"dataset_dir": tmp_path, "output_dir": tmp_path / "run"}
    settings = {**QUICK, "epochs": 15, "batch_size": 14, "val_interval": 15, "embedding": 32}
    tiny.run_bundle("ultrasound", "train", example, "small", **paths, **settings, text_weights=None)
    metrics, _ = evaluated(tmp_path, tmp_path / "run", tmp_path / "run" / "model.pt", f"{example}_evaluate")
    classes = metrics["exclusive"]["classes"]
    assert classes["top_1"] > 0.7 and classes["top_5"] == 1 and classes["mean_rank"] < 1.5
    assert metrics["retrieval"]["text_to_study"]["recall@1"] > 0.6
