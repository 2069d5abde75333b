"""A table of reports as the findings and labels of each study."""

import ast
import json
import re
import warnings
from collections import defaultdict
from dataclasses import dataclass, field, replace

from ..files import PathLike
from ..readers.tables import Row, parse_label, read_table
from ..records import SPLIT_NAMES
from .columns import PURPOSES, Columns, choose_columns, personal_columns
from .identifiers import Person, without_identifiers
from .itemizer import MAX_REPORT_CHARACTERS, itemize

_LIST = re.compile(r"""\[\s*(["'{\[]|\]$)""")  # not "[**Name**]" or "[DATE]", with which a report may start
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d+", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class StudyReport:
    """One row of a table. With a `problem` it has no findings, is not normal, and must not be trained on."""

    study: str  # as the table has it, so it may identify a patient
    line: int
    keys: dict[str, str] = field(default_factory=dict)  # those it has of "study", "accession", "uid" and "folder"
    patient: str | None = None
    findings: tuple[str, ...] = ()
    normal: bool = False
    labels: dict[str, int] = field(default_factory=dict)  # unknown ones are left out
    split: str | None = None
    source: str | None = None
    problem: str | None = None  # names the file, the line, the cause and the remedy
    attributes: dict[str, list[str]] = field(default_factory=dict)
    person: Person = field(default=Person(), compare=False)

    @property
    def where(self) -> str:
        return f"report {self.study!r} (line {self.line})"


def read_reports(
    path: PathLike,
    columns: Columns | None = None,
    *,
    sheet: str | None = None,
    encoding: str = "utf-8-sig",
    require_text: bool = True,
) -> list[StudyReport]:
    """Itemize a table of reports, in its order.

    A fault of the whole table raises ValueError, and a fault of one row is that row's `problem`. Without
    `require_text`, a table of labels alone is read too: its studies have no findings and are not normal.
    """
    columns = columns or Columns()
    table = read_table(path, headers=columns.likely_headers(), sheet=sheet, encoding=encoding)
    columns, keys = choose_columns(table, columns)
    if require_text and not columns.has_text:
        raise ValueError(
            f"{table.path}: no column plainly holds the reports. "
            f"Choose one with --report-column; the header has {table.describe_header()}."
        )
    if not table.rows:
        raise ValueError(f"{table.path}: has a header and no rows. Expected a row for each study.")
    reports, personal = [], personal_columns(table)
    for row in table.rows:
        known_as = {kind: row.cells[name] for kind, name in keys.items() if row.cells[name]}
        names, births, ids = (tuple(row.cells[name] for name in headers) for headers in personal)
        patient = row.cells[columns.patient] if columns.patient else ""
        if not any(map(str.isdigit, patient)):
            names += (patient,)
        person = Person(names, births, (*ids, patient, *known_as.values()))
        report = StudyReport(next(iter(known_as.values()), ""), row.line, known_as, person=person)
        try:
            reports.append(_read_row(report, row, columns))
        except ValueError as error:
            reports.append(_refused(report, table.path, str(error)))
    return _without_repeats(reports, table.path)


def _refused(report: StudyReport, path: PathLike, cause: str) -> StudyReport:
    study = f", study {report.study[:80]!r}" if report.study else ""
    return replace(report, findings=(), normal=False, problem=f"{path} line {report.line}{study}: {cause}")


def _read_row(report: StudyReport, row: Row, columns: Columns) -> StudyReport:
    cells = {role: row.cells[name] if (name := getattr(columns, role)) else "" for role in PURPOSES}
    if not report.study:
        raise ValueError(f"{columns.study!r} is empty. Give the study's id, or remove the row.")
    for identifier in (*report.keys.values(), cells["patient"]):
        if _ROUNDED.fullmatch(identifier):
            raise ValueError(f"a spreadsheet rounded the id {identifier!r}. Export it again with the column as text.")
    if cells["split"] and cells["split"].casefold() not in SPLIT_NAMES:
        raise ValueError(f"{cells['split'][:40]!r} is not a split. Write train, val or test, or leave it empty.")
    findings, normal = _findings(cells, report.person) if columns.has_text else ([], False)
    return replace(
        report,
        patient=cells["patient"] or None,
        findings=tuple(findings),
        normal=normal,
        labels=_labels(row, columns.labels or ()),
        split=SPLIT_NAMES.get(cells["split"].casefold()),
        source=cells["source"] or None,
    )


def _findings(cells: dict[str, str], person: Person) -> tuple[list[str], bool]:
    listed = cells["items"] or next((cells[role] for role in ("findings", "report") if _LIST.match(cells[role])), "")
    if listed:
        findings = _parse_list(listed)
        stated = parse_label(cells["normal"])
        if stated and findings:
            raise ValueError("the study is marked normal and has findings. Correct one of the two.")
        return findings, not findings and stated != 0
    sections = [f"{role.upper()}:\n{cells[role]}" for role in ("findings", "impression") if cells[role]]
    text = "\n\n".join([cells["report"], *sections])
    # The name goes first, or a line that holds only that would be a finding.
    items = itemize(Person(person.names).taken_from(text) if len(text) <= MAX_REPORT_CHARACTERS else text)
    return [kept for item in items if (kept := without_identifiers(item, person))], not items


def _parse_list(text: str) -> list[str]:
    if len(text) > MAX_REPORT_CHARACTERS:
        raise ValueError(f"the findings are over the limit of {MAX_REPORT_CHARACTERS:,} characters. Split the cell.")
    remedy = 'Write a JSON list of texts, such as ["Left renal cyst."], or [] for a normal study.'
    try:
        # pandas writes a list as Python does; literal_eval runs no code.
        found = ast.literal_eval(text) if re.match(r"""\[\s*'|\[".*", '""", text) else json.loads(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError) as error:
        raise ValueError(f"the itemized findings are not a list. {remedy}") from error
    if not isinstance(found, list) or not all(isinstance(item, str) and item.strip() for item in found):
        raise ValueError(f"the itemized findings hold something other than text. {remedy}")
    return found


def _labels(row: Row, names: tuple[str, ...]) -> dict[str, int]:
    labels = {}
    for name in names:
        try:
            cell = row.cells[name]
            for label, value in json.loads(cell).items() if cell.startswith("{") else [(name, cell)]:
                if value is not None and (parsed := parse_label(str(value))) is not None:
                    labels[label] = parsed
        except (ValueError, RecursionError) as error:
            raise ValueError(f"in column {name!r}, {error}.") from error
    return labels


def _without_repeats(reports: list[StudyReport], path: PathLike) -> list[StudyReport]:
    """Keep one of the rows that say the same of a study, and none of those that differ."""
    rows = defaultdict(list)
    for report in reports:
        rows[report.study].append(report)
    clashes = {
        study: ", ".join(str(row.line) for row in same[:10])
        for study, same in rows.items()
        if study and any(replace(row, line=same[0].line) != same[0] for row in same[1:])
    }
    kept, repeats = [], []
    for report in reports:
        if report.problem or (report.study not in clashes and report is rows[report.study][0]):
            kept.append(report)
        elif report.study in clashes:
            cause = f"lines {clashes[report.study]} differ on this study. Join them into one row."
            kept.append(_refused(report, path, cause))
        else:
            repeats.append(report.line)
    if repeats:
        warnings.warn(f"{path}: skipped {len(repeats)} repeated rows, the first on line {repeats[0]}.", stacklevel=3)
    return kept
