"""Which column of a table of reports holds what."""

import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

from ..files import packaged_toml
from ..readers.tables import Table, header_key, parse_label


def _spellings(entries: list[list[str]]) -> tuple[str, ...]:
    return tuple(stem + end for stems, endings in entries for stem in stems.split() for end in ["", *endings.split()])


_LISTS = packaged_toml("reports/columns.toml")
_KEYS = {kind: _spellings(entries) for kind, entries in _LISTS["keys"].items()}
_VAGUE_KEYS = _spellings(_LISTS["vague_keys"])
_ROLES = {role: _spellings(entries) for role, entries in _LISTS["roles"].items()}
PURPOSES: dict[str, str] = _LISTS["purposes"]
_WHOSE = r"(?:patients?|pat|pt|subject|(?:referring)?(?:physician|doctor)s?|radiologist)?"
_NAME = re.compile(
    rf"{_WHOSE}(?:(?:first|last|given|family|middle|maiden|birth|full|sur|fore|vor|nach|[fl])?names?|name(?:first|last))"
    r"|nom|prénom|prenom|nombre|apellidos?|nome|cognome"
)
_BIRTH = re.compile(r"birth(?!weight|name)|dob$|^dob|^born$|geburt|naissance|nacimiento|nascita")
_TEXT_ROLES = ("report", "findings", "impression", "items")


@dataclass(frozen=True, slots=True)
class Columns:
    """A header for each role. None finds it by an obvious header, and "" (no labels: `()`) leaves the role out."""

    study: str | None = None
    patient: str | None = None
    report: str | None = None
    findings: str | None = None
    impression: str | None = None
    items: str | None = None
    normal: str | None = None
    split: str | None = None
    source: str | None = None
    labels: tuple[str, ...] | None = None

    @property
    def has_text(self) -> bool:
        return any(getattr(self, role) for role in _TEXT_ROLES)

    def named(self) -> list[str]:
        single = [getattr(self, role) for role in PURPOSES]
        return [name for name in (*single, *(self.labels or ())) if name]

    def likely_headers(self) -> Iterator[str]:
        return chain(*_KEYS.values(), _VAGUE_KEYS, *_ROLES.values(), self.named())


def choose_columns(table: Table, wanted: Columns) -> tuple[Columns, dict[str, str]]:
    """The table's own header for each role ("" where it has none), and for each kind of key that it has."""
    taken = {table.column(name) for name in wanted.named()}

    def obvious(role: str, names: tuple[str, ...]) -> str:
        found = [name for name in table.matching(names) if name not in taken]
        if len(found) > 1:
            raise ValueError(
                f"{table.path}: each of the columns {found} could hold {PURPOSES[role]}. "
                f"Choose one with --{role}-column."
            )
        return found[0] if found else ""

    if wanted.study:
        keys = {"study": table.column(wanted.study)}
    else:
        keys = {kind: name for kind, names in _KEYS.items() if (name := obvious("study", names))}
        keys = keys or {"study": obvious("study", _VAGUE_KEYS)}
    chosen = {"study": next(iter(keys.values()))}
    if not chosen["study"]:
        raise ValueError(
            f"{table.path}: no column plainly holds {PURPOSES['study']}. "
            f"Choose one with --study-column; the header has {table.describe_header()}."
        )
    text_is_chosen = any(getattr(wanted, role) for role in ("report", "items"))
    for role, names in _ROLES.items():
        name = getattr(wanted, role)
        if name is None and not (text_is_chosen and role in _TEXT_ROLES):
            chosen[role] = obvious(role, names)
        else:
            chosen[role] = table.column(name) if name else ""
    columns = Columns(**chosen, labels=())
    if wanted.labels is not None:
        return replace(columns, labels=tuple(map(table.column, wanted.labels))), keys
    used = {*columns.named(), *keys.values()} - {columns.normal}
    labels = [table.column(name) for name in table.header if name not in used and _holds_labels(table, name)]
    return replace(columns, labels=tuple(labels)), keys


def personal_columns(table: Table) -> tuple[list[str], list[str], list[str]]:
    """The headers of names, of birth dates and of ids."""
    names = [name for name in table.header if _NAME.fullmatch(header_key(name))]
    births = [name for name in table.header if _BIRTH.search(header_key(name))]
    return names, births, table.matching((*_ROLES["patient"], *_KEYS["accession"]))


def _holds_labels(table: Table, name: str) -> bool:
    known = 0
    odd: list[str] = []
    for row in table.rows:
        cell = row.cells[name]
        if cell.startswith("{") and name.casefold() == "labels":
            return True
        try:
            known += parse_label(cell) is not None
        except ValueError as error:
            odd.append(f"line {row.line}: {error}")
    if odd and known >= len(odd):
        warnings.warn(f"{table.path}: column {name!r} is not taken as a label, for {odd[0]}.", stacklevel=2)
    return bool(known) and not odd
