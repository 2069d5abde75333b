"""Build a data set's manifest from scans and reports."""

import filecmp
import itertools
import json
import os
import shutil
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..data.manifest import read_prompts, write_manifest
from ..files import PathLike, replacing
from ..readers.files import FILE_LIST, stem
from ..readers.names import file_series_name, stored_name
from ..readers.series import Skipped
from ..records import NORMAL_TEXT
from ..reports import Columns
from ..reports.identifiers import Person, without_identifiers
from . import ct_rate
from .join import Match, join
from .layouts import Tables, read_tables
from .privacy import PRIVATE, owner_only, private_folder
from .pseudonyms import UNNAMED, Pseudonyms, Study
from .recognition import Recogniser
from .survey import Survey, survey

FRACTIONS = (0.8, 0.1, 0.1)


@dataclass(frozen=True, slots=True)
class Summary:
    studies: Counter[str]  # by split
    patients: int
    labels: list[str]
    left_out: list[str]  # reports and scans, each with its cause
    skipped_files: Counter[str]  # by reason
    listing: Path  # of all that was left out or skipped


def index(
    scans: PathLike,
    out: PathLike,
    reports: Sequence[PathLike] = (),
    *,
    labels: Sequence[PathLike] = (),
    metadata: Sequence[PathLike] = (),
    columns: Columns | None = None,
    sheet: str | None = None,
    encoding: str = "utf-8-sig",
    seed: int | None = None,
    fractions: Sequence[float] | None = None,
    workers: int | None = None,
) -> Summary:
    """Write manifest.jsonl, prompts.json and private/ in `out`. The arguments are those of `monai-itemclip index`."""
    root, out = Path(os.path.abspath(scans)), Path(os.path.abspath(out))
    if not root.is_dir():
        raise NotADirectoryError(f"{root} is not a folder. Give the folder that holds the scans.")
    if fractions is not None and not (len(fractions) == 3 and min(fractions) >= 0 and 0 < sum(fractions) < 1e9):
        raise ValueError(f"Expected three fractions for train, val and test, such as 0.8 0.1 0.1, not {fractions}.")
    # Whatever can be refused is read before the long search for scans.
    names = Pseudonyms(out / PRIVATE / "ids.json")
    prompts = read_prompts(out) if (out / "prompts.json").exists() else {}
    tables = read_tables(root, reports, labels, metadata, columns or Columns(), sheet, encoding)

    with private_folder(out) as private:
        found = survey(str(root), workers or min(os.process_cpu_count() or 1, 16), exclude=str(private))
        recogniser = Recogniser(found.scans, root)
        studies, left_out = _studies(tables, found, root, recogniser)
        with replacing(listing := private / "left_out.txt") as file:
            skips = (f"file {path}: {reason}" for reason, paths in found.skipped.files.items() for path in paths)
            file.writelines(f"{line}\n" for line in itertools.chain(left_out, skips))
        if not studies:
            shown = "".join(f"\n  {line}" for line in left_out[:3] + left_out[3:][-2:])
            raise ValueError(f"No study has both a usable scan and a report. See {listing}.{shown}")

        is_ct_rate = all(ct_rate.volume_name(study.match) for study in studies)
        stated = _patients(studies)
        names.name_studies(studies, recogniser)
        names.name_patients(studies, stated)
        fractions = fractions or names.fractions or (ct_rate.FRACTIONS if is_ct_rate else FRACTIONS)
        names.split(stated, names.seed if seed is None else seed, fractions)
        names.save()  # first, so that no manifest ever has an id that the mapping lacks
        manifest = sorted((_row(study, names, out) for study in studies), key=lambda row: row["study"])
    used = list(dict.fromkeys(label for row in manifest for label in row.get("labels", ())))
    if new := {label: [_prompt(label)] for label in used if label not in prompts}:
        with replacing(out / "prompts.json") as file:
            json.dump(prompts | new, file, indent=2, ensure_ascii=False)
    _replace_manifest(out, manifest)
    skipped = Counter({reason: len(paths) for reason, paths in found.skipped.files.items()})
    return Summary(Counter(row["split"] for row in manifest), len(stated), used, left_out, skipped, listing)


def _studies(tables: Tables, found: Survey, root: Path, recogniser: Recogniser) -> tuple[list[Study], list[str]]:
    """Those that can be used, and a line for each report or scan that cannot."""
    matches, unmatched = join(tables.rows, found, str(root))
    left_out = tables.problems + unmatched + [message for _, _, message in found.damaged]
    studies = []
    ids = Counter(match.report.study for match in matches)
    for match in matches:
        report = match.report
        try:
            if ids[report.study] > 1:  # the mapping could not tell them apart
                raise ValueError("another table has this id for other scans. Choose a --study-column that is unique.")
            headers = (Person((s.patient_name,), (s.birth_date,), (s.accession, s.patient, s.uid)) for s in match.scans)
            person = sum(set(headers), report.person + Person(ids=tuple(report.keys.values())))
            findings = tuple(kept for finding in report.findings if (kept := without_identifiers(finding, person)))
            if tables.has_reports and not findings and not report.normal:
                raise ValueError("it is not normal, yet has no findings. List them.")
            match.report = replace(report, findings=findings)
            series = _series(match, tables.series.get(report.study), tables.corrections, found.skipped)
            studies.append(Study(match, series, list(map(recogniser.marks, match.scans)), report.split))
        except (ValueError, OSError) as error:
            left_out.append(f"{report.where}: {error}")
    return studies, left_out


def _series(
    match: Match, listed: list[str] | None, corrections: ct_rate.Metadata, skipped: Skipped
) -> list[tuple[list[str], dict[str, Any]]]:
    stored = sorted((each for scan in match.scans for each in scan.series.values()), key=lambda each: each.number)
    if match.scans[0].is_dicom:
        return [(each.files, {"name": each.name} if each.name else {}) for each in stored]
    paths = [each.files[0] for each in stored]
    if listed is not None:
        by_name = {stored_name(path): path for path in paths}
        if missing := [name for name in listed if name not in by_name]:
            raise ValueError(f"its series {missing} have no file. Add them, or take them out of the JSON.")
        if others := [path for name, path in by_name.items() if name not in listed]:
            skipped.add("a series that the study JSON does not list", *others)
        paths = [by_name[name] for name in listed]
    if heads := [path for path in paths if stem(path) in corrections.no_chest]:
        reason = f"not a chest, as {corrections.no_chest[stem(heads[0])]} says"
        skipped.add(reason, *heads)
        if heads == paths:
            raise ValueError(f"its volume is {reason}.")
    fields = corrections.corrections if ct_rate.volume_name(match) else lambda path: {}
    return [([path], {"name": file_series_name(path)} | fields(path)) for path in paths if path not in heads]


def _patients(studies: list[Study]) -> dict[str, str | None]:
    """Settle each study's patient, and give each patient's stated split."""
    # A row that names no patient joins the patient that another row names for the same PatientID.
    linked = {s.match.scans[0].patient: s.match.report.patient for s in studies if s.match.report.patient}
    linked.pop("", None)
    # A spreadsheet may drop the zeros of a patient's id in some rows only, which would make two patients of one.
    spelt = sorted({(s.match.scans[0].patient, s.match.report.patient or "") for s in studies}, key=lambda s: len(s[1]))
    whole = {(header, cell.lstrip("0")): cell for header, cell in spelt if header and cell}
    stated: dict[str, str | None] = {}
    unknown = 0
    for study in studies:
        report, scan = study.match.report, study.match.scans[0]
        cell = report.patient or linked.get(scan.patient)
        study.patient = whole.get((scan.patient, cell.lstrip("0")), cell) if cell else scan.person
        if name := ct_rate.volume_name(study.match):
            study.patient = name["patient"]
            study.split = study.split or ("test" if name["split"] == "valid" else None)
        if not study.patient:
            study.patient = UNNAMED + report.study
            unknown += 1
        earlier = stated.get(study.patient)
        if earlier and study.split not in (None, earlier):
            raise ValueError(
                f"Report {report.study!r} (line {report.line}) is in {study.split}, and another of its patient is in "
                f'{earlier}. Put each patient in one split, or split anew with --split-column "".'
            )
        stated[study.patient] = earlier or study.split
    if unknown:
        warnings.warn(
            f"{unknown} studies name no patient, so each counts as a patient of its own. "
            "If a patient may have several, add a patient column, or one patient can be in both train and test.",
            stacklevel=3,
        )
    if len(stated) == 1 and len(studies) > 2:
        warnings.warn("All studies have one patient id, so they share one split. Add a patient column.", stacklevel=3)
    return stated


def _row(study: Study, names: Pseudonyms, out: Path) -> dict[str, Any]:
    """A manifest row. Its paths lead to file lists, since the scans' own paths often name the patient."""
    report = study.match.report
    name, patient = study.name, names.owners[study.name]
    series = []
    for number, (files, fields) in enumerate(study.series, 1):
        path = f"{PRIVATE}/series/{name}/{number}{FILE_LIST}"
        text = json.dumps(files, indent=0)
        if not (out / path).exists() or (out / path).read_text(encoding="utf-8") != text:  # or the cache goes stale
            with replacing(out / path, durable=False) as file:
                file.write(text)
        series.append({"path": path} | fields)
    row = {"study": name, "patient": patient, "split": names.splits[patient], "series": series}
    optional = {"labels": report.labels, "attributes": report.attributes, "source": report.source}
    return row | {"findings": report.findings, "normal": report.normal} | {k: v for k, v in optional.items() if v}


def _prompt(label: str) -> str:
    words = " ".join(label.replace("_", " ").split()).rstrip(".?")
    return NORMAL_TEXT if words.casefold() in ("normal", "is normal") else f"{words[:1].upper()}{words[1:]}."


def _replace_manifest(out: Path, rows: list[dict[str, Any]]) -> None:
    """An earlier manifest may have been edited by hand, so it is kept if it differs."""
    path, fresh = out / "manifest.jsonl", out / PRIVATE / "manifest.new"
    write_manifest(fresh, rows)
    if path.exists() and not filecmp.cmp(path, fresh, shallow=False):
        kept = next(name for n in itertools.count(1) if not (name := out / f"manifest.{n}.jsonl").exists())
        shutil.copy2(path, kept)
        warnings.warn(f"The earlier manifest differs from the new one, and is kept as {kept}.", stacklevel=3)
    fresh.replace(path)
    for earlier in out.glob("manifest.[0-9]*.jsonl"):
        owner_only(earlier)  # it may hold a name that is known for one only now
