"""Match reports to scans. A report on the wrong scan is worse than none, so whatever is ambiguous is left out."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath

from ..readers.files import format_of, stem
from ..readers.series import Skipped
from ..reports import StudyReport
from .survey import Scan, SeriesFiles, Survey

# Where each kind of key in a table is looked for, in turn.
_SEARCHED = {
    "uid": ("uid", "place"),
    "accession": ("accession", "place"),
    "folder": ("place",),
    "study": ("uid", "accession", "place"),
}
_LATIN_1 = {0xDC00 + byte: byte for byte in range(128, 256)}  # Python holds bytes that are not UTF-8 so


@dataclass(slots=True)
class Match:
    report: StudyReport
    scans: list[Scan]


def _loosely(key: str) -> str:
    return re.sub(r"[\W_]+", "", key.casefold()).lstrip("0")


class _Finder:
    def __init__(self, scans: list[Scan], root: str, survey: Survey) -> None:
        self.root, self.survey = root, survey
        # kind of key -> key -> place that bears it ("" for a header) -> scans
        self.keys: dict[str, dict[str, dict[str, list[Scan]]]] = {"uid": {}, "accession": {}, "place": {}}
        for scan in scans:
            for kind, key, place in self._keys_of(scan):
                if key:
                    self.keys[kind].setdefault(key, {}).setdefault(place, []).append(scan)
        self.near = {_loosely(key): key for keys in self.keys.values() for key in keys}

    def _keys_of(self, scan: Scan) -> set[tuple[str, str, str]]:
        keys = {("uid", scan.uid, ""), ("accession", scan.accession, "")}
        files = scan.files
        # The names of a volume's slices say nothing of the study, but a lone file's name may.
        for path in files if len(files) == 1 else set(map(os.path.dirname, files)):
            parts = PurePath(path[len(self.root) :].lstrip(os.sep)).parts
            names: dict[str, str] = {}
            for depth, part in enumerate(parts, 1):
                place = "/".join(parts[:depth])
                for name in (part, stem(part), place):
                    names.setdefault(name.translate(_LATIN_1), place)  # in 17/17.nii.gz, the folder is the study
            keys |= {("place", name, place) for name, place in names.items()}
        return keys

    def _places(self, searched: str, key: str) -> dict[str, list[Scan]]:
        if searched == "place":
            key = PurePath(key.replace("\\", "/").removeprefix(self.root + "/")).as_posix().translate(_LATIN_1)
        return self.keys[searched].get(key, {})

    @cached_property
    def _unused(self) -> _Finder:
        """Each file that was skipped or is damaged, as a scan whose `damage` says why."""
        causes = {path: f"{path}: {reason}." for reason, paths in self.survey.skipped.files.items() for path in paths}
        causes |= {path: message for path, _, message in self.survey.damaged}
        scans = [
            Scan({(): SeriesFiles([path])}, False, *self.survey.unused.get(path, ("", "")), damage=cause)
            for path, cause in causes.items()
        ]
        finder = _Finder(scans, self.root, self.survey)
        for scan in scans:  # such as 17.zip, whose ending no reader knows
            finder.keys["place"].setdefault(os.path.basename(scan.files[0]).partition(".")[0], {"": [scan]})
        return finder

    def _why_unused(self, report: StudyReport) -> list[str]:
        """One example of each cause for which the report's files were turned down."""
        keys = [(kind, key) for kind, key in report.keys.items() if kind != "study" or len(report.keys) == 1]
        places = (self._unused._places(searched, key) for kind, key in keys for searched in _SEARCHED[kind])
        scans = (scan for found in places for scans in found.values() for scan in scans)
        return list({scan.damage.replace(scan.files[0], ""): scan.damage for scan in scans}.values())

    def _look_up(self, kind: str, key: str) -> list[Scan]:
        for searched in _SEARCHED[kind]:
            if not (places := self._places(searched, key)):
                continue
            if len(places) > 1:
                first, second = sorted(places)[:2]
                raise ValueError(f"both {first} and {second} have this name. Give its path within the scans' folder.")
            (scans,) = places.values()
            studies = [scan for scan in scans if scan.is_dicom]
            if len({scan.patient for scan in studies}) > 1:
                raise ValueError(f"{key!r} belongs to scans of several patients. Join on another column.")
            if searched == "place" and len(studies) > 1 and len({scan.accession or scan.uid for scan in studies}) > 1:
                raise ValueError(f"the folder {key!r} holds several studies. Join on accession number or study UID.")
            return scans
        return []

    def find(self, report: StudyReport) -> list[Scan]:
        found, refusals = [], []
        for kind, key in report.keys.items():
            # A table's own numbering of its rows may coincide with the name of some folder.
            if kind == "study" and len(report.keys) > 1:
                continue
            try:
                found += [scans] if (scans := self._look_up(kind, key)) else []
            except ValueError as error:
                refusals.append(error)
        if not found and refusals:
            raise refusals[0]
        if not found and len(report.keys) > 1 and "study" in report.keys:
            found = [scans] if (scans := self._look_up("study", report.keys["study"])) else []
        if not found and (causes := self._why_unused(report)):
            raise ValueError(f"its files were found, but none can be used. {' '.join(causes[:5])}")
        if not found:
            near = [self.near[loose] for key in report.keys.values() if (loose := _loosely(key)) in self.near]
            hint = f", but one has {near[0]!r}; if that is the same, restore its zeros and spelling" if near else ""
            raise ValueError(f"no scan has this accession number, study UID or name{hint}.")
        common = set.intersection(*map(set, found))
        if not common:
            raise ValueError("its columns point to different scans. Correct the row, or choose --study-column.")
        return [scan for scan in found[0] if scan in common]


def _without_previews(scans: list[Scan], skipped: Skipped) -> list[Scan]:
    """As in `read_study`, pictures beside scans are previews. Beside DICOM, other volumes are conversions of it."""
    kept = (
        [scan for scan in scans if scan.is_dicom]
        or [scan for scan in scans if format_of(scan.files[0]) != "picture"]
        or scans
    )
    for scan in scans if len(kept) < len(scans) else ():
        if scan not in kept:
            skipped.add("a preview or conversion beside its study's scans", *scan.files)
    return kept


def join(reports: list[StudyReport], found: Survey, root: str) -> tuple[list[Match], list[str]]:
    """The studies that have both a report and scans, and a line for each report or scan that is left out."""
    finder = _Finder(found.scans, root, found)
    matches, problems = [], []
    claims: dict[Scan, list[StudyReport]] = defaultdict(list)
    for report in reports:
        try:
            matches.append(Match(report, finder.find(report)))
        except ValueError as error:
            problems.append(report.problem or f"{report.where}: {error}")
            continue
        for scan in matches[-1].scans:
            claims[scan].append(report)
    kept = []
    for match in matches:
        report = match.report
        rival = next((other for scan in match.scans for other in claims[scan] if other is not report), None)
        cause = next((scan.damage for scan in match.scans if scan.damage), "")
        if rival:
            cause = f"its scans also match {rival.where}. Keep one row for the study."
        if report.problem or cause:
            problems.append(report.problem or f"{report.where}: {cause}")
        else:
            kept.append(Match(report, _without_previews(match.scans, found.skipped)))
    for scan in found.scans:
        if scan not in claims:
            known_as = f" (accession number {scan.accession!r}, study UID {scan.uid!r})" if scan.is_dicom else ""
            problems.append(f"scan {scan.files[0]}{known_as}: no report matches it.")
    return kept, problems
