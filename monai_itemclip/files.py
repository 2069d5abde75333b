"""Writing files safely, and finding those that come with the package."""

import contextlib
import functools
import os
import tomllib
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

PathLike = str | os.PathLike[str]


@contextlib.contextmanager
def replacing(path: PathLike, mode: str = "w", durable: bool = True) -> Iterator[IO[Any]]:
    """Open a file that takes the place of `path` only once it is complete, and is no more widely readable."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    opener = functools.partial(os.open, mode=0o666 & (path.stat().st_mode if path.exists() else 0o666))
    text: dict[str, Any] = {} if "b" in mode else {"encoding": "utf-8", "errors": "backslashreplace", "newline": ""}
    try:
        with open(partial, mode, opener=opener, **text) as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def spreadsheet_text(text: str) -> str:
    """A CSV cell that a spreadsheet shows as text instead of running it as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def packaged_toml(name: str) -> dict[str, Any]:
    """A table of words or values, by its path within the package."""
    return tomllib.loads((Path(__file__).parent / name).read_text(encoding="utf-8"))


def shipped(name: str) -> Path:
    """The "bundles", "transforms" or "tasks" folder: inside the package if installed from a wheel, else beside it."""
    package = Path(__file__).resolve().parent
    return package / "shipped" / name if (package / "shipped").is_dir() else package.parent / name
