"""Names, dates and record numbers leave a finding, and nothing else does. The texts are made up."""

import pytest

from monai_itemclip import itemize
from monai_itemclip.reports import read_reports
from monai_itemclip.reports.identifiers import Person, without_identifiers

ANYONE = [
    ("Mr Tobias Quillfeather (DOB 14/02/1951) has a left occipital infarct.", "has a left occipital infarct."),
    ("MR TOBIAS QUILLFEATHER HAS A LEFT INFARCT.", "HAS A LEFT INFARCT."),
    ("Ms. Ann B. O'Neill-Vance, D.O.B. 3.4.57, has a right effusion.", "has a right effusion."),
    ("mrs okoro has a left renal cyst.", "has a left renal cyst."),
    ("Mrs White has white matter lesions.", "has white matter lesions."),
    ("Patient Ingrid van der Meulen has a 3 cm mass.", "has a 3 cm mass."),
    ("A 6 mm nodule is new since 12 March 2019, accession 88120457.", "A 6 mm nodule is new."),
    ("Left effusion (MRN: AB-12345), larger than on 2019-03-12.", "Left effusion, larger than."),
    ("Left renal cyst, stable since March 3rd, 2018.", "Left renal cyst, stable."),
    ("Left pneumothorax (Dr. R. J. Smith, 555-0142)", "Left pneumothorax"),
    ("Right effusion as Dr. A. B. Stone suspected.", "Right effusion as suspected."),
    ("Cyst drained by Dr Thomas Baker on 3/4/19 has recurred.", "Cyst drained by has recurred."),
    ("Per Prof. Ng Bankart lesion of the left shoulder.", "Per Bankart lesion of the left shoulder."),
    ("Drs. Smith and Okoro found a left renal cyst.", "found a left renal cyst."),
    ("Left mass, NHS number 943 476 5919.", "Left mass."),
    ("Left mass in a woman born in 1951.", "Left mass in a woman."),
]
NOBODY = """MR Angiography shows a left aneurysm.|MR ARTHROGRAM SHOWS A BANKART LESION.
Fractures of the left ribs 10/11/12.|Nodules of 10-12-15 mm.|Stenosis at L3-4-5.|Segment 5 may hold a 2 cm cyst.
A 12.5 x 10.2 x 2019 mm lesion.|Mass of 100-1000 HU.|ACC 120 mm in the left adrenal.|Patient has Crohn disease.
MS Plaques In The Left Frontal Lobe.|Patient Hodgkin lymphoma has progressed.|Cyst with T2 of 120 ms Bosniak II.
PATIENT DEVELOPED VOLVULUS OF THE SIGMOID COLON.|A mass of 1250000 mm3.|Fractures from 10-11-12 ribs.
MR Perfusion is abnormal in the left lobe.|MR FLAIR HYPERINTENSITY IS A NEW FINDING.
Lesions typical of MS Dawson fingers.|DR Chest shows a left effusion.|Typical of MS. Volvulus was seen."""


@pytest.mark.parametrize(("report", "finding"), ANYONE)
def test_titled_and_labelled_identifiers_go(report, finding):
    assert itemize(report) == [finding] == [without_identifiers(report)]


@pytest.mark.parametrize("finding", NOBODY.replace("\n", "|").split("|"))
def test_what_only_looks_like_an_identifier_stays(finding):
    assert without_identifiers(finding) == finding


@pytest.mark.parametrize("who", ["Dr. X", "Dr. Okoro", "the doctor"])
@pytest.mark.parametrize("finding", ["Volvulus of the sigmoid colon.", "Pneumothorax is seen.", "Right effusion."])
def test_the_next_sentence_is_no_part_of_a_name(who, finding):
    text = f"Left renal cyst as shown to {who}. {finding}"
    assert itemize(text)[-1] == finding and without_identifiers(text).endswith(finding)
    assert "Dr" not in without_identifiers(text)


def test_a_signature_is_no_finding():
    assert itemize("No acute abnormality.\nSigned by Dr. A. B. Stone, MD on 3/4/2019.") == []


@pytest.mark.parametrize(
    ("name", "text", "finding"),
    [
        ("MUELLER^JOERG", "Jörg MÜLLER has a left cyst.", "has a left cyst."),
        ("Quillfeather, Tobias", "left cyst in quillfeather's kidney", "left cyst in kidney"),
        ("Tobias Quillfeather", "QUILLFEATHER, TOBIAS: LEFT CYST.", "LEFT CYST."),
        ("O'Neill^Ann", "Cyst in Ann B. O'Neill.", "Cyst in."),
        ("王^伟明", "伟明 left cyst", "left cyst"),
        ("Baker^John", "John Baker has a left Baker cyst.", "has a left Baker cyst."),
        ("Baker^John", "Baker has a ruptured Baker's cyst.", "has a ruptured Baker's cyst."),
        ("Hill^Mary", "Left Hill-Sachs lesion.", None),
        ("Willis^Douglas", "Aneurysm of the circle of Willis.", None),
        ("Small^May", "Small to moderate effusion, small, may be loculated.", None),
        ("White^Gray", "Loss of gray-white differentiation.", None),
        ("Stone^Ica", "Stone is lodged in the ureter; left ICA plaque.", None),
        ("Right^Li", "Right effusion, reported to Li.", "Right effusion, reported to."),
        ("Head^Hand", "Mass in the pancreatic head.", None),
        ("Golden^Ann", "Golden sign of the right lung.", None),
    ],
)
def test_the_patients_own_name_goes_without_a_title(name, text, finding):
    assert without_identifiers(text, Person((name,))) == (finding or text)


@pytest.mark.parametrize("cell", ["19510214", "1951-02-14 00:00:00", "2/14/51", "14-Feb-1951", "18673"])
@pytest.mark.parametrize("written", ["14/2/51", "14 02 1951", "140251", "19510214", "Feb 14, 1951", "14 Feb 51"])
def test_the_birth_date_goes_in_any_spelling(cell, written):
    assert without_identifiers(f"A 14 x 2 x 51 mm cyst ({written}).", Person((), (cell,))) == "A 14 x 2 x 51 mm cyst."


def test_a_line_with_the_name_alone_is_no_finding(tmp_path):
    table = tmp_path / "reports.csv"
    table.write_text('id,Last Name,First Name,report\n1,Quill,Tobias,"Tobias Quill\nNo acute abnormality."\n')
    assert [(report.findings, report.normal) for report in read_reports(table)] == [((), True)]


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("John Smith, DOB 03/04/1961, has a left frontal mass.", "has a left frontal mass."),
        ("QUILL, TOM (MRN 4482913) has a left frontal mass.", "has a left frontal mass."),
        ("Mr John Smith, DOB 03/04/1961, has a cyst.", "has a cyst."),
        ("Left Subdural Haematoma (DOB 03/04/1961)", "Left Subdural Haematoma"),
        ("LEFT MCA INFARCT, MRN 4482913", "LEFT MCA INFARCT"),
        ("Situs Inversus (MRN 4482913)", "Situs Inversus"),
    ],
)
def test_a_name_before_a_birth_date_or_record_number_goes(text, kept):
    assert without_identifiers(text) == kept
