import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st

from monai_itemclip import data, transforms
from monai_itemclip.data.texts import opposite_findings
from monai_itemclip.phantoms import brain_mri, head_ct, ultrasound
from monai_itemclip.sides import holds_when_turned, swap_sides

from .test_transforms import applied, volume

UNSAFE = """RUL nodule|L MCA infarct|R>L effusions|LICA occlusion|LPICA infarct|RSCA aneurysm|LM1 occlusion|Acute LSDH
|L1 lesion|L4 rib fracture|4R node|leftfrontal mass|Post-RT changes|Post RT frontal gliosis|RT necrosis|Rt changes
|LT follow up|Enlarged left atrium|Dilated left ventricle|Lingular opacity|Right middle lobe collapse|Liver cyst
|Cyst in segment 7|Dextroscoliosis|Broca area infarct|Drain left in place|Residual tumour left.|Clip was left there
|Mass at 2 o'clock|Mass at 10:30|Mass at 2, 3 cm from the nipple|Mass at 10h|Infarkt links|Meningioma frontal li.
|Hematoma subdural izq.|Hematoma subdural D|Glioma frontal sin|Sag frontal meningioma|Sol frontal glioma
|Krwiak po lewej|Fracture MID|Cyst AS|左侧梗死|Infarct Ⓛ|Infarct ←|Lеft infarct"""  # noqa: RUF001


@pytest.mark.parametrize("text", UNSAFE.replace("\n", "").split("|"))
def test_a_text_that_may_hide_a_side_is_not_trusted(text):
    assert swap_sides(text) is None and not holds_when_turned(text)
    assert not opposite_findings(["Left infarct.", text])


@pytest.mark.parametrize(
    ("text", "mirrored"),
    [
        ("Left subdural haematoma with rightward shift.", "Right subdural haematoma with leftward shift."),
        ("LEFT-sided, right-to-left", "RIGHT-sided, left-to-right"),
        ("Bright signal in a cleft, upright", "Bright signal in a cleft, upright"),
        ("Dilated left lateral ventricle", "Dilated right lateral ventricle"),
        ("Lt. parietal lesion", "Rt. parietal lesion"),
        ("Left L4-L5 disc protrusion", "Right L4-L5 disc protrusion"),
        ("Right M1 occlusion", "Left M1 occlusion"),
        (
            "T2 hyperintense 3.1 x 2 cm tumor on the left, with edema",
            "T2 hyperintense 3.1 x 2 cm tumor on the right, with edema",
        ),
    ],
)
def test_sides_are_swapped_in_plain_english(text, mirrored):
    assert swap_sides(text) == mirrored and swap_sides(mirrored) == text


@given(st.sampled_from("LRlr"), st.sampled_from(["MCA", "PCA", "ICA", "SDH", "EDH", "CPA", "M1", "P2", "frontal", ""]))
def test_no_letter_for_a_side_hides_in_a_known_word(letter, word):
    for text in (f"{letter}{word} lesion", f"{letter}-{word} lesion", f"{word}{letter} lesion", f"{word} ({letter})"):
        assert swap_sides(text) is None and swap_sides(text, series=True) is None


@pytest.mark.parametrize("module", [brain_mri, head_ct, ultrasound])
def test_every_phantom_finding_can_be_mirrored(module):
    texts = [text for kind in module.KINDS for finding in kind.findings for text in finding.wordings]
    assert texts and None not in map(swap_sides, texts)


@pytest.mark.parametrize(
    ("name", "turns"), [("glioma_mri", False), ("breast_ultrasound", False), ("lung_nodules", True)]
)
def test_the_real_sets_keep_their_augmentation(shared, name, turns):
    texts = {text for record in data.read_manifest(shared / "data" / name) for text in record.findings}
    assert None not in map(swap_sides, texts) and all(map(holds_when_turned, texts)) == turns


@pytest.mark.parametrize("transform", [transforms.RandMirrord, transforms.RandTurnd])
@pytest.mark.parametrize(
    ("name", "moves"),
    [
        ("SAG_T1_post", True),
        ("AX_BoneWindow", True),
        ("ep2d_diff_b1000", True),
        ("IAC_L", False),
        ("RT_PLAN", False),
        ("T2 links", False),
    ],
)
def test_a_series_name_must_be_safe_too(transform, name, moves):
    scan = volume(np.arange(64, dtype=np.uint8).reshape(4, 4, 4), np.eye(4), name)
    (out,) = applied(transform("image", prob=1).set_random_state(1), scan, findings=["Nodule."])["image"]
    assert out.meta["name"] == name and torch.equal(out, scan) != moves


@pytest.mark.parametrize(
    ("transform", "findings"),
    [
        (transforms.RandShortend(prob=1), ["Left effusion: smaller than on the right."]),
        (transforms.DiverseSamplingd(count=1, longest=1), ["Left subdural haematoma.", "Right SDH."]),
    ],
)
def test_sampling_never_empties_a_side(transform, findings):
    assert not opposite_findings(transform({"findings": findings})["findings"])


def test_a_detail_in_unknown_words_stays():
    assert transforms.RandShortend(prob=1)({"findings": ["Zyste links: keine"]})["findings"] == ["Zyste links: keine"]
