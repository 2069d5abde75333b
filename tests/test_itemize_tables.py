import csv
import json

import pytest

from monai_itemclip.cli import main
from monai_itemclip.reports import Columns, StudyReport, read_reports


@pytest.fixture
def table(tmp_path):
    def write(*rows):
        with (tmp_path / "reports.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)
        return tmp_path / "reports.csv"

    return write


def test_obvious_headers(table):
    path = table(
        ["Accession No.", "StudyInstanceUID", "MRN", "Report Text", "Split", "Site", "Age", "Glioma", "Infarct"],
        ["007", "1.2.3", "0042", "No bleed. Left glioma.", "Validation", "North", "61", "yes", ""],
    )
    keys = {"accession": "007", "uid": "1.2.3"}
    assert read_reports(path) == [
        StudyReport("007", 2, keys, "0042", ("Left glioma.",), False, {"Glioma": 1}, "val", "North")
    ]


def test_columns_by_option(table):
    path = table(["Export"], ["Nr", "Befund", "report", "A", "B"], ["1", "Left cyst.", "Normal.", "1", "0"])
    (report,) = read_reports(path, Columns(study="nr", report="befund", labels=("b",)))
    assert (report.study, report.findings, report.labels) == ("1", ("Left cyst.",), {"B": 0})


def test_findings_and_impression_columns(table):
    path = table(
        ["VolumeName", "Findings_EN", "Impressions_EN"], ["a", "Cyst in the left kidney", "Left renal cyst. Ascites."]
    )
    assert read_reports(path)[0].findings == ("Cyst in the left kidney", "Ascites.")


def test_itemized_findings_are_taken_as_they_are(table):
    given = ["No flow", "Quiste renal"]
    path = table(
        ["study", "findings", "normal"],
        *[["a", json.dumps(given), ""], ["b", repr(given), ""], ["c", "[]", ""], ["d", "[]", "no"]],
        ["e", "[**Name**] Left cyst.", ""],
    )
    found = [(list(report.findings), report.normal) for report in read_reports(path)]
    assert found == [(given, False), (given, False), ([], True), ([], False), (["Left cyst."], False)]


def test_labels_alone(table):
    path = table(["study", "labels"], ["a", '{"cyst": true, "mass": null}'])
    (report,) = read_reports(path, require_text=False)
    assert (report.labels, report.normal, report.problem) == ({"cyst": 1}, False, None)


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        (["study", "report", "text"], "'report', 'text'.*--report-column"),
        (["study", "report", "report"], "could hold"),
        (["study", "notes", "other"], "--report-column.*'notes'"),
        (["name", "report", "other"], "--study-column"),
    ],
)
def test_unclear_headers(table, header, cause):
    with pytest.raises(ValueError, match=cause):
        read_reports(table(header, ["1", "Normal.", "Normal."]))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (["", "Normal.", "", ""], "is empty"),
        (["1.23457E+11", "Normal.", "", ""], "rounded"),
        (["b", "", "", ""], "report is empty"),
        (["b", '["Cyst", 3]', "", ""], "other than text"),
        (["b", '["Cyst"', "", ""], "not a list"),
        (["b", "Normal.", "holdout", ""], "not a split"),
        (["b", "Normal.", "", "maybe"], "not a label"),
    ],
)
def test_a_bad_row_is_never_normal_and_spares_the_rest(table, row, cause):
    path = table(["study", "report", "split", "cyst"], row, ["a", "Normal.", "", "0"])
    bad, good = read_reports(path, Columns(labels=("cyst",)))
    assert "reports.csv line 2" in bad.problem and cause in bad.problem and not bad.normal
    assert good.normal and good.problem is None


def test_a_column_that_is_nearly_labels_warns(table):
    with pytest.warns(UserWarning, match="'cyst'.*line 3.*'maybe'"):
        reports = read_reports(table(["study", "report", "cyst"], ["a", "Cyst.", "1"], ["b", "Cyst.", "maybe"]))
    assert reports[0].labels == {}


def test_repeated_studies(table):
    path = table(["study", "report"], ["a", "Cyst."], ["a", "Cyst."], ["b", "Normal."], ["b", "Left cyst."])
    with pytest.warns(UserWarning, match="repeated rows"):
        first, *others = read_reports(path)
    assert first.findings == ("Cyst.",)
    assert ["lines 4, 5 differ" in report.problem and not report.normal for report in others] == [True, True]


def test_command(table, capsys):
    rows = [["study", "report"], ["01", "No bleed."], ["02", "Kein Befund."], ["03", "Left cyst."]]
    assert main(["itemize", str(table(*rows))]) == 1
    out, err = capsys.readouterr()
    assert list(map(json.loads, out.splitlines())) == [
        {"study": "01", "findings": [], "normal": True},
        {"study": "03", "findings": ["Left cyst."], "normal": False},
    ]
    assert "line 3, study '02'" in err
    assert main(["itemize", str(table(*rows[:2]))]) == 0


def test_real_reports_are_all_read(shared, tmp_path):
    with (shared / "data/chest_reports/train.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.reader(file))[:151]
    with (tmp_path / "some.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    reports = read_reports(tmp_path / "some.csv")
    assert [(report.problem, len(report.labels)) for report in reports] == [(None, 18)] * 150
    assert not [report.study for report in reports if report.normal and any(report.labels.values())]
