"""Brain MRI phantoms: one to four sequences of a head, each on its own grid."""

import numpy as np
from numpy.random import Generator

from .drawing import Grid, Kind, Modality, Phantom, Source, Volume, draw_lesions, noise, pick, random_pose
from .head_ct import add_head

SOURCES = (
    Source("site_a", noise=0.015, contrast=1.0, axes="LPS"),
    Source("site_b", noise=0.025, contrast=0.85, axes="RAS"),
    Source("site_c", noise=0.035, contrast=1.15, axes="PLI"),
)
# Chance, shape, extent in mm, and the ends of the slice axis.
PLANES = {
    "AX": (0.7, (64, 64, 16), (210, 210, 140), "IS"),
    "COR": (0.15, (64, 16, 64), (200, 184, 180), "PA"),
    "SAG": (0.15, (16, 64, 64), (160, 210, 190), "LR"),
}
SERIES_CHANCES = (0.1, 0.2, 0.35, 0.35)  # of one to four series

# The signal of each tissue, from 0 to 1, in painting order.
TISSUES = ("scalp", "brain", "white matter", "deep nuclei", "ventricles", "skull", "sinuses")
SEQUENCES = {
    "T1": (0.80, 0.42, 0.58, 0.48, 0.12, 0.10, 0.0),
    "T2": (0.55, 0.48, 0.34, 0.42, 0.95, 0.08, 0.0),
    "FLAIR": (0.55, 0.48, 0.38, 0.44, 0.08, 0.08, 0.0),
    "DWI": (0.10, 0.42, 0.35, 0.38, 0.08, 0.03, 0.0),
    "T1_post": (0.85, 0.44, 0.56, 0.50, 0.12, 0.12, 0.0),
}

# Name, prevalence, radius in mm, signal in each sequence that shows it, tissue, site of the centre, phrases.
# fmt: off
KINDS: tuple[Kind[dict[str, float]], ...] = (
    Kind("hydrocephalus", 0.08, (70, 80), {"T1": 0.12, "T2": 0.95, "FLAIR": 0.08, "DWI": 0.08, "T1_post": 0.12},
         "dilated ventricles", ((0, 0), (0, 0), (5, 5)),
         ("hydrocephalus", "hydrocephalus with dilated ventricles", "communicating hydrocephalus")),
    Kind("glioma", 0.30, (20, 28), {"T1": 0.30, "T2": 0.75, "FLAIR": 0.85, "T1_post": 0.30},
         "brain", ((28, 42), (-40, 42), (-12, 22)),
         ("{side} glioma", "an infiltrating glioma on the {side}", "a glioma in the {side} hemisphere"), notches=0.3),
    Kind("subdural collection", 0.14, (52, 68), {"T1": 0.85, "T2": 0.85, "FLAIR": 0.90, "T1_post": 0.85},
         "brain", ((50, 70), (-18, 18), (-5, 20)),
         ("a {side} subdural collection", "{side} subdural haematoma", "subdural blood on the {side}"),
         aspect=(1, 1, 0.75), thickness=(11, 16)),
    Kind("acute infarct", 0.40, (13, 21), {"DWI": 0.95}, "brain", ((26, 50), (-45, 45), (-15, 25)),
         ("an acute {side} infarct", "an infarct with restricted diffusion on the {side}",
          "an acute infarct in the {side} hemisphere")),
    Kind("meningioma", 0.14, (20, 27), {"T1": 0.36, "T2": 0.58, "FLAIR": 0.62, "T1_post": 1.0},
         "brain", ((35, 65), (-55, 55), (0, 35)),
         ("a {side} meningioma", "a convexity meningioma on the {side}", "a dural-based {side} meningioma"),
         thickness=(20, 27)),
    Kind("metastasis", 0.30, (8, 12), {"T1_post": 1.0}, "brain", ((18, 48), (-50, 50), (-20, 28)),
         ("a {side} metastasis", "an enhancing metastasis on the {side}", "a metastasis in the {side} hemisphere")),
    Kind("white matter lesion", 0.30, (8, 11), {"FLAIR": 0.75}, "white matter", ((20, 32), (-36, 36), (5, 24)),
         ("a {side} white matter lesion", "a white matter plaque on the {side}",
          "{side} periventricular white matter change"), aspect=(1, 1.4, 1)),
    Kind("arachnoid cyst", 0.10, (14, 20), {"T1": 0.12, "T2": 0.95, "FLAIR": 0.08, "DWI": 0.08, "T1_post": 0.12},
         "brain", ((-8, 8), (-62, -52), (-22, -10)),
         ("an arachnoid cyst", "a retrocerebellar arachnoid cyst", "a posterior fossa arachnoid cyst")),
    Kind("pituitary adenoma", 0.06, (10, 14), {"T2": 0.70, "FLAIR": 0.70, "T1_post": 0.95},
         "brain", ((-2, 2), (16, 24), (-40, -34)),
         ("a pituitary adenoma", "a pituitary mass", "an enlarged pituitary gland")),
)
# fmt: on


def draw(rng: Generator) -> Phantom:
    source = pick(rng, SOURCES)
    pose = random_pose(rng, degrees=6, scale=(0.94, 1.03))
    ventricle, skull = rng.uniform(3.5, 6), rng.uniform(5, 7)
    count = 1 + rng.choice(len(SERIES_CHANCES), p=SERIES_CHANCES)
    sequences = rng.permutation(list(SEQUENCES))[:count].tolist()
    planes = rng.choice(list(PLANES), count, p=[chance for chance, *_ in PLANES.values()]).tolist()
    grids = []
    for plane in planes:
        _, shape, extent, _ = PLANES[plane]
        grids.append(Grid(shape, np.multiply(extent, rng.uniform(0.97, 1.05)), rng.uniform(-4, 4, 3), pose))
        add_head(grids[-1], ventricle, skull)
    lesions = draw_lesions(rng, [kind for kind in KINDS if kind.look.keys() & sequences], grids[0])

    series = []
    for sequence, plane, grid in zip(sequences, planes, grids, strict=True):
        image = grid.paint(0, zip(TISSUES, SEQUENCES[sequence], strict=True))
        for lesion in lesions:
            if sequence in lesion.finding.kind.look:
                lesion.paint(grid, image, lesion.finding.kind.look[sequence] * rng.uniform(0.93, 1.07))
        coil = 1 + grid.x * rng.uniform(-8e-4, 8e-4) + grid.y * rng.uniform(-8e-4, 8e-4)
        image = np.abs(image**source.contrast * coil + noise(rng, grid.shape, source.noise))
        axes = "".join(sorted(source.axes, key=PLANES[plane][3].__contains__))  # slices last
        voxels = (image * rng.uniform(400, 1600)).astype(np.int16)  # MRI has no fixed unit
        series.append(Volume(f"{plane}_{sequence}", voxels, grid.affine, axes))
    return Phantom(source.name, series, {lesion.finding: lesion.mask(grids[0]) for lesion in lesions})


MODALITY = Modality(KINDS, draw)
