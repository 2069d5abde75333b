import subprocess
import sys
import textwrap

import pytest
from hypothesis import given, settings, strategies as st

from monai_itemclip.reports import itemize
from monai_itemclip.reports.itemizer import MAX_REPORT_CHARACTERS

from .test_itemize_clauses import NORMAL, WHOLE

HEAD_CT = """\
EXAM: CT HEAD WITHOUT CONTRAST
CLINICAL HISTORY: Fall. Known glioma. Rule out hemorrhage.
TECHNIQUE: Axial 5 mm slices from vertex to skull base.
COMPARISON: None.

FINDINGS:
There is an acute subdural hematoma over the left convexity, measuring 8.5 mm in thickness. There is no evidence \
of acute territorial infarction, intraventricular hemorrhage or hydrocephalus. The basal cisterns are patent. \
Mucosal thickening is present in the right maxillary sinus.

IMPRESSION:
1. Acute left subdural hematoma.
2. Right maxillary sinus mucosal thickening.
3. No skull fracture.

RECOMMENDATION: Neurosurgical consultation.
Electronically signed by [**Name 12**] on [**2101-3-4**].
"""
HEAD_FINDINGS = [
    "There is an acute subdural hematoma over the left convexity, measuring 8.5 mm in thickness.",
    "Mucosal thickening is present in the right maxillary sinus.",
]


def test_a_whole_report():
    assert itemize(HEAD_CT) == HEAD_FINDINGS


@pytest.mark.parametrize("case", [str, str.upper, str.lower])
@pytest.mark.parametrize("width", [32, 40, 47, 55, 64, 72, 80, 1000])
def test_wrapping_and_case_change_nothing(width, case):
    wrapped = "\r\n".join(textwrap.fill(line, width) for line in HEAD_CT.splitlines())
    assert itemize(case(wrapped)) == list(map(case, HEAD_FINDINGS))


def test_a_report_on_one_line():
    assert itemize(" ".join(HEAD_CT.split())) == HEAD_FINDINGS


@pytest.mark.parametrize(
    "report",
    [
        "1. No bleed\n2. Left infarct\n3. Pineal cyst",
        "IMPRESSION: 1. No bleed 2. Left infarct 3. Pineal cyst",
        "1) No bleed 2) Left infarct 3) Pineal cyst",
        "1.No bleed\n2.Left infarct\n3.Pineal cyst",
        "- No bleed\n- Left infarct\n- Pineal cyst",
        "• No bleed • Left infarct • Pineal cyst",
        "No bleed\nLeft infarct\nPineal cyst",
        "**Findings:**\n* No bleed\n* Left infarct\n* Pineal cyst",
        "History: stroke\nNo bleed\nLeft infarct\nPineal cyst",
        "Indication\nHeadache and stroke\nFindings\nLeft infarct\nConclusion\nPineal cyst",
    ],
)
def test_lists(report):
    assert itemize(report) == ["Left infarct", "Pineal cyst"]


@pytest.mark.parametrize(
    ("report", "expected"),
    [
        (
            "RIGHT BREAST: No mass.\nLEFT BREAST: A 9 mm mass. Skin thickening.",
            ["LEFT BREAST: A 9 mm mass.", "LEFT BREAST: Skin thickening."],
        ),
        ("RIGHT BREAST: A cyst. LEFT BREAST: A cyst.", ["RIGHT BREAST: A cyst.", "LEFT BREAST: A cyst."]),
        ("RIGHT BREAST: no mass LEFT BREAST: cyst", ["LEFT BREAST: cyst"]),
        ("Right lobe\nA cyst.\n\nLeft lobe\nA nodule.", ["Right lobe: A cyst.", "Left lobe: A nodule."]),
        ("KIDNEYS:\nRight: normal.\nLeft: 4 mm stone.", ["KIDNEYS, Left: 4 mm stone."]),
        ("Right kidney: normal. Left: 4 mm stone.", ["kidney, Left: 4 mm stone."]),
        ("LEFT:\nICA: 70% stenosis.\nECA: occluded.", ["LEFT, ICA: 70% stenosis.", "LEFT, ECA: occluded."]),
        ("LEFT BREAST:\nSkin: normal.\nAxilla: enlarged node.", ["LEFT BREAST, Axilla: enlarged node."]),
        ("LEFT KIDNEY:\nNormal.\nBLADDER: Thick wall.", ["BLADDER: Thick wall."]),
        ("Left kidney: normal.\nThe bladder wall is thickened.", ["The bladder wall is thickened."]),
        ("Left ovary: normal. The right ovary holds a cyst.", ["The right ovary holds a cyst."]),
        ("Left kidney: not visualised.", ["Left kidney: not visualised."]),
        ("Lt kidney - hydronephrosis", ["Lt kidney: hydronephrosis"]),
        ("LEFT BREAST: Normal.\nIMPRESSION: Gallstones.", ["Gallstones."]),
        ("EXAM: Ultrasound left breast\nFINDINGS: A 9 mm mass.", ["left breast: A 9 mm mass."]),
        ("US RIGHT LEG VEINS\n\nPopliteal thrombus.", ["RIGHT LEG VEINS: Popliteal thrombus."]),
        ("EXAM: Right upper quadrant ultrasound\nFINDINGS: Gallstones.", ["Gallstones."]),
        ("Hemorrhage:\nNone\nInfarct:\nLeft pons", ["Infarct: Left pons"]),
        ("Nodule 1:\nLocation: left lobe\nSize: 2 cm", ["Nodule 1: Location: left lobe, Size: 2 cm"]),
        ("FINDINGS: No bleed.\nComparison: The left mass has grown.", ["The left mass has grown."]),
        ("Technique: CT head. There is a left infarct.", ["There is a left infarct."]),
        ("FINDINGS: Normal.\nADDENDUM: A left rib fracture.", ["A left rib fracture."]),
        ("Normal liver.\nRecommendation: Follow-up of the 9 mm left nodule.", ["Follow-up of the 9 mm left nodule."]),
    ],
)
def test_headings(report, expected):
    assert itemize(report) == expected


@pytest.mark.parametrize(
    ("findings", "impression", "count"),
    [
        ("There is an 8 mm nodule in the right upper lobe.", "Right upper lobe pulmonary nodule.", 1),
        ("A cyst is seen in the left kidney.", "Left renal cyst.", 1),
        ("Multiple stones in the gallbladder.", "Cholelithiasis.", 1),
        ("LEFT BREAST: A 9 mm mass.", "Left breast mass.", 1),
        ("Left effusion.", "Small left pleural effusion.", 1),
        ("A 3 cm mass in the left frontal lobe.", "Left frontal mass, likely glioblastoma.", 1),
        ("A cyst in the left kidney.", "Right renal cyst.", 2),
        ("A cyst in the L kidney.", "R renal cyst.", 2),
        ("A cyst in the left kidney.", "Bilateral renal cysts.", 2),
        ("A 5 mm left renal cyst.", "A 9 mm left renal cyst.", 2),
        ("Left upper lobe nodule.", "Left lower lobe nodule.", 2),
        ("Left upper lobe nodule and left lower lobe mass.", "Left lower lobe nodule.", 2),
        ("Left effusion and right pneumothorax.", "Right effusion and left pneumothorax.", 2),
        ("Left effusion and right pneumothorax.", "Right effusion.", 2),
        ("Chronic left frontal infarct.", "Acute left frontal infarct.", 2),
        ("Left renal cyst.", "A second left renal cyst.", 2),
        ("Left thyroid nodule.", "Left pulmonary nodule.", 2),
        ("A nodule in the left upper lobe.", "Left thyroid nodule.", 2),
        ("Left renal cyst.", "Left ovarian cyst.", 2),
    ],
)
def test_an_impression_adds_an_item_only_for_something_new(findings, impression, count):
    assert len(itemize(f"FINDINGS: {findings}\nIMPRESSION: {impression}")) == count


def test_a_diagnosis_given_only_in_the_impression_stays():
    (item,) = itemize("FINDINGS: A 3 cm left frontal mass.\nIMPRESSION: Left frontal mass, likely glioblastoma.")
    assert "3 cm" in item and "glioblastoma" in item


def test_measurements_with_no_known_range_follow_the_impression():
    findings = "FINDINGS: The endometrium measures 8 mm. No mass.\n"
    assert itemize(findings + "IMPRESSION: Normal study.") == []
    assert itemize(findings + "IMPRESSION: No cyst.") == ["The endometrium measures 8 mm."]
    assert itemize("FINDINGS: The spleen measures 19 cm.\nIMPRESSION: No ascites.") == ["The spleen measures 19 cm."]


@pytest.mark.parametrize(
    "report",
    [
        *["", " \n", "...", "12345", "N/A", "None", "No", "nan", "test", "asdf qwer zxcv", "___ [**Name**]"],
        *["FINDINGS:", "FINDINGS:\nIMPRESSION:", "CT HEAD WITHOUT CONTRAST", "LEFT BREAST:", "MRI brain"],
        *["See addendum.", "Please see separate report.", "Report pending.", "No report available.", "No images."],
        "No fracture. See addendum.",
        "History: headache. Technique: axial CT. Comparison: none.",
        "History: normal pregnancy.",
        "Non-diagnostic study due to motion.",
        "No significant interval change.",
        "No new lesions.",
        "Clinical correlation is recommended.",
        "The patient did not attend.",
        "Lorem ipsum dolor sit amet, consectetur adipiscing elit.",
        "The quick brown fox jumps over the lazy dog.",
        "No hay derrame pleural. Masa en el lóbulo superior.",
        "No se observa hemorragia.",
        "Estudio normal.",
        "Pas d'hémorragie intracrânienne. Examen normal.",
        "Kein Nachweis einer Blutung. Tumor links frontal.",
        "Nódulo no lobo superior direito.",
        "Sol böbrekte kist izlendi. Karaciğer normal.",
        "Geen afwijkingen.",
        "右肺上叶结节。",
        "FINDINGS: Normal liver. No ascites. 左肾囊肿。",
        "Очаговых изменений не выявлено.",
        "FINDINGS: The liver is normal. The spleen is normal. No hay masa en el riñón pero sí un quiste.",
    ],
)
def test_what_cannot_be_read_is_never_normal(report):
    with pytest.raises(ValueError, match="report"):
        itemize(report)


def test_length_limit():
    assert itemize("No mass. " * (MAX_REPORT_CHARACTERS // 9)) == []
    with pytest.raises(ValueError, match="over the limit"):
        itemize("No mass. " * (MAX_REPORT_CHARACTERS // 9 + 1))


@pytest.mark.parametrize("finding", WHOLE)
def test_a_finding_is_a_whole_report(finding):
    assert itemize(finding) == [finding]


@settings(max_examples=200)
@given(st.lists(st.sampled_from(NORMAL), max_size=4), st.sampled_from(WHOLE), st.data())
def test_no_neighbour_hides_a_finding(normals, finding, data):
    sentences = [text.rstrip(".") + "." for text in normals]
    sentences.insert(data.draw(st.integers(0, len(sentences))), finding)
    items = itemize(data.draw(st.sampled_from([" ", "\n", "\n\n", "\n- "])).join(sentences))
    assert any(finding in item for item in items)


@settings(max_examples=300)
@given(st.lists(st.sampled_from(" ".join(NORMAL + WHOLE).split()) | st.text(max_size=3), max_size=25).map(" ".join))
def test_any_text_gives_findings_or_a_value_error(text):
    try:
        items = itemize(text)
    except ValueError as error:
        assert "report" in str(error)
    else:
        assert all(item.strip() for item in items) and len(set(items)) == len(items)


def test_reports_need_no_torch():
    code = "import sys, monai_itemclip, monai_itemclip.cli.itemize; monai_itemclip.itemize('No mass.'); "
    subprocess.run([sys.executable, "-c", code + "assert 'torch' not in sys.modules"], check=True)
