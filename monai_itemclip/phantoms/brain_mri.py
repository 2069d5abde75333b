"""Brain MRI phantoms: one to four sequences of a head, each on its own grid."""

import numpy as np
from numpy.random import Generator

from .drawing import Grid, Phantom, Volume, draw_lesions, noise, pick, random_pose, read_definition
from .head_ct import add_head

KINDS, SOURCES, _TABLES = read_definition("brain_mri", dict)
TISSUES, SEQUENCES, PLANES = _TABLES["tissues"], _TABLES["sequences"], _TABLES["planes"]
SERIES_CHANCES = (0.1, 0.2, 0.35, 0.35)  # of one to four series


def draw(rng: Generator) -> Phantom:
    source = pick(rng, SOURCES)
    pose = random_pose(rng, degrees=6, scale=(0.94, 1.03))
    ventricle, skull = rng.uniform(3.5, 6), rng.uniform(5, 7)
    count = 1 + rng.choice(len(SERIES_CHANCES), p=SERIES_CHANCES)
    sequences = rng.permutation(list(SEQUENCES))[:count].tolist()
    planes = rng.choice(list(PLANES), count, p=[plane["chance"] for plane in PLANES.values()]).tolist()
    grids = []
    for plane in planes:
        shape, extent = tuple(PLANES[plane]["shape"]), PLANES[plane]["extent"]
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
        axes = "".join(sorted(source.axes, key=PLANES[plane]["slice_axis"].__contains__))  # slices last
        voxels = (image * rng.uniform(400, 1600)).astype(np.int16)  # MRI has no fixed unit
        series.append(Volume(f"{plane}_{sequence}", voxels, grid.affine, axes))
    return Phantom(source.name, series, {lesion.finding: lesion.mask(grids[0]) for lesion in lesions})
