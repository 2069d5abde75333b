"""The part of a model card that describes trained weights."""

import re
from collections.abc import Mapping
from typing import Any

HEADING = "## Weights\n"
# Those of the hub's tags that data sets of scans come under.
_TAGS = re.compile(r"cc0-1\.0|cc-by(-nc)?(-sa|-nd)?-4\.0|cc-by(-nc)?(-sa)?-3\.0|apache-2\.0|mit")
# push_to_hf_hub tags a whole repository by the licence whose title it finds in LICENSE, so this one names none.
TERMS = """The weights in models/ come under the terms in docs/data_license.txt, and those of any pretrained towers.
The configs and documents come under the terms in docs/configs_license.txt.
"""
_NAMES = {
    "mean_balanced_accuracy": "Mean balanced accuracy",
    "pointing": "Pointing game",
    "miou": "mIoU",
    "mll": "MLL",
    "mams": "MAMS",
}


def hub_header(licence: str) -> str:
    tag = re.sub(r"[\s_-]+", "-", licence.lower().strip())
    tags = "[monai, medical, zero-shot-image-classification]"
    return f"---\nlibrary_name: monai\ntags: {tags}\nlicense: {tag if _TAGS.fullmatch(tag) else 'other'}\n---\n\n"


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
    card = card.replace("(`LICENSE`)", "(`docs/configs_license.txt`)")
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
        f"The weights are `{metrics['model'][:12]}`, the manifest is `{metrics['manifest'][:12]}` (SHA-256), "
        f"and the split is {metrics['split']}.",
        "",
        "| Figure | Value | 95% interval |",
        "|---|---|---|",
        *table,
    ]


def _text(words: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", " ".join(words.split()))
