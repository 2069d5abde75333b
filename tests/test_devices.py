"""What a GPU needs of a training step, checked without one: a meta tensor has a device, but no values to wait for."""

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks import gpu
from monai_itemclip import networks
from monai_itemclip.data import CaptionSampler, Ledger, PairSampler
from monai_itemclip.engines import ItemTrainer, speed_up
from monai_itemclip.handlers import Confidence
from monai_itemclip.losses import ConfidenceScaledLoss, ItemizedLoss, UltrasoundLoss
from monai_itemclip.networks import blocks
from monai_itemclip.reports import read_taxonomy

from . import tiny, tiny_ultrasound

METHODS = {
    "itemized": lambda _: (tiny.network(drop_path=0.5, histogram_bins=4, atlas=True), ItemizedLoss(), PairSampler()),
    "bert": lambda folder: (
        tiny.network(text=networks.pretrained_text_encoder(tiny.write_bert(folder), embedding=16)),
        ItemizedLoss(),
        PairSampler(),
    ),
    "frozen_bert": lambda folder: (
        tiny.network(text=networks.pretrained_text_encoder(tiny.write_bert(folder), embedding=16, frozen=True)),
        ItemizedLoss(),
        PairSampler(),
    ),
    "ultrasound": lambda _: (
        tiny_ultrasound.network(),
        UltrasoundLoss(itemized_weight=1),
        CaptionSampler(read_taxonomy()),
    ),
    "as_written": lambda _: (tiny.with_estimator(), ConfidenceScaledLoss(), CaptionSampler()),
}


class OneDevice(TorchDispatchMode):
    """A GPU refuses what meta lets pass: a tensor on the host beside one on the device. An index there is a wait."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        devices = {each.device.type for each in tree_leaves((args, kwargs)) if torch.is_tensor(each) and each.ndim}
        assert len(devices) < 2, f"{function} mixes devices"
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("method", METHODS)
def test_a_step_keeps_its_tensors_on_the_device_and_reads_none_back(method, tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "Generator", lambda device, make=torch.Generator: make())  # meta has none
    monkeypatch.setattr(
        torch.autocast,
        "__init__",
        lambda self, *_, init=torch.autocast.__init__, **__: init(self, "cpu", enabled=False),
    )
    network, loss, sampler = METHODS[method](tmp_path)
    batch, network = tiny_ultrasound.random_batch(5), network.to("meta")
    optimizer = torch.optim.SGD(network.parameters(), 0.1)
    handlers = [Confidence(Ledger(batch.records), warmup_epochs=-1, tolerance=0)]
    settings = {"precision": "fp32", "prepare_batch": sampler, "train_handlers": handlers}
    trainer = ItemTrainer("meta", 1, [batch], network, optimizer, loss, 100, **settings)
    with OneDevice():
        output = trainer._iteration(trainer, batch)
    assert all(value.is_meta for value in output.values())
    assert all(parameter.grad.is_meta for parameter in network.parameters() if parameter.requires_grad)


def test_a_text_tower_fetches_no_kernels(tmp_path):
    assert not networks.pretrained_text_encoder(tiny.write_bert(tmp_path)).transformer.use_kernels


def gradients(network, batch):
    network.zero_grad()
    embeddings = network.vision(batch)
    (embeddings.tokens.square().sum() + embeddings.studies.sum()).backward()
    return [parameter.grad for parameter in network.vision.parameters()]


def test_compiled_layers_give_the_same_gradient_from_one_graph_for_all_layouts(monkeypatch):
    counter = CompileCounterWithBackend("aot_eager")
    parts = {part: torch.compile(part, backend=counter, fullgraph=True) for part in (blocks._qkv, blocks._mlp)}
    monkeypatch.setattr(blocks, "_compiled", parts.get)
    eager, compiled = tiny.network(drop_path=0.5), speed_up(tiny.network(drop_path=0.5), compile_layers=True)
    for seed in range(6):
        batch = tiny.random_batch(1 + seed % 3, seed)
        torch.testing.assert_close(gradients(compiled, batch), gradients(eager, batch))
    assert counter.frame_count == len(parts)


def test_drop_path_skips_a_branch_for_the_study_that_drew_it_and_scales_the_others():
    torch.manual_seed(0)
    block, x = blocks.Block(8, 2).double(), torch.randn(9, 8, dtype=torch.float64)
    first, second = (
        blocks.Survivors([3, 2], torch.tensor([0, 1, 2, 7, 8]), 1.25),
        blocks.Survivors([4], torch.arange(3, 7), 2.0),
    )
    qkv = block.qkv(block.norm1(x)).unflatten(1, (3, 2, -1))
    middle = x + torch.tensor([1.25] * 3 + [0] * 4 + [1.25] * 2)[:, None] * block.proj(
        blocks.packed_attention(qkv, [3, 4, 2])
    )
    expected = middle + torch.tensor([0] * 3 + [2] * 4 + [0] * 2)[:, None] * blocks._mlp(block, middle)
    torch.testing.assert_close(block(x, [3, 4, 2], [first, second]), expected)
    nobody = blocks.Survivors([], torch.arange(0), 2.0)
    (found := block(x, [9], [nobody, nobody])).sum().backward()
    assert torch.equal(found, x) and not any(parameter.grad.any() for parameter in block.parameters())


def test_the_packed_kernel_is_refused_without_a_gpu():
    with pytest.raises(ValueError, match="needs a GPU"):
        speed_up(tiny.network(), packed_kernel=True).vision(tiny.random_batch(2))


def test_the_gpu_script_finds_no_difference_between_a_cpu_and_itself():
    errors = gpu.differences("cpu", {"fp32": {"precision": "fp32"}, "bf16": {"precision": "bf16"}})
    assert errors["fp32"] < 1e-4 < errors["bf16"] < gpu.TOLERANCE["bf16"]
