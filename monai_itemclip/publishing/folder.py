"""Writes the folder. Each file in it is named here: nothing is copied from a run but weights and figures."""

import importlib.metadata
import json
import shutil
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..files import PathLike, shipped
from ..registry import OUTSIDE
from .card import TERMS, hub_header, with_weights
from .metadata import aggregate_metrics, data_format, inert

if TYPE_CHECKING:
    from ..storage.export import FixedPrompts

_NOTES = ("training", "calibration")  # numbers, and hashes of prompts
_KINDS = {"FitPicturesd": "pictures", "Windowd": "CT"}
_OWN_MODEL = "$str(monai_itemclip.engines.bundle_folder(@bundle_root) / 'models' / 'model.pt')"
_TOLERANCE = 1e-4


def bundle_names() -> list[str]:
    return sorted(path.parent.parent.name for path in shipped("bundles").glob("*/configs/metadata.json"))


def write_bundle(
    name: str,
    folder: PathLike,
    model: PathLike | None = None,
    metrics: PathLike | None = None,
    prompts: PathLike | None = None,
    scans: Sequence[str] | None = None,
    data_source: str | None = None,
    data_license: str | None = None,
) -> None:
    """Write the bundle `name` as `folder`, whole or not at all. The other arguments are `monai-itemclip bundle`'s."""
    if name not in bundle_names():
        raise ValueError(f"expected a bundle among {', '.join(bundle_names())}, found {name!r}")
    if model is None and any([metrics, prompts, scans, data_source, data_license]):
        raise ValueError("metrics, prompts, scans and the data's source and licence describe a model; give --model")
    source, folder = shipped("bundles") / name, Path(folder).resolve()
    if folder.exists() and any(folder.iterdir()):
        raise ValueError(f"{folder} is not empty, and all that it holds would be published. Name a new folder.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{folder.name}.", dir=folder.parent) as scratch:
        draft = Path(scratch) / "bundle"
        for pattern in ("configs/*.json", "configs/logging.conf", "docs/README.md", "docs/data_license.txt", "LICENSE"):
            for file in source.glob(pattern):
                (draft / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, draft / file.relative_to(source))
        if model is not None:
            network, hashes = _add_model(draft, name, Path(model), prompts, scans)
            _describe(draft, network, _metrics(Path(model), metrics, hashes), data_source, data_license)
        if not folder.exists():
            draft.rename(folder)
        else:  # kept, since it may be a mount point or a shell's working folder
            for part in draft.iterdir():
                shutil.move(part, folder)


def _add_model(
    draft: Path, name: str, path: Path, prompts: PathLike | None, scans: Sequence[str] | None
) -> tuple[FixedPrompts, tuple[str, str]]:
    import torch

    from ..data import read_prompts
    from ..metrics import Calibration
    from ..networks.provenance import LearntScans, weights_hash
    from ..storage.export import FixedPrompts
    from ..storage.model_file import described, read_model, write_model

    network, loader, notes = read_model(path)
    own = _kind(" ".join(type(transform).__name__ for transform in loader.preprocessing))
    if own != (expected := _kind((shipped("transforms") / f"{name}.json").read_text())):
        raise ValueError(f"{path} is a model of {own}, and {name} is for {expected}. Name the bundle that trained it.")
    if any(inert(scan) != scan for scan in scans or ()):
        raise ValueError(f"a config would read one of the scans' names {scans} as code; drop its $, @ or %")
    configs = draft / "configs"
    scans = scans or json.loads((configs / "inference.json").read_bytes())["export_scans"]
    labels = None if prompts else network.settings().get("prompts")  # a classifier can score nothing else
    fixed = FixedPrompts(network, loader, labels or read_prompts(prompts or configs / "export_prompts.json"), scans)

    image = torch.zeros(1, *fixed.input_shape)
    half = image[..., : image.shape[-1] // 2]  # the other half is air
    half.copy_(torch.rand(half.shape, generator=torch.Generator().manual_seed(0)))
    with torch.no_grad():
        if not (gap := (fixed(image) - fixed.packed(image)).abs().max()) <= _TOLERANCE:
            raise ValueError(f"{path} cannot be published: its export's scores differ from its own by {gap:.2g}")

    if OUTSIDE in described(network, loader):
        warnings.warn("the model has registered classes; share their code too, or it will not load", stacklevel=2)
    if left_out := sorted(notes.keys() - _NOTES):
        warnings.warn(f"the model's notes {left_out} may hold anything, and are left out", stacklevel=2)
    LearntScans.of(network).checksums.clear()  # or whoever holds a scan could ask whether it was in the archive
    write_model(draft / "models" / "model.pt", network, loader, {key: notes[key] for key in _NOTES if key in notes})
    (configs / "export_prompts.json").write_text(json.dumps(fixed.prompts, indent=2) + "\n")
    _update(configs / "inference.json", {"export_scans": list(scans), "export_shape": fixed.input_shape[1:]})
    _update(configs / "fine_tune.json", {"model": _OWN_MODEL})
    return fixed, (weights_hash(network), Calibration.from_notes(notes).hash())


def _describe(draft: Path, fixed: FixedPrompts, figures: Any, data_source: str | None, licence: str | None) -> None:
    if not (data_source and licence):
        warnings.warn("the card does not say both --data-source and --data-license; users need them", stacklevel=2)
    licence = licence or "Not stated. Ask the publisher before any use."
    metadata = _update(
        draft / "configs" / "metadata.json",
        {
            "monai_version": _version("monai"),
            "pytorch_version": _version("torch"),
            "numpy_version": _version("numpy"),
            "required_packages_version": {each: _version(each) for each in ("monai_itemclip", "pytorch-ignite")},
            "data_source": inert(data_source or "Not stated."),
            "data_license": inert(licence),
            "network_data_format": data_format(
                fixed.series, fixed.patch_shape[0], fixed.input_shape[1:], list(fixed.prompts)
            ),
            **({"eval_metrics": figures} if figures else {}),
        },
    )
    card = with_weights((draft / "docs" / "README.md").read_text("utf-8"), metadata)
    (draft / "docs" / "README.md").write_text(card, "utf-8")
    (draft / "README.md").write_text(hub_header(licence) + card, "utf-8")
    (draft / "LICENSE").rename(draft / "docs" / "configs_license.txt")
    (draft / "LICENSE").write_text(TERMS)
    (draft / "docs" / "data_license.txt").write_text(f"{metadata['data_source']}\n\n{licence}\n", "utf-8")


def _metrics(model: Path, given: PathLike | None, hashes: tuple[str, str]) -> dict[str, Any] | None:
    try:
        return aggregate_metrics(model.with_name("metrics.json") if given is None else Path(given), *hashes)
    except (ValueError, FileNotFoundError) as error:
        if given is not None:
            raise
        warnings.warn(f"no metrics are published: {error}", stacklevel=2)
        return None


def _kind(preprocessing: str) -> str:
    return next((kind for transform, kind in _KINDS.items() if transform in preprocessing), "MRI")


def _version(package: str) -> str:
    return importlib.metadata.version(package).partition("+")[0]


def _update(path: Path, changes: dict[str, Any]) -> dict[str, Any]:
    content = json.loads(path.read_bytes()) | changes
    path.write_text(json.dumps(content, indent=2) + "\n")
    return content
