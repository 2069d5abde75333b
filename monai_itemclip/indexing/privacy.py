"""The one folder of a data set whose files identify patients."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PRIVATE = "private"


@contextmanager
def private_folder(out: Path) -> Iterator[Path]:
    """It is closed to others before anything is written, and so is each file in it, which may be copied elsewhere."""
    folder = out / PRIVATE
    folder.mkdir(parents=True, exist_ok=True)
    owner_only(folder)
    try:
        yield folder
    finally:
        for place, _, files in folder.walk():
            for path in (place, *map(place.joinpath, files)):
                if not path.is_symlink():
                    owner_only(path)


def owner_only(path: Path) -> None:
    # Even an idle chmod sets the change time, and so would make the cache stale.
    if (mode := stat.S_IMODE(os.stat(path).st_mode)) & 0o077:
        os.chmod(path, mode & ~0o077)
