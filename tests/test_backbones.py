"""MONAI's networks as the vision tower."""

import json

import pytest
import torch
from monai.networks import nets

from monai_itemclip.data import PairSampler, StudyLoader
from monai_itemclip.losses import ItemizedLoss
from monai_itemclip.model import Model, load
from monai_itemclip.networks import BackboneAdapter, monai_backbone

from . import tiny

ARGUMENTS = {
    "ViT": {"hidden_size": 24, "mlp_dim": 24, "num_layers": 2, "num_heads": 2},
    "SwinUNETR": {"feature_size": 12, "depths": [2, 1, 1, 1], "num_heads": [1, 1, 1, 1], "window_size": 4},
    "ResNet": {"block": "basic", "layers": [1, 2, 1, 1], "block_inplanes": [8, 8, 12, 16], "conv1_t_size": 3},
}
SIZES = {"shape": tiny.SHAPE, "patch": tiny.PATCH, "embedding": 16}


def stock(name):
    """A network as an existing bundle would have it, and its encoder."""
    torch.manual_seed(1)
    if name == "ViT":
        net = nets.ViT(1, tiny.SHAPE, tiny.PATCH, classification=True, **ARGUMENTS[name])
    elif name == "SwinUNETR":
        net = nets.SwinUNETR(1, 2, **ARGUMENTS[name])
    else:
        net = nets.ResNet(n_input_channels=1, num_classes=2, **ARGUMENTS[name])
        net(torch.rand(2, 1, *tiny.SHAPE))  # gives it statistics
    return net.eval(), getattr(net, "swinViT", net)


def write_bundle(folder, name, state=None):
    for part in ("models", "configs"):
        (folder / part).mkdir()
    torch.save(state or stock(name)[0].state_dict(), folder / "models" / "model.pt")
    first, *_ = ARGUMENTS[name]
    network = {"_target_": name, **ARGUMENTS[name], first: "@first", "dropout_rate": 0.1, "qkv_bias": "$1 / 0"}
    config = {"first": ARGUMENTS[name][first], "network_def": network}
    (folder / "configs" / "inference.json").write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize("name", ARGUMENTS)
def test_a_bundles_weights_and_sizes_are_taken_and_stored(name, tmp_path):
    adapter = monai_backbone(name, write_bundle(tmp_path, name), **SIZES)
    theirs = stock(name)[1].state_dict()
    assert all(torch.equal(values, theirs[key]) for key, values in adapter.backbone.state_dict().items())

    model = Model(tiny.network(vision=adapter), StudyLoader([], tiny.PATCH, 0.1)).eval()
    model.save(tmp_path / "ours.pt")
    assert str(tmp_path).encode() not in (tmp_path / "ours.pt").read_bytes()
    batch = tiny.random_batch(2)
    assert torch.equal(load(tmp_path / "ours.pt").network.vision(batch).tokens, adapter(batch).tokens)


@pytest.mark.parametrize("name", [*ARGUMENTS, "ResNet with weights"])
def test_the_gradient_reaches_every_weight_and_ignores_the_split(name, tmp_path):
    weights = write_bundle(tmp_path, "ResNet") if name not in ARGUMENTS else None
    name = name.split()[0]
    network = tiny.network(vision=monai_backbone(name, weights, ARGUMENTS[name], **SIZES)).double().train()
    batch, _ = PairSampler()(tiny.random_batch(3))
    gradients = []
    for parts in ([batch], [batch[:1], batch[1:]]):
        network.zero_grad()
        for part in parts:
            ItemizedLoss()(network(part)).backward()
        gradients.append([weights.grad.clone() for weights in network.parameters() if weights.requires_grad])
    torch.testing.assert_close(*gradients, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("name", ["SwinUNETR", "ResNet"])
def test_a_change_shows_most_in_its_own_patch(name):
    torch.manual_seed(0)
    adapter = BackboneAdapter(name, (1, 96, 120), (1, 24, 24), 3, 64, ARGUMENTS[name], batch_norm=True).eval()
    for row, column in [(0, 4), (3, 0), (0, 1), (3, 4)]:
        voxels = torch.full((2, 3, 1, 96, 120), 100.0)
        voxels[1, :, :, 24 * row + 4 : 24 * row + 20, 24 * column + 4 : 24 * column + 20] = 255
        plain, marked = adapter.features(voxels)
        change = (marked - plain).norm(dim=1).view(4, 5)
        assert change[row, column] > max(0.9 * change.max(), 1.2 * change[3 - row, 4 - column])


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("ViT", {}, "is not this ViT: expected one weight named"),
        ("ResNet", {"arguments": ARGUMENTS["ResNet"] | {"layers": [1, 1, 1, 1]}}, r"layer2\.1\.conv1\.weight has no"),
        ("ResNet", {"arguments": ARGUMENTS["ResNet"] | {"layers": [2, 2, 1, 1]}}, r"it has no layer1\.1\."),
        ("ResNet", {"arguments": ARGUMENTS["ResNet"], "channels": 3}, r"conv1\.weight is \[8, 1, 3, 3, 3\], not"),
    ],
)
def test_other_weights_are_refused(name, settings, message, tmp_path):
    torch.save({"state_dict": torch.nn.DataParallel(stock("ResNet")[0]).state_dict()}, tmp_path / "resnet.pt")
    with pytest.raises(ValueError, match=message):
        monai_backbone(name, tmp_path / "resnet.pt", **{"arguments": ARGUMENTS[name], **settings}, **SIZES)


def test_heads_that_differ_from_the_bundles_are_refused(tmp_path):
    with pytest.raises(ValueError, match="trained with num_heads 2, not 4"):
        monai_backbone("ViT", write_bundle(tmp_path, "ViT"), {"num_heads": 4}, **SIZES)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("ResNetFeatures", {}), ("ResNet", {"pretrained": True}), ("ResNet", {"act": "x"}), ("ViT", {"dropout_rate": 1})],
)
def test_only_sizes_can_be_named(name, arguments):
    with pytest.raises(ValueError, match="expected"):
        BackboneAdapter(name, arguments=arguments, **SIZES)
