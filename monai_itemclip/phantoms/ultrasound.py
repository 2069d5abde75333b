"""Ultrasound phantoms, drawn from their taxonomy attributes. Here x runs across the picture and y down it."""

from dataclasses import asdict, dataclass

import numpy as np
from numpy.random import Generator
from scipy.ndimage import gaussian_filter

from .drawing import Array, Grid, Lesion, Phantom, Picture, blend, draw_lesions, noise, pick, read_definition

SHAPE, EXTENT = (128, 96, 1), (64, 48, 0.5)
DOPPLER_SHARE = 0.3


@dataclass(frozen=True)
class Echo:
    """A lesion's taxonomy labels. Vascularity is seen, and reported, only with colour Doppler."""

    diagnosis: str
    shape: str
    echogenicity: str
    internal_characteristics: str = ""
    posterior_acoustics: str = ""
    margins: str = "well-defined"
    vascularity: str = "none"


KINDS, SOURCES, _TABLES = read_definition("ultrasound", lambda labels: Echo(**labels))
ORGANS, ECHOES, POSTERIOR = _TABLES["organs"], _TABLES["echoes"], _TABLES["posterior"]


def draw(rng: Generator) -> Phantom:
    source, organ, doppler = pick(rng, SOURCES), pick(rng, list(ORGANS)), rng.random() < DOPPLER_SHARE
    grid = Grid(SHAPE, EXTENT, (0, EXTENT[1] / 2, 0), np.eye(4))
    level = ORGANS[organ]["echo"] * rng.uniform(0.92, 1.08)
    image = _anatomy(rng, grid, organ, level)
    lesions = draw_lesions(rng, [kind for kind in KINDS if doppler or kind.look.vascularity != "increased"], grid)
    masks = {lesion.finding: lesion.mask(grid) for lesion in lesions}
    for lesion in lesions:
        _paint(rng, grid, image, lesion, level)
    for finding, mask in masks.items():
        if behind := finding.kind.look.posterior_acoustics:
            beam = np.maximum.accumulate(mask, axis=1) - mask
            image *= 1 + (POSTERIOR[behind] - 1) * gaussian_filter(beam.astype(np.float32), (2, 1, 0))

    image *= np.exp(_texture(rng, (1.1, 0.5)) * source.noise - grid.y * rng.uniform(0, 0.006))
    image = np.clip(gaussian_filter(image, (0.6, 0.4, 0)) + noise(rng, SHAPE, 0.012), 0, 1)
    pixels = (image**source.contrast * 255).astype(np.uint8)
    attributes = {"body_system": [ORGANS[organ]["system"]], "organ": [organ]}
    looks = [asdict(finding.kind.look) for finding in masks] or [
        {"diagnosis": "normal appearance", "vascularity": "normal"}
    ]
    for name in looks[0]:
        if (labels := sorted({look[name] for look in looks} - {""})) and (doppler or name != "vascularity"):
            attributes[name] = labels
    if doppler:
        flows = [(mask, finding.kind.look.vascularity) for finding, mask in masks.items()]
        picture = Picture("Doppler", _colour_flow(rng, grid, pixels, flows).transpose(1, 0, 2))
    else:
        picture = Picture("B-mode", pixels[..., 0].T)
    return Phantom(source.name, [picture], {finding: mask[..., 0].T for finding, mask in masks.items()}, attributes)


def _texture(rng: Generator, grain: tuple[float, float]) -> Array:
    """Smooth noise of unit deviation, with a grain in pixels."""
    field = gaussian_filter(noise(rng, SHAPE, 1), (*grain, 0))
    return field / field.std()


def _anatomy(rng: Generator, grid: Grid, organ: str, level: float) -> Array:
    near, far, bands = (ORGANS[organ][name] for name in ("near", "far", "bands"))
    below = grid.y + grid.x * rng.uniform(-0.05, 0.05) + 0.7 * np.sin(grid.x / 9 + rng.uniform(0, 6))
    rounding = grid.x**2 / (260 if organ in ("kidney and ureter", "thyroid gland") else 2000)
    inside = np.minimum(below - near - rng.uniform(-1, 1), far - below) - rounding
    grid.tissues = {"organ": inside - 0.7}
    image = 0.27 + 0.07 * np.sin(below * 2.2 + _texture(rng, (9, 2)))  # striated muscle and fat
    blend(image, grid.share(inside + 0.7), 0.75)  # capsule
    blend(image, grid.share(inside), level * (1 + bands * _texture(rng, (8, 1.5))))
    blend(image, grid.share(1.3 - grid.y), 0.8)  # skin
    return image


def _paint(rng: Generator, grid: Grid, image: Array, lesion: Lesion[Echo], level: float) -> None:
    look = lesion.finding.kind.look
    box, share = lesion.region(grid)
    _, (across, down, _) = grid.around(lesion.centre, lesion.radii)
    echo = np.full(share.shape, level * ECHOES[look.echogenicity], np.float32)
    if look.echogenicity == "isoechoic":
        echo[across**2 + down**2 > 0.65] *= 0.45  # a halo, without which it would have no margin
    if look.internal_characteristics == "septations":
        echo[np.abs(np.abs(across + rng.uniform(-0.4, 0.4) * down) - 0.3) < 0.06] = 0.75
    elif look.internal_characteristics == "calcifications":
        echo[(np.sin(7 * across + rng.uniform(0, 6)) * np.sin(7 * down) > 0.45) & (across**2 + down**2 < 0.55)] = 1.4
    elif look.internal_characteristics == "mixed cystic and solid":
        echo[np.sin(4 * across + rng.uniform(0, 6)) + np.sin(4 * down + rng.uniform(0, 6)) > 0.2] *= 0.05
    if look.margins == "ill-defined":
        share = gaussian_filter(share, (1.8, 1.8, 0))
    blend(image[box], share, echo)


def _colour_flow(rng: Generator, grid: Grid, grey: Array, flows: list[tuple[Array, str]]) -> Array:
    """Red and blue vessels over a picture: a few in the organ, and in each lesion as its vascularity says."""
    velocity = _texture(rng, (2, 1.4))
    speed = np.abs(velocity)
    organ = grid.tissues["organ"] > 0
    flowing = organ & (speed > np.quantile(speed[organ], 0.97))
    for mask, vascularity in flows:
        inside = mask > 0
        share = {"none": 0.0, "reduced": 0.01, "increased": 0.45}[vascularity]
        flowing[inside] = speed[inside] > np.quantile(speed[inside], 1 - share)
    colours = np.where(velocity > 0, np.array([235, 60, 30], np.uint8), np.array([30, 100, 240], np.uint8))
    return np.where(flowing, colours, grey)
