"""Writes bundles/ from the templates here and the fragments in transforms/: `python -m templates.write`.

Never edit bundles/ by hand; a test compares it with this.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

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
    return dict(sorted(config.items(), key=lambda item: isinstance(item[1], dict) or "@" in json.dumps(item[1])))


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
            "fine_tune": _read(HERE / "fine_tune.json"),
        }
        for name, config in configs.items():
            files[folder / "configs" / f"{name}.json"] = formatted(_settings_first(config)) + "\n"
        metadata = _read(HERE / "metadata.json") | recipe["metadata"]
        files[folder / "configs" / "metadata.json"] = formatted(metadata) + "\n"
        files[folder / "configs" / "logging.conf"] = (HERE / "logging.conf").read_text()
    return files


if __name__ == "__main__":
    for file, text in bundle_files().items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
