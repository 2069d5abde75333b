"""One of MONAI's dense networks as the vision tower."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch
import torch.nn.functional as F
from monai.networks import nets
from torch import Tensor, nn

from ..registry import Stored
from ..structures import Embeddings, StudyBatch
from .vit import MEAN, STD, check_patches, repeated, sine_grid

# Sizes only. A model file can set these, so none may name code or a download. Dropout is left out too: its draws
# would depend on how a batch is split.
ARGUMENTS = {
    "ViT": {"spatial_dims", "hidden_size", "mlp_dim", "num_layers", "num_heads", "proj_type", "pos_embed_type"}
    | {"qkv_bias"},
    "SwinUNETR": {"spatial_dims", "feature_size", "depths", "num_heads", "window_size", "patch_size", "mlp_ratio"}
    | {"qkv_bias", "patch_norm", "downsample", "use_v2", "use_checkpoint"},
    "ResNet": {"spatial_dims", "block", "layers", "block_inplanes", "widen_factor", "conv1_t_size", "conv1_t_stride"}
    | {"no_max_pool", "shortcut_type", "bias_downsample"},
}
_RESNET_18 = {"block": "basic", "layers": [2, 2, 2, 2], "block_inplanes": [64, 128, 256, 512]}
_BATCH_NORMS = (nn.BatchNorm2d, nn.BatchNorm3d)


class BackboneAdapter(Stored, nn.Module):
    """Runs a MONAI backbone on each series, and gives a token for each patch of the batch.

    Dropped patches are black to the backbone and give no token. A study's vector is the mean of its tokens.
    `monai_backbone` builds one with the weights of an existing bundle.

    Args:
        backbone: the class in `monai.networks.nets`: "ViT", "SwinUNETR" (its encoder) or "ResNet".
        arguments: for that class, apart from the sizes that follow from `shape`, `patch` and `channels`.
        mean, std: the backbone sees (voxel - mean) / std, with voxels on 0 to 1.
        batch_norm: keep a ResNet's BatchNorm, at its stored statistics, instead of using GroupNorm. Statistics of
            the batch would make a study's score depend on its company.
    """

    def __init__(
        self,
        backbone: str,
        shape: Sequence[int],
        patch: Sequence[int],
        channels: int = 1,
        embedding: int = 512,
        arguments: Mapping[str, Any] | None = None,
        mean: float = MEAN,
        std: float = STD,
        batch_norm: bool = False,
    ) -> None:
        super().__init__()
        arguments = {"spatial_dims": 2 if shape[0] == 1 else 3, **(arguments or {})}
        if unknown := arguments.keys() - arguments_of(backbone):
            raise ValueError(f"expected {backbone}'s arguments among {sorted(ARGUMENTS[backbone])}, found {unknown}")
        self.dims = arguments["spatial_dims"]
        if self.dims != 3 and (self.dims, shape[0]) != (2, 1):
            raise ValueError(f"a backbone with spatial_dims {self.dims} cannot take series of shape {list(shape)}")
        self.grid = tuple(n // p for n, p in zip(shape, patch, strict=True))
        self.patch_shape, self.embedding, self.mean, self.std = (channels, *patch), embedding, mean, std
        shape, patch = tuple(shape[-self.dims :]), tuple(patch[-self.dims :])

        self.backbone: Any
        self.pyramid = None
        if backbone == "ViT":
            self.backbone = nets.ViT(channels, shape, patch, classification=False, **arguments)
            for block in self.backbone.blocks:  # never used, and DDP stops at a parameter without a gradient
                for name in ("norm_cross_attn", "cross_attn"):
                    setattr(block, name, None)
        elif backbone == "SwinUNETR":
            self.backbone = nets.SwinUNETR(channels, 1, **arguments).swinViT
            widths = [self.backbone.embed_dim << stage for stage in range(5)]
            self.pyramid = _Pyramid(widths, self.backbone.patch_size, False, shape, patch, embedding)
        else:
            self.backbone = _resnet(channels, _RESNET_18 | arguments, batch_norm)
            widths = [_width(layer) for layer in _layers(self.backbone)]
            strides = [stride * (1 if self.backbone.no_max_pool else 2) for stride in self.backbone.conv1.stride]
            self.pyramid = _Pyramid(widths, strides, True, shape, patch, embedding)
        width = embedding if self.pyramid else self.backbone.norm.normalized_shape[0]
        self.projection = nn.Linear(width, embedding, bias=False)
        self.train()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.backbone.modules():
            if isinstance(module, _BATCH_NORMS):
                module.eval()
        return self

    def forward(self, batch: StudyBatch) -> Embeddings:
        check_patches(batch, self.grid, self.patch_shape)
        series = [series.length for series in batch.series]
        places = batch.cells + math.prod(batch.grid) * repeated(torch.arange(len(series)).to(batch.cells), series)
        patches = batch.patches.new_zeros(len(series) * math.prod(batch.grid), *self.patch_shape)
        patches[places] = batch.patches
        voxels = unpatched(patches, batch.grid).to(self.projection.weight.dtype)
        # oneDNN's bfloat16 convolutions are wrong on some small maps (pytorch/pytorch#163347, pytorch/pytorch#169688).
        with torch.autocast("cpu", enabled=False):
            features = self.features(voxels)
        tokens = self.projection(features.flatten(0, 1)[places])
        return Embeddings(torch.stack([own.mean(0) for own in tokens.split(batch.lengths)]), tokens, batch.lengths)

    def features(self, voxels: Tensor) -> Tensor:
        """(series, channels, depth, rows, columns) on 0 to 255 -> (series, patches, width)."""
        x = (voxels / 255 - self.mean) / self.std
        x, net = x[:, :, 0] if self.dims == 2 else x, self.backbone
        if self.pyramid is None:
            return net(x)[0]
        if not isinstance(net, nets.ResNet):
            return self.pyramid(net(x, normalize=False))
        x = net.act(net.bn1(net.conv1(x)))
        stages = [x if net.no_max_pool else net.maxpool(x)]
        for layer in _layers(net):
            stages.append(layer(stages[-1]))
        return self.pyramid(stages[1:])


def arguments_of(backbone: str) -> set[str]:
    if backbone not in ARGUMENTS:
        raise ValueError(f"expected the backbone to be one of {', '.join(ARGUMENTS)}, found {backbone!r}")
    return ARGUMENTS[backbone]


class _Pyramid(nn.Module):
    """Sums what each stage of a backbone has over each patch, with the patch's position, which tells the sides apart.

    Each stage has twice the stride of the one before. With `padded`, as after padded convolutions, a stage's cell
    is centred on the first voxel of its stride instead of covering the stride.
    """

    position: Tensor

    def __init__(
        self,
        widths: Sequence[int],
        strides: Sequence[int],
        padded: bool,
        shape: Sequence[int],
        patch: Sequence[int],
        width: int,
    ) -> None:
        super().__init__()
        for stage in range(len(widths)):
            for axis, (length, size, stride) in enumerate(zip(shape, patch, strides, strict=True)):
                shares = _shares(length, size, stride << stage, padded)
                self.register_buffer(f"shares_{stage}_{axis}", shares, persistent=False)
        self.register_buffer("position", sine_grid([n // p for n, p in zip(shape, patch, strict=True)], width))
        self.stages = nn.ModuleList(nn.Linear(each, width, bias=False) for each in widths)
        self.mix = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))
        self.norm = nn.LayerNorm(width)

    def forward(self, stages: Sequence[Tensor]) -> Tensor:
        x = self.position
        for stage, (features, linear) in enumerate(zip(stages, self.stages, strict=True)):
            pooled = self.pooled(features, stage)
            x = x + linear(F.layer_norm(pooled, (int(pooled.shape[2]),)))
        return self.norm(x + self.mix(x))

    def pooled(self, features: Tensor, stage: int) -> Tensor:
        """(series, channels, ...) -> (series, patches, channels)."""
        for axis in range(features.ndim - 2):  # each turn pools the first spatial axis and leaves it last
            features = features.permute(0, 1, *range(3, features.ndim), 2) @ self.get_buffer(f"shares_{stage}_{axis}")
        return features.flatten(2).transpose(1, 2)


def _shares(length: int, size: int, stride: int, padded: bool) -> Tensor:
    """(cells, patches): the share of each patch's voxels that each cell of a stage stands for."""
    cells = -(-length // stride)
    nearest = ((torch.arange(length) + (stride // 2 if padded else 0)) // stride).clamp(max=cells - 1)
    return F.one_hot(nearest, cells).float().T.unflatten(1, (-1, size)).mean(2)


def _resnet(channels: int, arguments: Mapping[str, Any], batch_norm: bool) -> nn.Module:
    net = nets.ResNet(n_input_channels=channels, feed_forward=False, **arguments)
    if not all(size % 2 for size in net.conv1.kernel_size):
        raise ValueError(f"expected an odd conv1_t_size, found {net.conv1.kernel_size}")
    # MONAI's own `norm` argument reaches only the first layer.
    for name, module in list(net.named_modules()):
        if isinstance(module, _BATCH_NORMS) and not batch_norm:
            groups = math.gcd(32, module.num_features, max(1, module.num_features // 4))
            net.set_submodule(name, nn.GroupNorm(groups, module.num_features))
    return net


def _layers(net: Any) -> list[nn.Sequential]:
    return [net.layer1, net.layer2, net.layer3, net.layer4]


def _width(layer: Any) -> int:
    return layer[-1].conv2.out_channels * layer[-1].expansion


def unpatched(patches: Tensor, grid: Sequence[int]) -> Tensor:
    """Every patch of each series in turn -> (series, channels, depth, rows, columns)."""
    blocks = patches.unflatten(0, (-1, *grid)).permute(0, 4, 1, 5, 2, 6, 3, 7)
    return blocks.flatten(6, 7).flatten(4, 5).flatten(2, 3)
