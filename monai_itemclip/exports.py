"""A package's public names, each loaded on first use: torch and MONAI take seconds to import."""

import ast
import importlib
import importlib.util
from collections.abc import Callable
from pathlib import Path
from typing import Any


def from_stub(package: str, file: str) -> tuple[Callable[[str], Any], Callable[[], list[str]], list[str]]:
    """`__getattr__`, `__dir__` and `__all__` for the imports in the package's `__init__.pyi`.

    Unlike lazy_loader's, they may come from another package, so a method keeps its parts together.
    """
    imports = (line for line in ast.parse(Path(f"{file}i").read_bytes()).body if isinstance(line, ast.ImportFrom))
    homes = {each.name: "." * line.level + (line.module or "") for line in imports for each in line.names}

    def get(name: str) -> Any:
        if name in homes:
            return getattr(importlib.import_module(homes[name], package), name)
        if name.isidentifier() and importlib.util.find_spec(f"{package}.{name}"):
            return importlib.import_module(f"{package}.{name}")
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return get, lambda: sorted(homes), sorted(homes)
