import io
import json
import shutil

import nibabel
import numpy as np
import pytest
from PIL import Image

from monai_itemclip.cli import main
from monai_itemclip.data import write_manifest
from monai_itemclip.explain import Box, write_explanation
from monai_itemclip.metrics import Calibration

from . import markers, tiny

HOSTILE = '</script><img src=x onerror="window.ran=1"><!-- {{ 7*7 }} &amp;'
QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", *QUIET])
        yield browser
        browser.close()


@pytest.fixture
def visit(browser):
    """Opens a file. Afterwards, nothing but the files visited may have been asked for, and nothing has gone wrong."""
    page, faults = browser.new_page(viewport={"width": 1000, "height": 600}, offline=True), []

    def note(request):
        if not request.url.startswith("data:") and not (
            request.url.startswith("file:") and request.is_navigation_request()
        ):
            faults.append(request.url)

    page.on("request", note)
    page.on("pageerror", faults.append)
    page.on("console", faults.append)  # where a request that the page's policy blocked is reported

    def opened(path):
        page.goto(path.as_uri())
        return settled(page) if path.name == "report.html" else page

    yield opened
    assert not faults and page.evaluate("window.ran") is None
    page.close()


def settled(page):
    page.wait_for_selector("body[aria-busy=false]")
    return page


def choose(page, label):
    page.locator("#findings button", has=page.get_by_text(label, exact=True)).click()
    return settled(page)


def shot(page, opacity):
    page.fill("#opacity", str(opacity))
    page.evaluate("document.getElementById('scan').decode()")
    return np.array(Image.open(io.BytesIO(page.locator("#frame").screenshot())).convert("RGB")).astype(int)


def middle(where):
    """As shares of the height and the width."""
    return np.argwhere(where).mean(0) / where.shape


def calibrated(model, *labels):
    scores, truth = (
        np.repeat([[-0.2], [0.0], [0.6], [0.8]], len(labels), 1),
        np.repeat([[0.0], [0], [1], [1]], len(labels), 1),
    )
    model.notes = Calibration.fit({label: [label] for label in labels}, scores, truth).notes()
    return model


@pytest.mark.parametrize(
    ("geometry", "marks", "quadrant", "seed"),
    [  # the marker is on the patient's left, in front and above
        ("axial", "RLAP", [0, 1], 1),
        ("tilted", "RLAP", [0, 1], 2),
        ("sagittal", "APSI", [0, 0], 3),
        ("coronal", "RLSI", [0, 1], 4),
    ],
)
def test_the_scan_its_heat_and_its_marks_agree_however_it_is_stored(visit, tmp_path, geometry, marks, quadrant, seed):
    scan = tiny.write_nifti(tmp_path / "scan.nii", *markers.volume(geometry, random=np.random.default_rng(seed)))
    page = visit(write_explanation(calibrated(markers.model(), "marker").explain(scan, "marker"), tmp_path / "out"))
    assert "".join(page.inner_text(f"#mark-{edge}") for edge in ("left", "right", "top", "bottom")) == marks
    plain, coloured = shot(page, 0), shot(page, 100)
    marker, heat = middle(plain.min(2) > 200), middle(coloured[..., 0] - coloured[..., 2] > 60)
    assert (marker > 0.5).tolist() == quadrant and np.abs(marker - heat).max() < 0.1
    beyond_middle = int(page.input_value("#slice")) > int(page.get_attribute("#slice", "max")) / 2
    assert page.inner_text("#mark-last" if beyond_middle else "#mark-first") == {"sagittal": "L", "coronal": "A"}.get(
        geometry, "S"
    )


def test_findings_verdicts_and_controls(visit, tmp_path):
    voxels, affine = markers.volume("axial")
    paths = [
        tiny.write_nifti(tmp_path / "plain.nii", voxels.clip(max=10), affine),
        tiny.write_nifti(tmp_path / "AX_bone.nii", voxels, affine),
    ]
    model = calibrated(markers.model(), "marker")
    strict = Calibration.fit({"x": ["rare marker"]}, np.array([[0.9], [1.2]]), np.array([[0.0], [1]]))
    model.notes["calibration"]["fits"] |= strict.notes()["calibration"]["fits"]
    explanation = model.explain(paths, ["dark", "rare marker", "marker", "new marker"])
    page = visit(write_explanation(explanation, tmp_path / "out", deletion=True, region=Box((9, 9, 9), (14, 14, 12))))
    assert "not for diagnosis" in page.inner_text("header") and page.inner_text(".region .label") == "dark"
    assert page.locator("#findings .label").all_inner_texts() == ["rare marker", "marker", "new marker", "dark"]
    verdicts = page.locator(".verdict").all_inner_texts()
    assert [text.split()[0] for text in verdicts] == ["absent", "present", "uncalibrated", "uncalibrated"]
    assert ["%" in text for text in verdicts] == [True, True, False, False]

    def colour(label):
        pixels = shot(choose(page, label), 100)
        return (pixels[..., 0] - pixels[..., 2]).max(), np.ptp(pixels, axis=2).max()

    assert colour("rare marker") == (0, 0)
    warmth, any_colour = colour("new marker")
    assert warmth == 0 and any_colour > 60
    assert colour("marker")[0] > 100 and "most highlighted patches" in page.inner_text("[aria-pressed=true]")

    peak = page.inner_text("#position")
    assert page.inner_text("#tabs [aria-selected=true]") == "AX_bone"
    assert abs(int(peak.split()[1]) - 1 - nibabel.affines.apply_affine(np.linalg.inv(affine), markers.MARKER)[2]) < 2
    image = page.get_attribute("#scan", "src")
    page.fill("#slice", "3")
    assert page.inner_text("#position") == "Slice 4 of 28" and page.get_attribute("#scan", "src") != image
    page.click("#tabs >> text=plain")
    assert page.inner_text("#tabs [aria-selected=true]") == "plain"
    assert choose(page, "marker").inner_text("#position") == peak and page.get_attribute("#scan", "src") == image
    page.click("#windows >> text=Bone")
    assert page.get_attribute("#scan", "src") != image


def test_text_stays_text_from_the_index_to_a_picture_that_claims_no_side(visit, tmp_path):
    pixels = np.full((40, 60), 60, np.uint8)
    pixels[26:34, 8:16] = 255
    Image.fromarray(pixels).save(tmp_path / "still.png")
    rows = [
        {"study": HOSTILE + end, "series": [{"path": path, "name": HOSTILE}]}
        for end, path in (("", "still.png"), ("2", "<b>"))
    ]
    write_manifest(tmp_path / "manifest.jsonl", rows)
    (tmp_path / "prompts.json").write_text(json.dumps({HOSTILE: [HOSTILE + " glioma"]}))
    tiny.model("ultrasound", (1, 16, 16), (1, 4, 4), None).save(tmp_path / "model.pt")
    assert main(["ask", str(tmp_path / "model.pt"), str(tmp_path), "--out", str(tmp_path / "out")]) == 1

    page = visit(tmp_path / "out" / "explanations" / "index.html")
    assert page.inner_text("#unreadable th") == HOSTILE + "2" and "<b> does not exist" in page.inner_text(".reason")
    page.fill("#filter", "nothing like it")
    assert not page.is_visible("#studies a")
    page.fill("#filter", "onerror")
    page.click("#studies a")
    settled(page)
    assert {page.title(), *(page.inner_text(part) for part in ("h1", ".label", "#tabs button"))} == {HOSTILE}
    assert page.inner_text("q") == HOSTILE + " glioma" and page.locator("img").count() == 1
    assert set(page.locator(".mark").all_inner_texts()) == {""} and not page.is_visible("#slice")
    np.testing.assert_allclose(middle(shot(page, 0).min(2) > 200), [0.75, 0.2], atol=0.02)
