"""The part of a model card that describes trained weights."""

import re
from collections.abc import Mapping
from typing import Any

HEADING = "## Weights\n"
HUB_HEADER = "---\nlibrary_name: monai\ntags: [monai, medical, zero-shot-image-classification]\nlicense: other\n---\n\n"
_NAMES = {
    "mean_balanced_accuracy": "Mean balanced accuracy",
    "pointing": "Pointing game",
    "miou": "mIoU",
    "mll": "MLL",
    "mams": "MAMS",
}


def with_weights(card: str, metadata: Mapping[str, Any]) -> str:
    """A shipped card, with its last section written anew from the published metadata."""
    image = metadata["network_data_format"]["inputs"]["image"]
    labels = metadata["network_data_format"]["outputs"]["pred"]["channel_def"].values()
    lines = [
        "`models/model.pt` is the default `--model` of this bundle. It holds its own architecture and preprocessing;",
        "`configs/train.json` is the general recipe, not a record of how it was trained.",
        "",
        f"- **Training data:** {_text(metadata['data_source'])}",
        f"- **Licence of the data and the weights:** {_text(metadata['data_license'])}",
        f"- **Exported input:** {image['num_channels']} x {' x '.join(map(str, image['spatial_shape']))}; "
        f"the channels are {_text(', '.join(image['channel_def'].values()))}",
        f"- **Exported scores:** {_text(', '.join(labels))}",
        "",
        "## Performance",
        "",
        *_performance(metadata.get("eval_metrics")),
    ]
    return card[: card.index(HEADING)] + "\n".join([HEADING, *lines, ""])


def _performance(metrics: Mapping[str, Any] | None) -> list[str]:
    if not metrics:
        return ["No evaluation was supplied with these weights."]
    intervals = metrics.get("auroc_interval", {})
    rows = [("Mean AUROC", metrics.get("mean_auroc"), metrics.get("mean_auroc_interval"))]
    rows += [(f"AUROC, {_text(name)}", value, intervals.get(name)) for name, value in metrics.get("auroc", {}).items()]
    rows += [(title, metrics.get(name), None) for name, title in _NAMES.items()]
    table = [
        f"| {title} | {value:.3f} | {'{:.3f} to {:.3f}'.format(*interval) if interval else ''} |"
        for title, value, interval in rows
        if value is not None
    ]
    return [
        f"From the publisher's evaluation of {metrics.get('studies', 'their')} studies, with their own prompts.",
        "",
        "| Figure | Value | 95% interval |",
        "|---|---|---|",
        *table,
    ]


def _text(words: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", " ".join(words.split()))
