import csv
import json

import openpyxl
import pytest
from hypothesis import given, strategies as st

from monai_itemclip.readers import tables
from monai_itemclip.readers.tables import parse_label, read_table

HEADERS = ["accession", "report"]
ROWS = [["007", 'A cyst, "simple"; 5 mm.\nNo mass.'], ["0100", "Normal."]]


def cells(table):
    return [list(row.cells.values()) for row in table.rows]


def save(path, rows, delimiter=",", encoding="utf-8"):
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)
    return path


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return book


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize(
    "title", [[], [["Report"]], [["Exported 1 May", "by PACS", "page 1"], []], [["CT, MR; all", ""]]]
)
def test_text_as_people_save_it(tmp_path, title, delimiter, encoding):
    rows = [*title, [" Accession ", "REPORT"], ROWS[0], [], ["", ""], ROWS[1]]
    table = read_table(save(tmp_path / "t.csv", rows, delimiter, encoding), headers=HEADERS)
    assert cells(table) == ROWS
    assert table.column("report") == "REPORT"
    assert [row.line for row in table.rows] == [len(title) + 2, len(title) + 6]


@given(
    st.lists(st.lists(st.text('ab0,;\t|"\n é', max_size=12), min_size=2, max_size=2), max_size=5),
    st.sampled_from(",;\t|"),
)
def test_any_cells_come_back(tmp_path_factory, rows, delimiter):
    path = save(tmp_path_factory.mktemp("t") / "t.csv", [HEADERS, *rows], delimiter)
    trimmed = [[cell.strip() for cell in row] for row in rows]
    assert cells(read_table(path, headers=HEADERS)) == [row for row in trimmed if any(row)]


def test_unknown_headers_and_prose_full_of_commas(tmp_path):
    (tmp_path / "t.csv").write_text("Nr;Befund\n1;a, b, c, d\n")
    assert cells(read_table(tmp_path / "t.csv")) == [["1", "a, b, c, d"]]


def test_long_cells(tmp_path):
    rows = [["1", "x" * 200_000]]
    assert cells(read_table(save(tmp_path / "t.csv", [HEADERS, *rows]))) == rows


def test_other_encodings_are_named_not_guessed(tmp_path):
    path = save(tmp_path / "t.csv", [HEADERS, ["1", "5 µm"]], encoding="cp1252")
    with pytest.raises(ValueError, match=r"t\.csv.*--encoding"):
        read_table(path)
    assert cells(read_table(path, encoding="cp1252")) == [["1", "5 µm"]]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("t.csv", "", "is empty"),
        ("t.csv", "accession,report\n1,No mass, but a cyst\n", "line 2.*Put quotes"),
        ("t.csv", "accession,report\n1,No mass.\nLarge cyst.\n", "line 3.*Put quotes"),
        ("t.csv", 'accession,report\n1,"No mass.\n2,Cyst.\n', "line 2.*quote is closed"),
        ("t.jsonl", '{"a": 1}\n{"a": \n', "line 2.*not JSON"),
        ("t.jsonl", "[1]\n", "line 1.*not a JSON object"),
        ("t.xlsx", "a,b\n", "not a whole .xlsx"),
        ("t.xls", "", "Save it as .xlsx"),
    ],
)
def test_broken_files_name_the_cause(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=f"{name}.*{cause}"):
        read_table(tmp_path / name, headers=HEADERS)


def test_workbook(tmp_path):
    path = tmp_path / "t.xlsx"
    rows = [["Reports"], [], HEADERS, [7, "a_x000D_\nb"], [], [1234, True], [12.0, 0.5], [10**17, None], [5, "x"]]
    book = workbook(path, Notes=[["Exported in May"]], Data=rows)
    for cell, shown in {"A4": "00000", "A6": "000-000", "A9": '"CT"0000'}.items():
        book["Data"][cell].number_format = shown
    book.save(path)
    table = read_table(path, headers=HEADERS)
    expected = [["00007", "a\nb"], ["001-234", "True"], ["12", "0.5"], ["1.00000000000000E+17", ""], ["CT0005", "x"]]
    assert cells(table) == expected
    assert [row.line for row in table.rows] == [4, 6, 7, 8, 9]


def test_two_sheets_of_reports_need_a_choice(tmp_path):
    path = tmp_path / "t.xlsx"
    workbook(path, May=[HEADERS, ROWS[0]], June=[HEADERS, ROWS[1]])
    with pytest.raises(ValueError, match=r"May.*June.*--sheet"):
        read_table(path, headers=HEADERS)
    assert cells(read_table(path, sheet="June")) == [ROWS[1]]


def test_a_workbook_is_measured_unpacked(tmp_path, monkeypatch):
    workbook(tmp_path / "t.xlsx", Data=[HEADERS, *[["1", "x" * 30_000 + str(n)] for n in range(9)]])
    monkeypatch.setattr(tables, "MAX_TABLE_BYTES", 100_000)
    with pytest.raises(ValueError, match="over the limit"):
        read_table(tmp_path / "t.xlsx")


def test_json_lines(tmp_path):
    rows = [{"id": "007", "findings": ["é"]}, {"id": 8, "findings": None, "glioma": True}]
    (tmp_path / "t.jsonl").write_text("\n\n".join(map(json.dumps, rows)), encoding="utf-8-sig")
    table = read_table(tmp_path / "t.jsonl")
    assert [[row.cells[name] for name in table.header] for row in table.rows] == [
        ["007", '["é"]', ""],
        ["8", "", "true"],
    ]
    assert [row.line for row in table.rows] == [1, 3]


def test_labels():
    assert {parse_label(text) for text in ["yes", "Y", " TRUE ", "1", "1.0", "1,0"]} == {1}
    assert {parse_label(text) for text in ["No", "n", "false", "0", "0.0"]} == {0}
    assert {parse_label(text) for text in ["", " ", "NA", "n/a"]} == {None}
    for text in ["2", "-1", "0.5", "maybe"]:
        with pytest.raises(ValueError, match="not a label"):
            parse_label(text)
