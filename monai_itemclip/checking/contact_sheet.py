"""Studies as the network sees them, side by side in one picture."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from monai.data import MetaTensor
from PIL import Image, ImageDraw, ImageFont

from ..data.maps import on_patch_grid
from ..explain.views import edge_marks
from ..files import replacing
from ..structures import StudyBatch

TILE, HEADING = 176, 22
SHADE = (30, 70, 170)
_TILES, _GAP, _ACROSS = 4, 12, 2
_GROUND, _MARK = (22, 27, 34), (255, 220, 90)


def study_strip(title: str, series: Sequence[MetaTensor], study: StudyBatch) -> Image.Image:
    """A few slices, spread over the study's series and their depth. Nothing is flipped for display."""
    kept = on_patch_grid(study, torch.ones(len(study.cells), dtype=torch.bool)).numpy()
    count = min(_TILES, len(series) * series[0].shape[1])
    owners = (np.arange(count) * len(series) // count).tolist()
    strip = Image.new("RGB", (_TILES * TILE, HEADING + TILE), _GROUND)
    _text(strip, (4, HEADING // 2), f"{title}: {len(series)} series, {kept.mean():.0%} of patches kept", "lm")
    for place, owner in enumerate(owners):
        share = (place - owners.index(owner) + 1) / (owners.count(owner) + 1)
        strip.paste(_tile(series[owner], kept[owner], share), (place * TILE, HEADING))
    return strip


def _tile(series: MetaTensor, kept: np.ndarray, share: float) -> Image.Image:
    image = series.as_tensor().numpy()
    filled = np.flatnonzero(image.any((0, 2, 3))) if image.any() else [0]  # not the padding
    depth, volume = filled[int(share * len(filled))], series.meta["kind"] == "volume"
    # A CT's windows, if they are its channels, would come out in colours like that of the dropped patches.
    plane = image[:, depth].mean(0, keepdims=True) if volume else image[:, depth]
    pixels = np.broadcast_to(plane, (3, *image.shape[2:])).transpose(1, 2, 0)
    dropped = np.kron(
        ~kept[depth * len(kept) // image.shape[1]], np.ones(np.floor_divide(image.shape, (1, *kept.shape))[2:])
    )
    pixels = np.where(dropped[..., None], (pixels + np.array(SHADE)) // 2, pixels).astype(np.uint8)
    sides = np.array(image.shape[2:]) * (np.linalg.norm(series.affine.numpy()[:3, 1:3], axis=0) if volume else 1)
    height, width = np.maximum(1, (TILE - 2) * sides / sides.max()).astype(int).tolist()
    tile = Image.new("RGB", (TILE, TILE), _GROUND)
    tile.paste(Image.fromarray(pixels).resize((width, height)), ((TILE - width) // 2, (TILE - height) // 2))
    _text(tile, (4, TILE - 4), series.meta["name"], "ld", 11)
    if volume:
        marks, middle = edge_marks(series.affine.numpy()), TILE // 2
        _text(tile, (4, middle), marks["left"], "lm", 15, _MARK)
        _text(tile, (TILE - 4, middle), marks["right"], "rm", 15, _MARK)
        _text(tile, (middle, 2), marks["top"], "ma", 11, _MARK)
    return tile


def _text(
    image: Image.Image, at: tuple[int, int], text: str, anchor: str, size: int = 13, colour: tuple = (235, 235, 235)
) -> None:
    line, font = " ".join(text.split())[:200], ImageFont.load_default(size)
    ImageDraw.Draw(image).text(at, line, colour, font, anchor, stroke_width=1, stroke_fill="black")


def write_contact_sheet(path: Path, strips: Sequence[Image.Image], title: str) -> None:
    width, height, top = _TILES * TILE + _GAP, HEADING + TILE + _GAP, 2 * HEADING
    sheet = Image.new("RGB", (_GAP + _ACROSS * width, top + -(-len(strips) // _ACROSS) * height), "black")
    legend = "Blue patches are dropped. Letters give the patient's side, and slices are as the network gets them."
    _text(sheet, (_GAP, HEADING), f"{title}. {legend}", "lm", 15)
    for place, strip in enumerate(strips):
        sheet.paste(strip, (_GAP + place % _ACROSS * width, top + place // _ACROSS * height))
    with replacing(path, "wb") as file:
        sheet.save(file, "PNG")
