"""Find the scans under a folder, from headers alone."""

import os
import warnings
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import islice

from pydicom.filereader import read_partial
from tqdm import tqdm

from ..readers.dicom_header import CAPTURE, Header, Truncated, read_header
from ..readers.dicom_stacks import ONE_POSITION, series_key, slices_of
from ..readers.files import format_of, walk, without_clutter
from ..readers.series import Skipped, Unusable, decoding
from ..readers.tensors import check_name
from ..workers import in_parallel

MAX_INDEXED_FILES = 200_000_000  # 250,000 studies of 800 slices
_CHUNK = 256  # files a task
_START_SECONDS = 0.5  # for a worker to import the readers


@dataclass(slots=True)
class SeriesFiles:
    """The files of one series."""

    files: list[str]
    name: str = ""  # empty if its files differ, which leaves it to the reader
    number: tuple[float, ...] = ()
    is_capture: bool = False
    usable: bool = False
    kin: tuple = ()  # as in Header
    positions: dict[tuple, tuple] = field(default_factory=dict)  # one for each orientation, until two make a volume

    def add_position(self, plane: tuple, position: tuple) -> None:
        self.usable = self.usable or self.positions.setdefault(plane, position) != position

    def merge(self, other: SeriesFiles) -> None:
        self.files += other.files
        self.name = self.name if self.name == other.name else ""
        self.usable |= other.usable
        for plane, position in other.positions.items():
            self.add_position(plane, position)


@dataclass(slots=True, eq=False)
class Scan:
    """A DICOM study, or one file of another format."""

    series: dict[tuple, SeriesFiles]
    is_dicom: bool = False
    uid: str = ""
    accession: str = ""
    patient: str = ""
    patient_name: str = ""
    birth_date: str = ""
    damage: str = ""

    @property
    def person(self) -> str:
        return self.patient or (self.patient_name and f"{self.patient_name} {self.birth_date}")

    @property
    def files(self) -> list[str]:
        return [file for series in self.series.values() for file in series.files]


@dataclass(slots=True)
class Survey:
    scans: list[Scan] = field(default_factory=list)
    skipped: Skipped = field(default_factory=Skipped)
    damaged: list[tuple[str, str, str]] = field(default_factory=list)  # path, study UID if known, message
    unused: dict[str, tuple[str, str]] = field(default_factory=dict)  # study UID and accession number, by path


def _merge(studies: dict[tuple, Scan], scan: Scan) -> None:
    # The patient and accession number count too: careless de-identification gives every study one UID.
    place = scan.uid or ("" if scan.accession else os.path.dirname(scan.files[0]))
    known = studies.setdefault((place, scan.patient, scan.accession), scan)
    if known is not scan:
        for key, series in scan.series.items():
            if known.series.setdefault(key, series) is not series:
                known.series[key].merge(series)


def _adopt_unnumbered(studies: dict[tuple, Scan]) -> None:
    """Series added at a workstation may lack their study's accession number."""
    numbers = defaultdict(list)
    for place, patient, accession in studies:
        if accession:
            numbers[place, patient].append(accession)
    for (place, patient), (accession, *others) in numbers.items():
        if not others and (scan := studies.pop((place, patient, ""), None)):
            scan.accession = accession
            _merge(studies, scan)


def _scan_of(header: Header) -> Scan:
    number = header.get("SeriesNumber", ())
    series = SeriesFiles([header.path], header.name, number, header.is_capture, header.is_picture)
    if not header.is_picture:
        series.kin = header.kin
        for each in slices_of(header):
            series.add_position(tuple(round(x, 2) for x in each.plane), tuple(round(x, 1) for x in each.position))
    keywords = ("StudyInstanceUID", "AccessionNumber", "PatientID", "PatientName", "PatientBirthDate")
    return Scan({(series_key(header), header.is_capture): series}, True, *(header.get(name, "") for name in keywords))


def _study_ids(path: str) -> tuple[str, str]:
    """Those of a file that the reader turned down, so that its report can be told why."""
    try:
        with decoding(path), open(path, "rb") as file, warnings.catch_warnings(action="ignore"):
            header = read_partial(file, lambda tag, _, size: tag > 0x0020000D or 2**20 < size < 2**32 - 1, force=True)
            return str(header.get("StudyInstanceUID", "")).strip(), str(header.get("AccessionNumber", "")).strip()
    except ValueError, OSError:
        return "", ""  # it is listed with its cause already


def _survey_dicom(files: list[str]) -> Survey:
    part = Survey()
    studies: dict[tuple, Scan] = {}
    for path in files:
        try:
            _merge(studies, _scan_of(read_header(path)))
            continue
        except Unusable as reason:
            part.skipped.add(str(reason), path)
        except (ValueError, OSError) as error:
            part.damaged.append((path, error.study if isinstance(error, Truncated) else "", str(error)))
        part.unused[path] = _study_ids(path)
    part.scans = list(studies.values())
    return part


def _drop_unusable(scan: Scan, found: Survey) -> None:
    lone: dict[tuple, SeriesFiles] = {}
    for key, series in list(scan.series.items()):
        is_lone = len(series.files) == 1 and not series.usable
        if is_lone and (first := lone.setdefault((series.kin, series.is_capture), series)) is not series:
            first.merge(scan.series.pop(key))
    has_images = not all(series.is_capture for series in scan.series.values())
    for key, series in list(scan.series.items()):
        if not series.usable or (series.is_capture and has_images):
            found.skipped.add(CAPTURE if series.usable else ONE_POSITION, *scan.series.pop(key).files)
            found.unused |= dict.fromkeys(series.files, (scan.uid, scan.accession))


def _mark_damage(found: Survey) -> None:
    """A damaged file spoils its study, or the only study in its folder, which would otherwise lack a slice."""
    by_uid, by_folder = defaultdict(set), defaultdict(set)
    for scan in found.scans if found.damaged else ():
        by_uid[scan.uid].add(scan)
        for file in scan.files:
            by_folder[os.path.dirname(file)].add(scan)
    for path, uid, message in found.damaged:
        if len(owners := by_uid[uid] if uid else by_folder[os.path.dirname(path)]) == 1:
            next(iter(owners)).damage = message


def survey(root: str, workers: int, exclude: str) -> Survey:
    """The scans under `root`, apart from the folder `exclude`. No file stops it: each is used or accounted for."""
    found = Survey()
    listing = walk(root, lambda error: found.damaged.append((error.filename, "", str(error))))
    progress = tqdm(islice(listing, MAX_INDEXED_FILES + 1), "Listing", unit=" files", disable=None, leave=False)
    files = [file for file in progress if not file.startswith(exclude + os.sep)]
    if len(files) > MAX_INDEXED_FILES:
        raise ValueError(f"{root} holds more than the limit of {MAX_INDEXED_FILES:,} files. Index it in parts.")
    files = without_clutter(files, root, found.skipped)
    dicom = [file for file in files if format_of(file) == "dicom"]
    chunks = [dicom[start : start + _CHUNK] for start in range(0, len(dicom), _CHUNK)]
    studies: dict[tuple, Scan] = {}
    parts = in_parallel(_survey_dicom, chunks, workers, _START_SECONDS)
    with tqdm(desc="Reading headers", total=len(dicom), unit=" files", disable=None) as bar:
        for chunk, part in zip(chunks, parts, strict=True):
            for scan in part.scans:
                _merge(studies, scan)
            for reason, paths in part.skipped.files.items():
                found.skipped.add(reason, *paths)
            found.damaged += part.damaged
            found.unused |= part.unused
            bar.update(len(chunk))
    _adopt_unnumbered(studies)
    for scan in studies.values():
        _drop_unusable(scan, found)
    found.scans = [scan for scan in studies.values() if scan.series]
    _mark_damage(found)
    for file in files:
        with found.skipped.if_unusable(file):
            if format_of(file) == "tensor":
                check_name(file)
            if format_of(file) != "dicom":
                found.scans.append(Scan({(): SeriesFiles([file])}))
    return found
