"""What a scan is known again by, whatever its row is called and wherever it lies."""

import filecmp
import hashlib
import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

from ..readers.files import FILE_LIST, data_files, stem
from .join import Match
from .survey import Scan

_BLOCK, _BLOCKS = 1 << 15, 8


class Marks(NamedTuple):
    """Digests, from the surest to the weakest."""

    exact: str
    content: str  # the same after a move or a corrected id, and for a copy; empty if there is none
    place: str  # the same after the file was saved anew, or replaced by another


def digest(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]


def _sample(path: str) -> str:
    """A small file whole, and blocks spread over a large one. Compressed bytes tell scans apart in one block."""
    path = next(iter(data_files(path)), path)
    with open(path, "rb") as file:
        last = max(file.seek(0, os.SEEK_END) - _BLOCK, 0)
        found = hashlib.sha256()
        for start in [*(() if path.endswith(".gz") else range(0, last, max(_BLOCK, last // _BLOCKS))), last]:
            file.seek(start)
            found.update(file.read(_BLOCK))
    return found.hexdigest()


class Recogniser:
    def __init__(self, scans: Iterable[Scan], root: Path) -> None:
        self.root = os.path.join(root, "")
        self.uids = Counter(scan.uid for scan in scans)  # careless de-identification gives every study one

    def marks(self, scan: Scan) -> Marks:
        path = min(scan.files)
        folder, name = os.path.split(path.removeprefix(self.root))
        place = digest("place", folder, stem(name))
        if scan.uid:
            content = digest("uid", scan.uid) if self.uids[scan.uid] == 1 else ""
            return Marks(digest(scan.uid, scan.patient, scan.accession), content, place)
        sample = _sample(path)
        return Marks(digest(sample, place), digest(sample), place)

    def by_files(self, lists: Path, names: set[str], ids: dict[str, str], matches: Sequence[Match]) -> dict[Scan, str]:
        """The scans of the studies `names`, which an index without marks knows by their files and ids."""
        tails, present = defaultdict(list), set()
        for name in names:
            for listing in (lists / name).glob(f"*{FILE_LIST}"):
                for path in json.loads(listing.read_bytes())[:1]:
                    present |= {name} if os.path.exists(path) else set()
                    parts = PurePath(path).parts
                    for start in range(1, len(parts)):
                        tails[os.path.join(*parts[start:])].append((name, path))
        found = {}
        for match in matches if names else ():
            key, by_id = match.report.study, ids.get(match.report.study, "")
            for scan in match.scans:
                same = {
                    name
                    for file in scan.files
                    for name, path in tails.get(file.removeprefix(self.root), ())
                    if not os.path.exists(path) or filecmp.cmp(path, file)
                }
                place = scan.files[0].removeprefix(self.root)
                moved = by_id not in present and key in (*PurePath(place).parts, stem(place))
                if len(same) == 1:
                    found[scan] = same.pop()
                elif by_id in names and (moved or key in (scan.uid, scan.accession) or by_id in same):
                    found[scan] = by_id
        return found
