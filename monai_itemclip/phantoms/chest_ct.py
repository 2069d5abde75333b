"""Chest CT phantoms. The heart is on the left, and in some studies the field of view cuts the lungs."""

import numpy as np
from numpy.random import Generator

from .drawing import Grid, Kind, Modality, Phantom, Range, Source, ct_phantom, ellipsoid_depth, pick, random_pose

SHAPE, EXTENT = (64, 64, 32), (340, 340, 300)
CUT_SHARE = 0.3
SOURCES = (
    Source("site_a", noise=12, contrast=1.0, axes="LPS"),
    Source("site_b", noise=20, contrast=1.1, axes="RAS"),
    Source("site_c", noise=30, contrast=0.9, axes="PLI"),
)

# Name, prevalence, radius in mm, HU (lung is about -800), tissue, site of the centre, phrases.
# fmt: off
KINDS: tuple[Kind[Range], ...] = (
    Kind("cardiomegaly", 0.12, (130, 140), (40, 55), "enlarged heart", ((-24, -24), (30, 30), (-40, -40)),
         ("cardiomegaly", "cardiomegaly with an enlarged heart", "marked cardiomegaly")),
    Kind("pleural effusion", 0.26, (62, 82), (0, 20), "lungs", ((55, 85), (-90, -65), (-55, -25)),
         ("a {side} pleural effusion", "a pleural effusion on the {side}", "a dependent {side} effusion"),
         thickness=(30, 45)),
    Kind("pneumothorax", 0.12, (62, 82), (-1000, -995), "lungs", ((80, 115), (30, 65), (15, 55)),
         ("a {side} pneumothorax", "a pneumothorax on the {side}", "a {side} anterior pneumothorax"),
         thickness=(24, 36)),
    Kind("consolidation", 0.22, (34, 46), (-60, 20), "lungs", ((65, 115), (-45, 30), (-55, 35)),
         ("{side} lung consolidation", "airspace consolidation on the {side}", "consolidation in the {side} lung"),
         notches=0.25),
    Kind("ground glass", 0.24, (30, 42), (-600, -480), "lungs", ((55, 105), (-50, 35), (-45, 65)),
         ("{side} ground glass opacity", "ground glass change on the {side}", "ground glass in the {side} lung"),
         notches=0.25),
    Kind("mass", 0.14, (21, 27), (50, 90), "lungs", ((45, 100), (-45, 35), (0, 75)),
         ("a {side} lung mass", "a lobulated mass on the {side}", "a mass in the {side} lung"), notches=0.25),
    Kind("bulla", 0.12, (20, 28), (-1000, -995), "lungs", ((45, 85), (-35, 20), (45, 85)),
         ("a {side} bulla", "an emphysematous bulla on the {side}", "a bulla in the {side} lung")),
    Kind("nodule", 0.30, (9, 13), (20, 120), "lungs", ((45, 115), (-55, 45), (-50, 75)),
         ("a {side} lung nodule", "a solid nodule on the {side}", "a nodule in the {side} lung")),
    Kind("hiatal hernia", 0.07, (19, 25), (-500, -250), "body", ((-8, 2), (-32, -26), (-80, -65)),
         ("a hiatal hernia", "a sliding hiatal hernia", "a gas-containing hiatal hernia"), aspect=(1, 0.85, 1.3)),
    Kind("aortic calcification", 0.05, (11, 14), (500, 800), "body", ((-19, -15), (-38, -34), (-10, 50)),
         ("aortic calcification", "calcification of the aorta", "dense aortic wall calcification"),
         aspect=(1, 1, 1.8)),
)
# fmt: on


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


MODALITY = Modality(KINDS, draw)
