"""Pseudonymous ids and splits, which stay as they are when a data set is indexed again."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..files import replacing
from ..records import SPLITS


def _shuffled(keys: Iterable[str], salt: str) -> list[str]:
    return sorted(keys, key=lambda key: hashlib.sha256(f"{salt}\n{key}".encode()).digest())


class Pseudonyms:
    """The mapping file. Entries are only ever added, so an id never passes to another study or patient."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            saved = json.loads(path.read_text(encoding="utf-8")) if path.exists() else None
            self.studies: dict[str, str] = dict(saved["studies"]) if saved else {}
            self.patients: dict[str, str] = dict(saved["patients"]) if saved else {}
            self.splits: dict[str, str] = dict(saved["splits"]) if saved else {}
            self.seed: int = saved["seed"] if saved else 0
            self.fractions: list[float] | None = saved["fractions"] if saved else None
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{path} is damaged ({error!r}). Restore it, or index into a new folder.") from error

    def add(self, studies: Iterable[str], patients: Iterable[str]) -> None:
        """Number the new ones. A number, unlike a hash, cannot be worked out from the accession number."""
        for kind, known, keys in (("study", self.studies, studies), ("patient", self.patients, patients)):
            new = set(keys) - known.keys()
            salt = hashlib.sha256("\n".join(sorted(new)).encode()).hexdigest()
            last = max((int(name.rpartition("-")[2]) for name in known.values()), default=0)
            known.update({key: f"{kind}-{number:06d}" for number, key in enumerate(_shuffled(new, salt), last + 1)})

    def split(self, stated: dict[str, str | None], seed: int, fractions: Sequence[float]) -> None:
        """Give each patient a split: the stated one, else the earlier one, else one that fills the fractions."""
        if (seed, list(fractions)) != (self.seed, self.fractions):
            self.splits, self.seed, self.fractions = {}, seed, list(fractions)
        self.splits |= {self.patients[key]: split for key, split in stated.items() if split}
        free = [key for key, split in stated.items() if not split]
        counts = Counter(self.splits.get(self.patients[key]) for key in free)
        turns = []
        for split, fraction in zip(SPLITS[1:], fractions[1:], strict=True):
            wanted = max(round(len(free) * fraction / sum(fractions)), fraction > 0 and len(free) >= 3)
            turns += [split] * (wanted - counts[split])
        rest = iter(turns)
        largest = SPLITS[0] if fractions[0] else SPLITS[list(fractions).index(max(fractions))]
        for key in _shuffled(free, str(seed)):
            if self.patients[key] not in self.splits:
                self.splits[self.patients[key]] = next(rest, largest)

    def save(self) -> None:
        saved = {name: getattr(self, name) for name in ("seed", "fractions", "studies", "patients", "splits")}
        with replacing(self.path) as file:
            json.dump(saved, file, indent=1, ensure_ascii=False)
