"""What a bundle's metadata.json says of its network and its results."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

# By name, so that a figure for each study or site can never follow unnoticed.
_FIGURES = (
    *("studies", "mean_auroc", "mean_auroc_interval", "mean_balanced_accuracy"),
    *("pointing", "pointing_named", "pointing_other", "miou", "mll", "mams"),
)
_SUBJECT = {"model": "[0-9a-f]{64}", "manifest": "[0-9a-f]{64}", "split": "((train|val|test|none)(, )?)+"}
_BY_LABEL = ("auroc", "auroc_interval", "balanced_accuracy")


def data_format(series: Sequence[str], channels: int, shape: Sequence[int], labels: Sequence[str]) -> dict[str, Any]:
    """`network_data_format`, for series of `channels` channels each."""
    names = [f"{name} {number + 1}" if channels > 1 else name for name in series for number in range(channels)]
    image = {"type": "image", "format": "magnitude", "spatial_shape": list(shape), "value_range": [0, 1]}
    scores = {"type": "tuples", "format": "cosine similarity", "spatial_shape": [], "value_range": [-1, 1]}

    def with_channels(tensor: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
        meanings = {str(number): inert(name) for number, name in enumerate(names)}
        return tensor | {
            "dtype": "float32",
            "is_patch_data": False,
            "num_channels": len(names),
            "channel_def": meanings,
        }

    return {"inputs": {"image": with_channels(image, names)}, "outputs": {"pred": with_channels(scores, labels)}}


def inert(text: str) -> str:
    """MONAI parses metadata as a config, where these signs start code or a reference. Spaces keep them text."""
    return re.sub(r"^(?=[$@%])|(?<=[@%])(?=#|::)", " ", text)


def aggregate_metrics(path: Path, model: str, calibration: str) -> dict[str, Any]:
    """The figures of a metrics.json that describe all its studies together, if they are held-out ones of this model."""
    try:
        metrics = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not JSON ({error}); give the metrics.json that evaluation wrote") from error
    if not isinstance(metrics, dict) or "mean_auroc" not in metrics:
        raise ValueError(f"{path} has no mean_auroc; give the metrics.json that evaluation wrote")
    subject = {name: metrics.get(name) for name in _SUBJECT}
    if not all(re.fullmatch(form, str(subject[name])) for name, form in _SUBJECT.items()):
        raise ValueError(f"{path} does not name its model, data set and split; evaluate the model again")
    if (subject["model"], metrics.get("calibration", calibration)) != (model, calibration):
        raise ValueError(f"{path} is of another model, or of earlier thresholds; evaluate this model")
    if metrics.get("learnt_studies") or "train" in metrics["split"]:
        raise ValueError(f"{path} includes training studies; evaluate the test split")
    figures = subject | _numbers({name: metrics.get(name) for name in _FIGURES})
    return figures | {name: _numbers(metrics[name]) for name in _BY_LABEL if isinstance(metrics.get(name), dict)}


def _numbers(values: Mapping[str, Any]) -> dict[str, Any]:
    def is_figure(value: Any) -> bool:
        ends = value if isinstance(value, list) and len(value) == 2 else [value]
        return all(isinstance(end, int | float) for end in ends)

    return {name: value for name, value in values.items() if is_figure(value)}
