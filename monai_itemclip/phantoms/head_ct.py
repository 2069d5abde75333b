"""Head CT phantoms. The anatomy is mirror-symmetric in distribution, and only "left" and "right" name a side."""

import numpy as np
from numpy.random import Generator

from .drawing import Grid, Phantom, ct_phantom, ellipsoid_depth, pick, random_pose, read_definition

SHAPE, EXTENT = (64, 64, 16), (210, 210, 140)
KINDS, SOURCES, _ = read_definition("head_ct", tuple)


def add_head(grid: Grid, ventricle: float, skull: float) -> None:
    """Give a grid the tissues of a head, from its ventricles' half width and its skull's thickness."""
    radii = (66, 80, 54)
    brain = ellipsoid_depth([grid.x / radii[0], grid.y / radii[1], grid.z / radii[2]], radii)
    across = np.abs(grid.x)
    folds = 3 * np.sin(grid.y / 4.5 + grid.z / 9) * np.cos(across / 5)
    # Each lateral ventricle is an ellipsoid bent outward at its horns.
    bent = across - 8 - grid.y * grid.y / 130
    lateral = ellipsoid_depth([bent / ventricle, (grid.y + 3) / 32, (grid.z - 7) / 12], (ventricle, 32, 12))
    ventricles = np.maximum(lateral, grid.ellipsoids(((0, -2, -9), (2.5, 12, 9)), ((0, -30, -32), (6, 5, 8))))
    bone = np.minimum(brain + skull, -brain)
    sinuses = grid.ellipsoids(((11, 73, -27), (10, 9, 11)), ((52, -14, -38), (9, 12, 9)), mirrored=True)
    grid.tissues = {
        "scalp": brain + (skull + 5),
        "outside the skull": -brain - skull,
        "skull": bone,
        "sinuses": np.minimum(sinuses, bone - 0.5),
        "brain": brain,
        "white matter": np.minimum(brain - 11 + folds, across - 3),
        "deep nuclei": grid.ellipsoids(((20, 4, -8), (9, 17, 10)), mirrored=True),
        "ventricles": ventricles,
        "distended ventricles": lateral + 4,
        "dilated ventricles": ellipsoid_depth([bent / 14, (grid.y + 3) / 40, (grid.z - 7) / 20], (14, 40, 20)),
    }


def draw(rng: Generator) -> Phantom:
    source = pick(rng, SOURCES)
    grid = Grid(SHAPE, EXTENT, rng.uniform(-4, 4, 3), random_pose(rng, degrees=5, scale=(0.95, 1.03)))
    add_head(grid, ventricle=rng.uniform(3.5, 6), skull=rng.uniform(6, 8))
    grey = rng.uniform(35, 39)
    layers = {
        "scalp": rng.uniform(0, 30),
        "brain": grey,
        "white matter": grey - rng.uniform(6, 9),
        "deep nuclei": grey,
        "ventricles": 7,
        "skull": rng.uniform(900, 1300),
        "sinuses": -1000,
    }
    return ct_phantom(rng, "AX", source, grid, grid.paint(-1000, layers.items()), KINDS)
