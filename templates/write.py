"""Writes bundles/ from the templates here and the fragments in transforms/: `python -m templates.write`.

Never edit bundles/ by hand; a test compares it with this.
"""

import json
from pathlib import Path
from string import Template
from typing import Any

from monai_itemclip.publishing.metadata import data_format

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent


def _read(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes())


def formatted(value: Any, indent: int = 0) -> str:
    """JSON with whatever is short on one line."""
    line = json.dumps(value)
    if not isinstance(value, dict | list) or (indent and indent + len(line) <= 100):
        return line
    if isinstance(value, list):
        ends, items = "[]", [formatted(item, indent + 2) for item in value]
    else:
        ends, items = "{}", [f"{json.dumps(key)}: {formatted(item, indent + 2)}" for key, item in value.items()]
    inside = ",\n".join(" " * (indent + 2) + item for item in items)
    return f"{ends[0]}\n{inside}\n{' ' * indent}{ends[1]}"


def _settings_first(config: dict[str, Any]) -> dict[str, Any]:
    """The plain values, which users change, above the parts that are built from them."""

    def is_part(value: Any) -> bool:
        return "@" in json.dumps(value) or (isinstance(value, dict) and len(value) > 1)

    return dict(sorted(config.items(), key=lambda item: is_part(item[1])))


def _changed(config: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """A copy with a recipe's own values at ids such as "train#pairs#findings"."""
    for name, value in changes.items():
        first, _, rest = name.partition("#")
        config = config | {first: _changed(config[first], {rest: value}) if rest else value}
    return config


def _zoo_files(bundle: str, metadata: dict[str, Any], train: dict[str, Any]) -> dict[str, str]:
    """The metadata, the exports' prompts, the card and the licences."""
    zoo = _read(HERE / "zoo.json")[bundle]
    windows = [window for each in train["preprocessing"]["transforms"] for window in each.get("windows", ())]
    series = [f"AX_{window}" for _ in zoo["export_scans"] for window in windows] or zoo["export_scans"]
    tensors = data_format(series, train["channels"], train["image_shape"], list(zoo["export_prompts"]))
    return {
        "configs/metadata.json": formatted(metadata | {"network_data_format": tensors}) + "\n",
        "configs/export_prompts.json": formatted(zoo["export_prompts"]) + "\n",
        "docs/README.md": Template((HERE / "card.md").read_text()).substitute(metadata, bundle=bundle, **zoo["card"]),
        "docs/data_license.txt": "This bundle holds no data and no weights, so no data licence applies to it.\n",
        "LICENSE": (ROOT / "LICENSE").read_text(),
    }


def bundle_files() -> dict[Path, str]:
    files = {}
    common = _read(HERE / "common.json")
    for path in sorted((HERE / "recipes").glob("*.json")):
        recipe, folder = _read(path), ROOT / "bundles" / path.stem
        configs = {
            "train": common | _read(ROOT / "transforms" / path.name) | recipe["train"] | _read(HERE / "train.json"),
            "evaluate": common | _read(HERE / "evaluate.json"),
            "inference": common | _read(HERE / "inference.json"),
            "small": _read(HERE / "small.json") | recipe["small"],
            "multi_gpu_train": _read(HERE / "multi_gpu_train.json"),
            "published": _read(HERE / "published.json"),
            "confidence": _read(HERE / "confidence.json"),
            "fine_tune": _read(HERE / "fine_tune.json"),
            "backbone": _read(HERE / "backbone.json"),
        }
        configs |= recipe.get("overlays", {})
        for name, changes in recipe.get("changes", {}).items():
            configs[name] = _changed(configs[name], changes)
        scans = _read(HERE / "zoo.json")[path.stem]["export_scans"]
        configs["inference"] |= {"export_scans": scans, "export_shape": configs["train"]["image_shape"]}
        for name, config in configs.items():
            files[folder / "configs" / f"{name}.json"] = formatted(_settings_first(config)) + "\n"
        metadata = _read(HERE / "metadata.json") | recipe["metadata"]
        files |= {folder / name: text for name, text in _zoo_files(path.stem, metadata, configs["train"]).items()}
        files[folder / "configs" / "logging.conf"] = (HERE / "logging.conf").read_text()
    return files


if __name__ == "__main__":
    for file, text in bundle_files().items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
