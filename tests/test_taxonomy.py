import json

import numpy as np
import pytest
from hypothesis import given, strategies as st
from PIL import Image

from monai_itemclip.data import read_manifest, with_attributes
from monai_itemclip.indexing import index
from monai_itemclip.reports import Tagger, read_taxonomy

TAXONOMY = read_taxonomy()
TAGGER = Tagger(TAXONOMY)


def named(text):
    return {label for kind, labels in TAGGER(text).items() if kind != "body_system" for label in labels}


def test_the_taxonomy_has_the_published_sizes_and_every_organ_a_system():
    assert [len(entry["labels"]) for entry in TAXONOMY.types.values()] == [5, 9, 52, 7, 2, 5, 6, 2, 5]
    assert len(TAXONOMY.parents) == 52


def test_labels_resolve_from_other_spellings():
    given = {
        "Margins": ["Ill-defined/indistinct"],
        "vascularity": ["reduced/diminished vascularity", "No vascularity", "indeterminate/inhomogeneous vascularity"],
        "organ": ["Hip groin and buttock"],
        "InternalCharacteristics": ["mixed cystic and solid mass"],
    }
    assert TAXONOMY.resolve(given) == {
        "organ": ["hip, groin and buttock"],
        "margins": ["ill-defined"],
        "internal_characteristics": ["mixed cystic and solid"],
        "vascularity": ["none", "reduced", "indeterminate"],
    }


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"echogenicity": ["hypoecoic"]}, "did you mean 'hypoechoic'"),
        ({"margin": ["well-defined"]}, "did you mean 'margins'"),
        ({"shape": ["round/oval"]}, "give them as a list"),
    ],
)
def test_an_unknown_label_suggests_the_nearest(attributes, message):
    with pytest.raises(ValueError, match=message):
        TAXONOMY.resolve(attributes)


@pytest.mark.parametrize(
    ("kind", "first", "second", "expected"),
    [
        ("organ", "liver", "spleen", 0.5),
        ("organ", "liver", "breast", 0),
        ("echogenicity", "anechoic", "hypoechoic", 0.5),
        ("echogenicity", "anechoic", "hyperechoic", 0),
        ("vascularity", "increased", "normal", 0.5),
        ("shape", "oval", "oval", 1),
    ],
)
def test_default_similarities(kind, first, second, expected):
    assert TAXONOMY.similarity[TAXONOMY.numbers[kind, first], TAXONOMY.numbers[kind, second]] == expected


def test_a_user_s_own_taxonomy_and_matrix(tmp_path):
    path, labels = tmp_path / "own.json", {"stone": ["calculus"], "polyp": []}
    path.write_text(json.dumps({"finding": {"labels": labels, "similarity": [[1, 0.2], [0.2, 1]]}}))
    assert read_taxonomy(path).similarity.tolist() == [[1, 0.2], [0.2, 1]]
    assert Tagger(read_taxonomy(path))("A calculus, but no polyps.") == {"finding": ["stone"]}
    for faulty in (
        {"similarity": [[1, 0.2], [0.3, 1]]},
        {"scale": ["stone", "polip"]},
        {"scales": []},
        {"labels": ["a"]},
    ):
        path.write_text(json.dumps({"finding": {"labels": labels, **faulty}}))
        with pytest.raises(ValueError, match=r"own\.json"):
            read_taxonomy(path)


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        (
            "Well-defined oval hypoechoic nodules in the thyroid.",
            "well-defined, oval, hypoechoic, nodule, thyroid gland",
        ),
        ("Nodule without calcification or internal flow.", "nodule, none"),
        ("No mass, cyst or fluid collection in the liver.", "liver"),
        ("No mass, but a 1.5 cm cyst.", "cyst"),
        ("No septations, anechoic cyst.", "anechoic, cyst"),
        ("No calcification in the solid nodule.", "solid components, nodule"),
        ("No hydronephrosis and a simple renal cyst.", "cyst, kidney and ureter"),
        ("Cyst with no septa and with through-transmission.", "cyst, enhancement"),
        ("Septations, calcifications and shadowing are not seen.", ""),
        ("A cyst is seen, septations are absent.", "cyst"),
        ("A cyst is seen and septations are absent.", "cyst"),
        ("A mass is present and shadowing is not seen.", "mass"),
        ("Shape: round, calcifications: none", "round"),
        ("Non-shadowing echogenic nodule.", "hyperechoic, nodule"),
        ("The margin is not circumscribed.", "ill-defined"),
        ("The mass isn't well-defined and is hypoechoic.", "mass, ill-defined, hypoechoic"),
        ("No well-defined mass.", ""),
        ("No increased vascularity.", ""),
        ("No vascularity.", "none"),
        ("A mass cannot be excluded.", "mass"),
        ("No change in size of nodule.", "nodule"),
        ("Cyst, no septations, anechoic, oval.", "cyst, anechoic, oval"),
        ("Nodule without calcification with posterior shadowing.", "nodule, shadowing"),
        ("The mass lacks calcification and vascularity.", "mass, none"),
        ("Calcification in the nodule is not seen.", "nodule"),
        ("This nodule was not seen in the previous examination.", "nodule"),
        ("The cyst has partially resolved.", "cyst"),
        ("Complete resolution of the cyst.", ""),
        ("The cyst is not well seen.", "cyst"),
        ("No significant abnormality.", "normal appearance"),
        ("Spleen is unremarkable. Hepatic cyst.", "spleen, liver, cyst"),
        ("Normal size, mass effect, echogenic halo.", ""),
    ],
)
def test_the_tagger_respects_negation(text, labels):
    assert named(text) == set(filter(None, labels.split(", ")))


def test_each_prompt_names_its_own_label_only():
    for kind in TAXONOMY.types:
        for label, prompt in TAXONOMY.prompts(kind).items():
            assert TAGGER(prompt)[kind] == [label], prompt


@given(
    st.lists(
        st.sampled_from(
            [
                "no",
                "not",
                "non",
                "cyst",
                ",",
                ":",
                ".",
                "with",
                "and",
                "or",
                "absent",
                "seen",
                "in",
                "the",
                "a",
                "liver",
                "-",
                "é",
                "_",
                "cannot",
            ]
        )
    )
)
def test_the_tagger_takes_any_text(tokens):
    assert named(" ".join(tokens)) <= {"cyst", "liver"} & set(tokens)


@pytest.mark.filterwarnings("ignore:.*name no patient")
def test_index_takes_the_us_365k_layout(tmp_path):
    (tmp_path / "images").mkdir()
    for number, split in enumerate(["train", "valid", "test"]):
        Image.fromarray(np.full((20, 30), 40 * number, np.uint8)).save(tmp_path / "images" / f"{number}_a.jpeg")
        row = {
            "image": ["images/", "", "elsewhere/"][number] + f"{number}_a.jpeg",
            "caption": "A 1.5 cm cyst. No flow.",
        }
        (tmp_path / f"{split}.jsonl").write_text(json.dumps(row) + "\n")
    labels = [{"media_name": "1_a.jpeg", "Diagnosis": "Cyst", "Margins": ["ill-defined/indistinct"], "Shape": ""}]
    (tmp_path / "labels.json").write_text(json.dumps(labels))

    index(tmp_path / "images", tmp_path / "out", labels=[tmp_path / "labels.json"], workers=1)
    records = with_attributes(read_manifest(tmp_path / "out"), TAXONOMY)
    assert {record.findings for record in records} == {("A 1.5 cm cyst.", "No flow.")}
    expected = {"train": {}, "val": {"diagnosis": ["cyst"], "margins": ["ill-defined"]}, "test": {}}
    assert {record.split: record.attributes for record in records} == expected
