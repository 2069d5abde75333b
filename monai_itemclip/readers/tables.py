"""CSV, TSV, xlsx and JSON lines as rows of text. Free of torch."""

import csv
import itertools
import json
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..files import PathLike

MAX_TABLE_BYTES = 4 << 30  # unpacked; a million reports take about 2 GiB
MAX_CELL_CHARACTERS = 10_000_000
HEADER_ROWS = 30  # how far down a header is looked for

_DELIMITERS = ",;\t|"
_LABELS = {"yes": 1, "y": 1, "true": 1, "positive": 1, "present": 1}
_LABELS |= {"no": 0, "n": 0, "false": 0, "negative": 0, "absent": 0}
_UNKNOWN = {"", "na", "n/a", "#n/a", "nan", "null", "unknown"}

_Lines = Iterator[tuple[int, list[str]]]


@dataclass(frozen=True, slots=True)
class Row:
    """Trimmed text by header. A JSON list or object is given as JSON text, and null as an empty cell."""

    line: int  # where the row starts in the file, or its number in the sheet
    cells: dict[str, str]


@dataclass(frozen=True, slots=True)
class Table:
    path: Path
    header: tuple[str, ...]
    rows: list[Row]

    def matching(self, names: Iterable[str]) -> list[str]:
        """The headers that are one of `names`, whatever their case, spaces and punctuation."""
        keys = {header_key(name) for name in names}
        return [name for name in self.header if header_key(name) in keys]

    def column(self, name: str) -> str:
        """The one header that `name` stands for."""
        found = [header for header in self.header if header == name] or self.matching([name])
        if len(found) > 1:
            raise ValueError(f"{self.path}: {len(found)} columns are called {name!r}. Rename all but one.")
        if not found:
            raise ValueError(f"{self.path}: no column is called {name!r}. Choose from {self.describe_header()}.")
        return found[0]

    def describe_header(self) -> str:
        return ", ".join(repr(name[:40]) for name in self.header[:40]) + (", ..." if len(self.header) > 40 else "")


def header_key(name: str) -> str:
    """What "Accession No.", "accession_no" and "ACCESSIONNO" have in common."""
    return re.sub(r"[\W_]+", "", name.casefold())


def parse_label(text: str) -> int | None:
    """1 for yes, 0 for no, and None where the label is unknown."""
    word = text.strip().casefold()
    if word in _UNKNOWN:
        return None
    if word in _LABELS:
        return _LABELS[word]
    if re.fullmatch(r"[01]([.,]0+)?(e[+-]?0+)?", word):
        return int(word[0])
    raise ValueError(f"{text[:40]!r} is not a label; write yes or no, true or false, 1 or 0, or leave it empty")


def read_table(
    path: PathLike, *, headers: Iterable[str] = (), sheet: str | None = None, encoding: str = "utf-8-sig"
) -> Table:
    """Read a table, without its title and its empty rows.

    Args:
        path: an .xlsx workbook, JSON lines (.jsonl, .ndjson or .json), or delimited text under any other name.
        headers: names that the header may hold. The row, delimiter and sheet that show the most of them are
            taken, and among equals the first of the widest rows.
        sheet: the sheet to read, where several hold a table.
        encoding: of a text file.
    """
    path = Path(path)
    keys = frozenset(map(header_key, headers))
    suffix = path.suffix.lower()
    check_table_size(path, path.stat().st_size)
    if suffix in {".xls", ".xlsb", ".ods", ".numbers"}:
        raise ValueError(f"{path}: {suffix} workbooks are not read. Save it as .xlsx or as CSV UTF-8.")
    if suffix in {".xlsx", ".xlsm"}:
        return _read_workbook(path, keys, sheet)
    try:
        if suffix in {".jsonl", ".ndjson", ".json"}:
            return _read_json_lines(path, encoding)
        return _read_delimited(path, keys, encoding)
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"{path}: cannot be read as {encoding.removesuffix('-sig')} text ({error}). "
            "Save it as UTF-8, or name its encoding (--encoding cp1252 or utf-16, say)."
        ) from error


def check_table_size(path: Path, size: int) -> None:
    if size > MAX_TABLE_BYTES:
        raise ValueError(f"{path}: holds {size:,} bytes, over the limit of {MAX_TABLE_BYTES:,}. Split the table.")


def _best_header(lines: _Lines, keys: frozenset[str]) -> tuple[tuple[int, int], int]:
    """The merit (known names, width) and the line of the row most like a header."""
    merit, start = (0, 0), 0
    for line, cells in itertools.islice(lines, HEADER_ROWS):
        candidate = (len(keys.intersection(map(header_key, cells))), sum(map(bool, cells)))
        if candidate > merit:
            merit, start = candidate, line
    return merit, start


def _tabulate(path: Path, lines: _Lines, start: int, *, ragged: bool) -> Table:
    """Rows under the header on line `start`. Only a sheet may be `ragged`: in text it means shifted cells."""
    lines = itertools.dropwhile(lambda found: found[0] < start, lines)
    _, names = next(lines, (0, []))
    if not names:
        raise ValueError(f"{path}: is empty. Expected a header and a row for each study.")
    named = [(place, " ".join(name.split())) for place, name in enumerate(names) if name]
    width = named[-1][0] + 1
    rows = []
    for line, cells in lines:
        if cells == names:  # exports that were joined, or paged, repeat their header
            continue
        if not ragged and (len(cells) < width or any(cells[width:])):
            raise ValueError(
                f"{path} line {line}: the header on line {start} has {width} cells, and this row has {len(cells)}. "
                "Put quotes around text that holds a delimiter or a line break, and remove notes below the table."
            )
        cells += [""] * (width - len(cells))
        rows.append(Row(line, {name: cells[place] for place, name in named}))
    return Table(path, tuple(name for _, name in named), rows)


def _clean(text: str) -> str:
    text = text.replace("\r\n", "\n").replace("\r", "\n").strip()
    guarded = text.startswith('="') and re.fullmatch(r'="([^"]*)"', text)  # how exports keep zeros from Excel
    return guarded[1] if guarded else text


def _delimited_lines(path: Path, delimiter: str, encoding: str, *, strict: bool) -> _Lines:
    with path.open(encoding=encoding, newline="") as file:
        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=strict)
        line = 1
        try:
            for cells in reader:
                if any(cells := [_clean(cell) for cell in cells]):
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise ValueError(
                f"{path} line {line}: cannot be read as a table ({error}). "
                'Check that the file is whole, that each quote is closed, and that quotes within text are doubled ("").'
            ) from error


def _read_delimited(path: Path, keys: frozenset[str], encoding: str) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    found = {mark: _best_header(_delimited_lines(path, mark, encoding, strict=False), keys) for mark in _DELIMITERS}
    # Prose under the wrong delimiter can be wider than the header, but it never comes before it.
    delimiter = max(found, key=lambda mark: (found[mark][0][0], found[mark][0][1] > 1, -found[mark][1], found[mark][0]))
    return _tabulate(path, _delimited_lines(path, delimiter, encoding, strict=True), found[delimiter][1], ragged=False)


def _cell_text(cell: Any) -> str:
    from openpyxl.utils.escape import unescape

    value = cell.value
    if isinstance(value, str):
        return _clean(unescape(value))  # Excel writes a carriage return as _x000D_
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "" if value is None else str(value)
    if abs(value) >= 1e15:  # Excel keeps 15 digits; this form shows that the rest are gone
        return f"{value:.14E}"
    if value != int(value):
        return str(value)
    shown = re.sub(r'["\\]', "", cell.number_format or "")
    padded = re.fullmatch(r"([A-Za-z]*-?)(0[-0 ]*)", shown)  # 00000000, 000-0000 or "ACC"00000
    if not padded or value < 0:
        return str(int(value))
    places = padded[2].count("0")
    digits = str(int(value)).zfill(places)
    spare = len(digits) - places
    return padded[1] + digits[:spare] + padded[2].replace("0", "{}").format(*digits[spare:]).strip()


def _sheet_lines(sheet: Any) -> _Lines:
    sheet.reset_dimensions()  # some writers state a size that cuts the table short
    for line, row in enumerate(sheet.iter_rows(), 1):
        if any(cells := [_cell_text(cell) for cell in row]):
            yield line, cells


def _read_workbook(path: Path, keys: frozenset[str], name: str | None) -> Table:
    import openpyxl

    try:
        with path.open("rb") as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions, not cells
            check_table_size(path, sum(part.file_size for part in zipfile.ZipFile(file).infolist()))
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            found = {
                sheet.title: _best_header(_sheet_lines(sheet), keys)
                for sheet in book.worksheets
                if name in (None, sheet.title)
            }
            if not found:
                raise ValueError(f"{path}: has no sheet {name!r}. Choose from {book.sheetnames}.")
            # One known name may be a note or a legend; two make a table.
            merits = {title: (min(known, 2), min(width, 2)) for title, ((known, width), _) in found.items()}
            best = [title for title, merit in merits.items() if merit == max(merits.values())]
            if len(best) > 1 and any(merits[best[0]]):
                raise ValueError(f"{path}: the sheets {best} each hold a table. Choose one with --sheet.")
            return _tabulate(path, _sheet_lines(book[best[0]]), found[best[0]][1], ragged=True)
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, SyntaxError) as error:  # SyntaxError: broken XML
        raise ValueError(
            f"{path}: is not a whole .xlsx workbook ({error}). Save it again, without a password."
        ) from error


def _json_text(value: Any) -> str:
    if isinstance(value, str):
        return _clean(value)
    return "" if value is None else json.dumps(value, ensure_ascii=False)


def _read_json_lines(path: Path, encoding: str) -> Table:
    objects = []
    with path.open(encoding=encoding) as file:
        for line, text in enumerate(file, 1):
            if not text.strip():
                continue
            try:
                found = json.loads(text, parse_constant=lambda _: None)  # pandas writes an empty cell as NaN
            except (ValueError, RecursionError) as error:
                raise ValueError(f"{path} line {line}: is not JSON ({error}). Write one object a line.") from error
            if not isinstance(found, dict):
                raise ValueError(f"{path} line {line}: is not a JSON object. Write one object a line.")
            objects.append(Row(line, {key.strip(): _json_text(value) for key, value in found.items()}))
    if not objects:
        raise ValueError(f"{path}: is empty. Expected a JSON object for each study.")
    header = tuple(dict.fromkeys(key for row in objects for key in row.cells))
    return Table(path, header, [Row(row.line, _Sparse(row.cells)) for row in objects])


class _Sparse(dict[str, str]):
    """A JSON object, whose absent keys are empty cells."""

    def __missing__(self, key: str) -> str:
        return ""
