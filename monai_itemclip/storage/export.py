"""The network as MONAI's Zoo expects one: an image tensor in, a score for each label out. It scripts and exports."""

import io
import linecache
import warnings
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from monai.data import MetaTensor
from monai.networks import eval_mode
from torch import Tensor, nn

from ..data.loader import StudyLoader
from ..networks.itemclip import ItemCLIP
from ..structures import Embeddings
from .dense import ImageEncoder
from .model_file import described, rebuilt


class _Scorer(ImageEncoder):
    """The part that is exported: no text tower, only the vectors that it gave."""

    vectors: Tensor
    ensembles: Tensor
    names: Tensor | None

    def __init__(
        self, network: ItemCLIP, loader: StudyLoader, prompts: Mapping[str, Sequence[str]], scans: Sequence[str]
    ) -> None:
        super().__init__(network.vision, loader, scans)
        self.attention, self.prompts = network.attention, prompts
        self.resized: tuple[int, ...] | None = None
        sizes = torch.tensor([len(texts) for texts in prompts.values()])
        ensembles = torch.eye(len(sizes)).repeat_interleave(sizes, 0) / sizes
        self.register_buffer("ensembles", ensembles.to(network.bias), persistent=False)
        self.fix(network)

    def fix(self, network: ItemCLIP) -> None:
        with eval_mode(network):
            vectors = network.text([text for texts in self.prompts.values() for text in texts])
            self.register_buffer("vectors", vectors, persistent=False)
            self.register_buffer("names", super().name_vectors(), persistent=False)

    def name_vectors(self) -> Tensor | None:
        return self.names

    def forward(self, image: Tensor) -> Tensor:
        image = image.as_tensor() if isinstance(image, MetaTensor) else image
        in_range = (image.flatten(1) - 0.5).abs().amax(1, keepdim=True) <= 0.501
        if tuple(map(int, image.shape[2:])) == self.resized:
            image = F.interpolate(image, self.input_shape[1:], mode="trilinear")
        studies, tokens, kept = self.encode(image)
        found = studies[:, None]
        if self.attention is not None:
            found = self.attention(self.vectors, tokens.flatten(1, 2), kept.flatten(1) == 0)
        scores = (F.normalize(found, dim=2) * F.normalize(self.vectors, dim=1)).sum(2) @ self.ensembles
        return scores.masked_fill(~in_range, torch.nan)  # a graph cannot raise


class FixedPrompts(_Scorer):
    """Takes images as `ImageEncoder` does, and gives (batch, labels): the mean TCSim of each label's prompts.

    Its parts and state dictionary are those of the packed network, which is `network`. A study with a value
    outside 0 to 1 scores NaN.

    Args:
        prompts: {label: [prompt, ...]}.
        declared_shape: the depth, rows and columns that a bundle's metadata promises to take. If the model was
            trained on others, images of this shape are resized.
    """

    network: ItemCLIP

    def __init__(
        self,
        network: ItemCLIP,
        loader: StudyLoader,
        prompts: Mapping[str, Sequence[str]],
        scans: Sequence[str] = ("",),
        declared_shape: Sequence[int] | None = None,
    ) -> None:
        if not prompts or not all(texts and not isinstance(texts, str) for texts in prompts.values()):
            raise ValueError(f'expected prompts as {{"label": ["prompt", ...], ...}}, found {prompts!r}')
        super().__init__(network, loader, prompts, scans)
        for name, part in [*network.named_children(), *network.named_parameters(recurse=False)]:
            setattr(self, name, part)
        vars(self)["network"], self.loader = network, loader  # not a child, or each weight would be stored twice
        if declared_shape is not None and tuple(declared_shape) != self.input_shape[1:]:
            self.resized = tuple(declared_shape)
            warnings.warn(
                f"the bundle declares images of {list(self.resized)}, and this model takes {list(self.input_shape[1:])}"
                ". Images of the declared shape are resized, which only approximates the model's preprocessing. "
                "`monai-itemclip bundle --model` writes a bundle that declares the model's own shape.",
                stacklevel=2,
            )
        self.eval()

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        """Also takes the whole content of a model.pt, as MONAI's exports pass it."""
        if "format_version" in state_dict:
            own = described(self.network, self.loader)
            # A rebuild fills in the settings that were added since the file was written.
            if own != state_dict["settings"] and own != described(*rebuilt(state_dict)):
                raise ValueError("ckpt_file has another architecture or preprocessing than --model; leave --model out")
            state_dict = state_dict["model"]
            torch.fx.config.do_not_emit_stack_traces = True  # or each ONNX node names our files by their local paths
        result = super().load_state_dict(state_dict, strict, assign)
        self.fix(self.network)
        return result

    def similarity(self, embeddings: Embeddings, texts: Tensor) -> Tensor:
        """So that a bundle's `inferer` takes this in place of the packed network."""
        return self.network.similarity(embeddings, texts)

    def packed(self, image: Tensor) -> Tensor:
        """The same scores from the packed network, to check an export against."""
        windows, rows = len(self.series) // len(self.scans), []
        for study in (image * 255).round().to("cpu", torch.uint8).unflatten(1, (len(self.series), -1)):
            metas = [{"name": name, "scan": index // windows} for index, name in enumerate(self.series)]
            batch = self.loader.pack([MetaTensor(each, meta=meta) for each, meta in zip(study, metas, strict=True)])
            with eval_mode(self.network.vision):
                rows.append(self.network.similarity(self.vision(batch.to(self.vectors.device)), self.vectors))
        return torch.cat(rows) @ self.ensembles

    def __prepare_scriptable__(self) -> nn.Module:
        """Neither BERT nor Swin can be scripted. The scorer has no branch on its input, so its trace is exact."""
        scorer = _Scorer(self.network, self.loader, self.prompts, self.scans).eval()
        scorer.resized = self.resized
        shape = [self.input_shape[0], *(self.resized or self.input_shape[1:])]
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore", torch.jit.TracerWarning)  # that sizes are constants, which they are
            traced = torch.jit.trace(scorer, self.vectors.new_zeros(1, *shape), check_trace=False)
        return _Checked(_without_paths(traced), shape)


def _without_paths(traced: Any) -> Any:
    """TorchScript notes the local path of each line that it compiles or traces, and has no switch for that."""
    name = "<monai_itemclip.storage.export>"
    linecache.cache[name] = (0, None, linecache.getlines(__file__), name)
    _Checked.forward.__code__ = _Checked.forward.__code__.replace(co_filename=name)
    with (
        zipfile.ZipFile(io.BytesIO(traced.save_to_buffer())) as whole,
        zipfile.ZipFile(clean := io.BytesIO(), "w") as out,
    ):
        for part in whole.namelist():
            if not part.endswith(".debug_pkl"):
                out.writestr(part, whole.read(part))
    return torch.jit.load(io.BytesIO(clean.getvalue()))


class _Checked(nn.Module):
    def __init__(self, scorer: Any, shape: list[int]) -> None:
        super().__init__()
        self.scorer, self.shape = scorer, shape

    def forward(self, image: Tensor) -> Tensor:
        if image.shape[1:] != self.shape:
            raise ValueError(f"expected a batch of images of shape {self.shape}, found {image.shape}")
        return torch.cat([self.scorer(study) for study in image.split(1)])
