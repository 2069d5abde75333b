"""Chest CT phantoms. The heart is on the left, and in some studies the field of view cuts the lungs."""

import numpy as np
from numpy.random import Generator

from .drawing import Grid, Phantom, ct_phantom, ellipsoid_depth, pick, random_pose, read_definition

SHAPE, EXTENT = (64, 64, 32), (340, 340, 300)
CUT_SHARE = 0.3
KINDS, SOURCES, _ = read_definition("chest_ct", tuple)


def add_chest(rng: Generator, grid: Grid) -> None:
    across = np.abs(grid.x)
    body = ellipsoid_depth([grid.x / 152, grid.y / 110], (152, 110))
    heart = grid.ellipsoids(((-20, 30, -40), (rng.uniform(46, 54), 42, 48)))
    aorta = grid.ellipsoids(((-17, -36, -30), (13, 13, 115)), ((-6, -5, 70), (14, 42, 14)))
    diaphragm = rng.uniform(-95, -75) + grid.x / 14 - ((across - 60) ** 2 + (grid.y - 15) ** 2) / 190
    lungs = ellipsoid_depth([(across - 62) / 72, (grid.y + 4) / 86, (grid.z + 35) / 155], (72, 86, 155))
    for limit in (body - 18, across - 17, -heart, -aorta, grid.z - diaphragm):
        np.minimum(lungs, limit, out=lungs)
    # Vessels fan out from each hilum and fade toward the pleura.
    fan = np.sin(9 * np.arctan2(grid.y, across) + rng.uniform(0, 6)) * np.sin(grid.z / 9 + across / 25)
    ribs = 5 * np.sin((grid.z - grid.y / 3) / 5 + rng.uniform(0, 6))
    grid.tissues = {
        "body": body,
        "muscle": body - rng.uniform(4, 9),
        "lungs": lungs,
        "vessels": np.minimum(lungs, 8 * fan - 6.5 - across / 60),
        "heart": np.maximum(heart, aorta),
        "enlarged heart": grid.ellipsoids(((-24, 32, -40), (rng.uniform(74, 84), 52, 58))),
        "bones": np.maximum(
            np.minimum(4 - np.abs(body - 13), ribs),
            grid.ellipsoids(((0, -66, 0), (17, 17, 500)), ((0, 96, 20), (14, 6, 85))),
        ),
        "airways": grid.ellipsoids(((0, -8, 130), (9, 9, 95)), ((17, -8, 34), (22, 7, 9)), mirrored=True),
    }


def draw(rng: Generator) -> Phantom:
    source = pick(rng, SOURCES)
    centre = rng.uniform(-7, 7, 3)
    if rng.random() < CUT_SHARE:
        centre[2] = pick(rng, (-1, 1)) * rng.uniform(50, 70)
    grid = Grid(SHAPE, EXTENT, centre, random_pose(rng, degrees=4, scale=(0.9, 1.02)))
    add_chest(rng, grid)
    layers = {
        "body": -100,
        "muscle": rng.uniform(25, 45),
        "lungs": rng.uniform(-830, -770),
        "vessels": -350,
        "heart": 48,
        "bones": rng.uniform(350, 600),
        "airways": -1000,
    }
    return ct_phantom(rng, "AX", source, grid, grid.paint(-1000, layers.items()), KINDS)
