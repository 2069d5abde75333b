"""Which files make up a source, and the format of each."""

import json
import os
import re
from collections.abc import Callable, Iterator
from itertools import islice

from ..records import SeriesSource
from .series import Skipped, decoding

MAX_FILES = 100_000  # a study; a perfusion or fMRI export has about a fifth as many
FILE_LIST = ".files.json"  # a JSON list of paths, absolute or relative to it, that stands for those files

FORMATS = {
    **dict.fromkeys((".nii.gz", ".nii", ".hdr.gz", ".hdr"), "nifti"),
    **dict.fromkeys((".nrrd", ".nhdr", ".mha", ".mhd"), "itk"),
    **dict.fromkeys((".png", ".jpg", ".jpeg"), "picture"),
    **dict.fromkeys((".dcm", ".dicom", ".ima"), "dicom"),
    **dict.fromkeys((".pt", ".npz"), "tensor"),
}
_MASK = re.compile(r"(?<![a-z])(masks?|seg|segmentations?|labels?|labelmap)(?![a-z])", re.IGNORECASE)
_DATA_FILE = re.compile(r"^(?:ElementDataFile\s*=|data ?file:)[ \t]*(.*?)\s*$", re.MULTILINE)


def extension(path: str) -> str:
    """The known extension that `path` ends with, in lower case, or ''."""
    lower = path.lower()
    return next((ending for ending in FORMATS if lower.endswith(ending)), "")


def stem(path: str) -> str:
    return os.path.basename(path[: len(path) - len(extension(path))])


def format_of(path: str) -> str:
    """A file's format by its name. DICOM files go by any name, so that is the format to try last."""
    return FORMATS.get(extension(path), "dicom")


def walk(folder: str, on_error: Callable[[OSError], None] | None = None) -> Iterator[str]:
    """Every file under `folder`, in a fixed order. Links are followed, and no folder is entered twice."""
    pending, seen = [folder], set()
    while pending:
        current = pending.pop()
        try:
            status = os.stat(current)
            if (status.st_dev, status.st_ino) in seen:
                continue
            seen.add((status.st_dev, status.st_ino))
            with os.scandir(current) as found:
                entries = sorted(found, key=lambda entry: entry.name)
        except OSError as error:
            if on_error is None:
                raise
            on_error(error)
            continue
        # A broken link is passed on, to be reported when it is opened. A pipe or device would block.
        yield from (e.path for e in entries if e.is_file() or (e.is_symlink() and not os.path.exists(e.path)))
        pending.extend(entry.path for entry in reversed(entries) if entry.is_dir())


def list_files(path: str) -> list[str]:
    """The files that a folder, a file list or a single file stands for."""
    if os.path.isdir(path):
        files = list(islice(walk(path), MAX_FILES + 1))
    elif not os.path.isfile(path):
        raise FileNotFoundError(f"{path} does not exist, or is neither a file nor a folder. Check the path.")
    elif path.endswith(FILE_LIST):
        with decoding(path), open(path, encoding="utf-8") as stream:
            files = [os.path.join(os.path.dirname(path), name) for name in json.load(stream)]
    else:
        files = [path]
    if len(files) > MAX_FILES:
        raise ValueError(
            f"{path} holds more than {MAX_FILES:,} files, the limit for one study. "
            "Give one study's folder, or run `monai-itemclip index` on a folder of many."
        )
    return files


def data_files(path: str) -> list[str]:
    """The files that hold the voxels of a detached header (.hdr, .mhd, .nhdr)."""
    ending = extension(path)
    if ending in (".hdr", ".hdr.gz"):
        start = path[: -len(ending)]
        choices = [start + data for data in (".img", ".img.gz", ".IMG", ".IMG.GZ")]
        return [next(filter(os.path.exists, choices), choices[0])]
    if ending not in (".mhd", ".nhdr"):
        return []
    with open(path, "rb") as stream:
        header = os.fsdecode(stream.read(2**20))
    found = _DATA_FILE.search(header)
    if not found or found[1].upper() == "LOCAL":
        return []
    if found[1].startswith("LIST"):
        names = [line.strip() for line in header[found.end() :].splitlines() if line.strip()]
    elif numbered := re.fullmatch(r"([^%]*%0?\d?d[^%\s]*)\s+(-?\d+)\s+(-?\d+)\s+(-?[1-9]\d*)(\s+\d+)?", found[1]):
        first, last, step = map(int, numbered.group(2, 3, 4))
        names = [numbered[1] % number for number in range(first, last + (1 if step > 0 else -1), step)[:MAX_FILES]]
    else:
        names = [found[1]]
    return [os.path.join(os.path.dirname(path), name) for name in names]


def without_clutter(files: list[str], folder: str, skipped: Skipped) -> list[str]:
    """The files found in `folder` that may be scans, going by their names."""
    kept = []
    for path in files:
        parts = path[len(folder) :].split(os.sep)
        if any(part.startswith(".") or part == "__MACOSX" for part in parts):
            skipped.add("hidden file", path)
        elif format_of(path) not in ("dicom", "tensor") and _MASK.search(stem(path)):
            skipped.add("a mask, by its name (give its own path to read it)", path)
        else:
            kept.append(path)
    detached = {data for path in kept for data in data_files(path)}
    return [path for path in kept if path not in detached]


def source_files(source: SeriesSource) -> list[str]:
    """Every file whose change can change what `read_series(source)` gives."""
    path = os.fspath(source.path)
    files = list_files(path)
    listing = [path] if path.endswith(FILE_LIST) else []
    detached = [data for file in files for data in data_files(file) if os.path.exists(data)]
    return list(dict.fromkeys(listing + files + detached))
