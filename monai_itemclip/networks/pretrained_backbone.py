"""A MONAI backbone with the weights of an existing bundle."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser
from torch import Tensor

from ..files import PathLike
from .adapter import BackboneAdapter, arguments_of
from .weights import misfit, read_tensors

# A classifier's head, and the cross-attention that MONAI's ViT holds but never runs.
_SPARE = re.compile(r"fc\.|classification_head\.|cls_token$|blocks\.\d+\.(norm_)?cross_attn\.")


def monai_backbone(
    backbone: str, weights: PathLike | None = None, arguments: Mapping[str, Any] | None = None, **settings: Any
) -> BackboneAdapter:
    """A `BackboneAdapter`, from scratch or from `weights`: a bundle's folder, or a file with a state dictionary.

    The sizes in that bundle's `network_def` are taken as `arguments`. Every weight of the backbone must be in the
    file, and every weight of the file's encoder must have a place. A decoder or a head is passed over.
    """
    if weights is None:
        return BackboneAdapter(backbone, arguments=arguments, **settings)
    path = Path(str(weights))
    path = path / "models" / "model.pt" if path.is_dir() else path
    content = read_tensors(path)
    content = next((content[key] for key in ("model", "state_dict") if isinstance(content.get(key), dict)), content)
    state = {name: values for name, values in content.items() if isinstance(values, Tensor)}

    # The weights' shapes do not show everything: a ViT with other heads would load, and compute something else.
    declared, arguments = _declared(path, arguments_of(backbone)), dict(arguments or {})
    for name in declared.keys() & arguments.keys() - {"use_checkpoint"}:
        if declared[name] != (list(arguments[name]) if isinstance(arguments[name], tuple) else arguments[name]):
            raise ValueError(f"{path} was trained with {name} {declared[name]}, not {arguments[name]}; leave it out")
    batch_norm = any(name.endswith(".running_mean") for name in state)
    adapter = BackboneAdapter(backbone, arguments=declared | arguments, batch_norm=batch_norm, **settings)
    adapter.backbone.load_state_dict(_matched(state, adapter.backbone.state_dict(), f"{path} is not this {backbone}"))
    return adapter


def _declared(path: Path, names: set[str]) -> dict[str, Any]:
    """Those of `names` that the bundle around `path` gives its network as plain values. Nothing is evaluated."""
    files = [f"configs/{name}.{kind}" for name in ("inference", "train") for kind in ("json", "yaml")]
    for file in (path.parent.parent / file for file in files if path.parent.name == "models"):
        config = ConfigParser.load_config_file(file) if file.is_file() else {}
        if isinstance(network := config.get("network_def"), dict):
            values = {name: network[name] for name in network.keys() & names}
            values |= {name: config.get(at[1:], at) for name, at in values.items() if str(at).startswith("@")}
            return {name: value for name, value in values.items() if not re.search("[$@%]", str(value))}
    return {}


def _matched(state: Mapping[str, Tensor], own: Mapping[str, Tensor], refusal: str) -> dict[str, Tensor]:
    """The part of `state` that is the backbone, whatever it is called there, such as "swinViT." or "module."."""
    first = next(iter(own))
    prefixes = [name.removesuffix(first) for name in state if f".{name}".endswith(f".{first}")]
    prefixes = [inner for inner in prefixes if not any(inner.startswith(outer) for outer in {*prefixes} - {inner})]
    if len(prefixes) != 1:
        raise ValueError(f"{refusal}: expected one weight named {first}, found {len(prefixes)}. Check the backbone.")
    found = {name.removeprefix(prefixes[0]): values for name, values in state.items() if name.startswith(prefixes[0])}
    found = {name: values for name, values in found.items() if not _SPARE.match(name)}
    found = {name: values for name, values in own.items() if name.endswith("batches_tracked")} | found  # never read
    if problems := misfit(found, own):
        raise ValueError(
            f"{refusal}: {problems}. Set backbone_arguments and channels, and for a ViT also "
            "image_shape and patch, to those it was trained with."
        )
    return found
