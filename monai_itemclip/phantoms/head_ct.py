"""Head CT phantoms. The anatomy is mirror-symmetric in distribution, and only "left" and "right" name a side."""

import numpy as np
from numpy.random import Generator

from .drawing import Grid, Kind, Modality, Phantom, Range, Source, ct_phantom, ellipsoid_depth, pick, random_pose

SHAPE, EXTENT = (64, 64, 16), (210, 210, 140)
SOURCES = (
    Source("site_a", noise=2.5, contrast=1.0, axes="LPS"),
    Source("site_b", noise=3.5, contrast=1.04, axes="RAS"),
    Source("site_c", noise=4.5, contrast=0.96, axes="PLI"),
)

# Name, prevalence, radius in mm, HU (brain is about 30), tissue, site of the centre, phrases.
# fmt: off
KINDS: tuple[Kind[Range], ...] = (
    Kind("hydrocephalus", 0.10, (70, 80), (4, 10), "dilated ventricles", ((0, 0), (0, 0), (5, 5)),
         ("hydrocephalus", "hydrocephalus with dilated ventricles", "obstructive hydrocephalus")),
    Kind("intraventricular haemorrhage", 0.09, (22, 32), (70, 85), "distended ventricles", ((0, 0), (-16, 0), (5, 9)),
         ("intraventricular haemorrhage", "acute intraventricular blood", "intraventricular bleeding")),
    Kind("subdural haematoma", 0.28, (55, 72), (66, 82), "brain", ((50, 70), (-18, 18), (-5, 20)),
         ("{side} subdural haematoma", "crescentic {side} subdural collection", "subdural blood on the {side}"),
         aspect=(1, 1, 0.75), thickness=(11, 16)),
    Kind("infarct", 0.30, (20, 28), (8, 16), "brain", ((34, 50), (-42, 42), (-15, 25)),
         ("{side} cerebral infarct", "hypodense infarct on the {side}", "ischaemic infarct in the {side} hemisphere"),
         aspect=(0.9, 1.15, 1)),
    Kind("epidural haematoma", 0.14, (27, 35), (88, 102), "brain", ((42, 70), (-45, 45), (-12, 20)),
         ("{side} epidural haematoma", "biconvex {side} epidural collection", "epidural blood on the {side}"),
         thickness=(19, 25)),
    Kind("intraparenchymal haemorrhage", 0.26, (13, 19), (66, 84), "brain", ((24, 40), (-42, 42), (-18, 22)),
         ("{side} intraparenchymal haemorrhage", "acute intraparenchymal blood on the {side}",
          "intraparenchymal bleeding in the {side} hemisphere")),
    Kind("scalp haematoma", 0.20, (32, 44), (65, 85), "outside the skull", ((52, 78), (-42, 42), (-10, 25)),
         ("{side} scalp haematoma", "scalp swelling on the {side}", "{side} scalp contusion"),
         thickness=(16, 21)),
    Kind("pneumocephalus", 0.09, (13, 18), (-1000, -950), "brain", ((-22, 22), (38, 54), (0, 22)),
         ("pneumocephalus", "frontal pneumocephalus", "pneumocephalus with intracranial air")),
    Kind("calcification", 0.10, (7, 10), (250, 500), "brain", ((-6, 6), (-58, -30), (-15, 20)),
         ("calcification", "coarse midline calcification", "a dense focus of calcification")),
    Kind("skull fracture", 0.05, (7, 10), (35, 60), "skull", ((-25, 25), (-90, -70), (-10, 15)),
         ("a skull fracture", "an occipital fracture", "a diastatic fracture of the skull"),
         aspect=(1, 3, 3.5)),
)
# fmt: on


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


MODALITY = Modality(KINDS, draw)
