"""Pseudonymous ids and splits. An id stays with its scan, and what a model may have seen is never held out later."""

import hashlib
import json
import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..data.manifest import parse_manifest
from ..files import replacing
from ..records import SPLITS
from .join import Match
from .recognition import Marks, Recogniser

UNNAMED = "patient of "  # and a row's id, for a study that names no patient


@dataclass(slots=True, eq=False)
class Study:
    match: Match
    series: list[tuple[list[str], dict[str, Any]]]  # files, and the other fields of the entry
    marks: list[Marks]  # of each scan
    split: str | None  # as stated
    patient: str = ""
    name: str = ""  # the pseudonym
    earlier: set[str] = field(default_factory=set)  # pseudonyms that its scans had
    likely: set[str] = field(default_factory=set)  # those of absent scans that had its place or its id


def _shuffled(keys: Iterable[str], salt: str) -> list[str]:
    return sorted(keys, key=lambda key: hashlib.sha256(f"{salt}\n{key}".encode(errors="replace")).digest())


def _numbered(kind: str, keys: Collection[str], used: Iterable[str]) -> dict[str, str]:
    """A number, unlike a hash, cannot be worked out from the accession number."""
    salt = hashlib.sha256("\n".join(sorted(keys)).encode(errors="replace")).hexdigest()
    last = max((int(name.rpartition("-")[2]) for name in used), default=0)
    return {key: f"{kind}-{number:06d}" for number, key in enumerate(_shuffled(keys, salt), last + 1)}


def _most_seen(*splits: str | None) -> str | None:
    return next((split for split in SPLITS if split in splits), None)


class Pseudonyms:
    """The mapping file, which also remembers the studies that are absent this time."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            saved = json.loads(path.read_text(encoding="utf-8")) if path.exists() else None
            self.studies: dict[str, str] = dict(saved["studies"]) if saved else {}  # by the table's id
            self.patients: dict[str, str] = dict(saved["patients"]) if saved else {}
            self.splits: dict[str, str] = dict(saved["splits"]) if saved else {}
            self.seed: int = saved["seed"] if saved else 0
            self.fractions: list[float] | None = saved["fractions"] if saved else None
            later = saved or {}  # the first version lacks these
            self.owners: dict[str, str] = dict(later.get("owners", {}))  # each study's patient
            self.headers: dict[str, str] = dict(later.get("headers", {}))  # the patient of a DICOM id
            self.marks: dict[str, list[str]] = dict(later.get("marks", {}))  # the studies that bore each
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{path} is damaged ({error!r}). Restore it, or index into a new folder.") from error
        if saved:
            self._read_manifests(path.parent.parent, every="owners" not in saved)

    def _read_manifests(self, folder: Path, every: bool) -> None:
        """Training followed the manifest, with any edits. And in the first version only it has a study's patient."""
        kept = sorted(folder.glob("manifest.[0-9]*.jsonl"), key=lambda path: (len(path.name), path), reverse=True)
        current, studies, patients = folder / "manifest.jsonl", set(self.studies.values()), set(self.patients.values())
        for path in [current, *kept] if every else [current]:
            for record in parse_manifest(path)[0] if path.exists() and path.stat().st_size else ():
                if record.study in studies and record.patient in patients:
                    self.owners.setdefault(record.study, str(record.patient))
                if (owner := self.owners.get(record.study)) and (path == current or owner not in self.splits):
                    self.splits[owner] = _most_seen(self.splits.get(owner), record.split) or SPLITS[0]
        for key, name in self.studies.items():
            self.owners.setdefault(name, self.patients.get(UNNAMED + key, ""))

    def name_studies(self, studies: Sequence[Study], recogniser: Recogniser) -> None:
        unmarked = self.owners.keys() - {name for names in self.marks.values() for name in names}
        listed = recogniser.by_files(self.path.parent / "series", unmarked, self.studies, [s.match for s in studies])
        claims = []
        for number, study in enumerate(studies):
            for scan, marks in zip(study.match.scans, study.marks, strict=True):
                exact = [listed[scan]] if scan in listed else self.marks.get(marks.exact, [])
                names = exact or self.marks.get(marks.content, [])
                study.earlier.update(names)
                claims += [
                    (not exact, name != self.studies.get(study.match.report.study), name, number) for name in names
                ]
                if not names:
                    study.likely.update(
                        self.marks.get(marks.place, ()), [self.studies.get(study.match.report.study, "")]
                    )
        taken = set()
        for *_, name, number in sorted(claims):
            if not studies[number].name and name not in taken:
                studies[number].name = name
                taken.add(name)
        keys = [study.match.report.study for study in studies if not study.name]
        new = _numbered("study", keys, self.owners)
        self.studies = {key: name for key, name in self.studies.items() if name not in taken}
        for study in studies:
            study.likely -= taken
            study.name = self.studies[study.match.report.study] = study.name or new[study.match.report.study]
            for mark in (mark for marks in study.marks for mark in marks if mark):
                self.marks[mark] = sorted({*self.marks.get(mark, ()), study.name})

    def name_patients(self, studies: Sequence[Study], stated: dict[str, str | None]) -> None:
        """Give each patient an id, and the most seen of the stated split and all that any of their scans were in."""
        own: dict[str, set[str]] = {key: set() for key in stated}  # the earlier patients of each one's scans
        bearers, splits = defaultdict(set), dict(stated)
        for study in studies:
            own[study.patient] |= {self.owners[name] for name in study.earlier if self.owners[name]}
            bearers[study.match.scans[0].person].add(study.patient)
            if not stated[study.patient]:
                likely = (self.splits.get(self.owners.get(name, "")) for name in study.likely)
                splits[study.patient] = _most_seen(splits[study.patient], *likely)
        headers = {person: keys.pop() for person, keys in bearers.items() if person and len(keys) == 1}
        # An id in a table may have been given to someone else, so it counts only for patients who are absent.
        present, links = set().union(*own.values()), {key: set(names) for key, names in own.items()}
        for known_as, key in [*((key, key) for key in stated if not key.startswith(UNNAMED)), *headers.items()]:
            links[key] |= {ids[known_as] for ids in (self.patients, self.headers) if known_as in ids} - present
        for person in headers.keys() & self.headers.keys():
            links[headers[person]].add(self.headers[person])
        self._settle(splits, links, stated)

        named: dict[str, str] = {}
        taken = set()
        claims = (
            (name not in own[key], name != self.patients.get(key), name, key) for key in links for name in links[key]
        )
        for *_, name, key in sorted(claims):
            if key not in named and name not in taken:
                named[key] = name
                taken.add(name)
        named |= _numbered("patient", stated.keys() - named.keys(), [*self.patients.values(), *self.splits])
        self.patients |= named
        self.headers |= {person: named[key] for person, key in headers.items()}
        self.owners |= {study.name: named[study.patient] for study in studies}
        self.splits |= {named[key]: split for key, split in splits.items() if split}

    def _settle(self, splits: dict[str, str | None], links: dict[str, set[str]], stated: dict[str, str | None]) -> None:
        """Whoever is linked to a more seen split joins it, until nobody moves."""
        before, last = dict(self.splits), None
        while self.splits != last:
            last = dict(self.splits)
            for key, names in links.items():
                if split := _most_seen(splits[key], *map(self.splits.get, names)):
                    splits[key] = split
                    self.splits |= dict.fromkeys(names, split)
        if wrong := [key for key, split in stated.items() if split not in (None, splits[key])]:
            raise ValueError(
                f"{len(wrong)} patients cannot be held out as stated: {wrong[0]!r} is to be in {stated[wrong[0]]}, but "
                f"{self.path} has their scans in {splits[wrong[0]]}, where a model may have seen them. Index into a "
                'new folder and train anew, or keep the earlier splits with --split-column "".'
            )
        if moved := sum(self.splits[name] != split for name, split in before.items()):
            warnings.warn(
                f"{moved} held-out patients moved to train or val, as stated or to join another of their studies. "
                "Figures from before include them.",
                stacklevel=4,
            )

    def split(self, stated: dict[str, str | None], seed: int, fractions: Sequence[float]) -> None:
        """Give each patient who has none a split that fills the fractions."""
        free = [key for key, split in stated.items() if not split]
        counts = Counter(self.splits.get(self.patients[key]) for key in free)
        changed = self.fractions is not None and (seed, list(fractions)) != (self.seed, self.fractions)
        self.seed, self.fractions = seed, list(fractions)
        turns = []
        for split, fraction in zip(SPLITS[1:], fractions[1:], strict=True):
            wanted = max(round(len(free) * fraction / sum(fractions)), fraction > 0 and len(free) >= 3)
            turns += [split] * (wanted - counts[split])
        if (changed and counts[None] < len(free)) or len(turns) > max(counts[None], len(free) // 20):
            warnings.warn(
                f"{len(free) - counts[None]} patients keep their earlier split, whatever the seed and the fractions, "
                "since a model may have seen them. To split anew, index into a new folder and train anew.",
                stacklevel=3,
            )
        rest = iter(turns)
        largest = SPLITS[0] if fractions[0] else SPLITS[list(fractions).index(max(fractions))]
        for key in _shuffled(free, str(seed)):
            if self.patients[key] not in self.splits:
                self.splits[self.patients[key]] = next(rest, largest)

    def save(self) -> None:
        names = ("seed", "fractions", "studies", "patients", "splits", "owners", "headers", "marks")
        with replacing(self.path) as file:
            json.dump({name: getattr(self, name) for name in names}, file, indent=1)
