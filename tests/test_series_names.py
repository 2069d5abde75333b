import pytest

from monai_itemclip.readers.names import file_series_name, series_name

CLEAN = """AX T2 FLAIR|t1_mprage_sag_p2_iso|Thorax 1.0 B70f|AX_BrainWindow|MPR-AX_HEAD-protocol_BrainWindow|B-mode
CT|SAG_T1|Head 5.0|5/5mm Plain|STD BRAIN 5MM|Abdomen 3.0 Br40 3|ep2d_diff_3scan_trace_p2|sT1W_3D_TFE|Ax DWI b1000|T2*
Sag CUBE T1 +C|t2_tirm_tra_dark-fluid|CT 0.625mm|Schädel nativ|Knie li|L breast|rodilla izq|Ax T1 FS (post)|t1ce
Sag 3D BRAVO|CT HEAD W/O CONTRAST|t1_vibe_dixon_tra_W|LUNG 1.25x0.6|Body 5.0 FC08|左膝|Doppler|leftknee
DWI b=1000|t2_tse_tra_512|LT BREAST 10:00 3CM FN|RMLO|Diz sol|Apparent Diffusion Coefficient (mm2/s)"""


@pytest.mark.parametrize("name", CLEAN.replace("\n", "|").split("|"))
def test_a_clean_name_is_unchanged(name):
    assert series_name(name) == name


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("Smith, John AX T2", "AX T2"),
        ("AX T2 MRN 00123456 post", "AX T2 post"),
        ("Head 5.0 12.03.1961", "Head 5.0"),
        ("Head 12 03 61", "Head"),
        ("Head 12 Mar 61", "Head"),
        ("CT 123-45-6789", "CT"),
        ("CT0012345 A1B2C3 P123 lung", "lung"),
        ("Mary Dixon left knee", "left knee"),
        ("li_wei_t1", "t1"),
        ("Mustermann Knie li", "Knie li"),
        ("Petra O'Brien J. flair", "flair"),
        ("M\udcfcller_t2", "t2"),
        ("Иванов 王伟 T2", "T2"),
        ("JohnDoeT1", ""),
        ("Long", ""),
        ("Li_T1", "T1"),
        ("John Crane T1", "T1"),
        ("Schulterblatt li", "li"),
        ("WrightLeftTrapezium", "Left"),
    ],
)
def test_names_and_numbers_go(text, name):
    assert series_name(text) == name


def test_a_patient_whose_name_is_an_imaging_word():
    assert series_name("Dixon AX T1 right", "DIXON^RIGHT 17") == "AX T1 right"


def test_names_of_files():
    names = {"Doe_0012_t1_post.nii.gz": "t1_post", "ct_17.nii": "ct", "us3.png": "image", "B-mode.png": "B-mode"}
    names |= {"Doe/AX_BrainWindow/img.pt": "AX_BrainWindow", "Doe/img.pt": "image", "valid_1_a_2.pt": "CT"}
    assert {path: file_series_name(path) for path in names} == names
