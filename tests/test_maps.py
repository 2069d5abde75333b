import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from scipy.spatial.transform import Rotation

from monai_itemclip.data.maps import Placement, on_patch_grid
from monai_itemclip.structures import SeriesLayout, StudyBatch, StudyLayout

GRID, PATCH = (3, 4, 5), np.array([2, 4, 4])


def study_of(affines, random, kept=0.8, grid=GRID, patch=PATCH):
    cells = [np.flatnonzero(random.random(np.prod(grid)) < kept) for _ in affines]
    series = [
        SeriesLayout("s", (len(own),), n, affine) for n, (own, affine) in enumerate(zip(cells, affines, strict=True))
    ]
    cells = torch.from_numpy(np.concatenate(cells))
    return StudyBatch(torch.zeros(len(cells), 1, *patch), cells, grid, (StudyLayout(tuple(series)),))


def random_affine(random, shape, spacing, oblique):
    """Any axis order and direction, centred near the origin; if oblique, also turned and sheared."""
    axes = np.eye(3)[random.permutation(3)] * random.choice([-1, 1], 3) * spacing
    if oblique:
        axes = Rotation.random(rng=random).as_matrix() @ [[1, 0.3, 0], [0, 1, 0], [0, 0, 1]] @ axes
    affine = np.eye(4)
    affine[:3] = np.column_stack([axes, random.uniform(-3, 3, 3) - axes @ shape / 2])
    return affine


def patch_coordinates(series, affine, voxels):
    matrix = np.linalg.inv(series.affine) @ affine
    return (voxels @ matrix[:3, :3].T + matrix[:3, 3] + 0.5) / PATCH


@given(st.integers(0, 10**6), st.booleans())
def test_a_voxel_takes_the_mean_of_the_patches_that_it_lies_in(seed, oblique):
    random, shape = np.random.default_rng(seed), (31, 24, 19)
    affines = [random_affine(random, GRID * PATCH, [3, 1, 1.2], oblique) for _ in range(2)]
    study = study_of([*affines, affines[0]], random)
    affine = random_affine(random, shape, [0.7, 0.9, 1.1], oblique)
    maps = torch.from_numpy(random.random((2, len(study.cells))))
    voxels = np.indices(shape).reshape(3, -1).T
    total, count, clear = np.zeros((2, len(voxels))), np.zeros(len(voxels)), np.ones(len(voxels), bool)
    for series, grids in zip(study.series, on_patch_grid(study, maps).transpose(0, 1).numpy(), strict=True):
        at = patch_coordinates(series, affine, voxels)
        clear &= (np.abs(at - at.round()) > (0.001 if oblique else 0.14)).all(1)  # wholly within one patch
        inside = ((at > 0) & (at < GRID)).all(1)
        total[:, inside] += grids[(slice(None), *at[inside].astype(int).T)]
        count += inside
    found = Placement(study, shape, affine).values(maps).reshape(2, -1)
    assert (count[clear] > 1).any()
    np.testing.assert_allclose(found[:, clear], (total / count.clip(1))[:, clear], atol=1e-5)


@given(st.integers(0, 10**6), st.booleans(), st.sampled_from([1.0, 9.0]))
def test_the_patches_that_touch_a_mask_are_those_that_its_voxels_reach(seed, oblique, thickness):
    random, shape = np.random.default_rng(seed), (12, 14, 3)
    study = study_of([random_affine(random, GRID * PATCH, [3, 1.5, 1.2], oblique)], random, kept=1)
    affine = random_affine(random, shape, [0.7, 0.9, thickness], oblique)
    mask = np.zeros(shape, np.uint8)
    mask[tuple(random.integers(0, shape, (3, 3)).T)] = 255
    touched = Placement(study, shape, affine).touched(mask).numpy().reshape(GRID)

    def reached(reach):
        points = (np.argwhere(mask)[:, None] + random.uniform(-reach, reach, (20000, 3))).reshape(-1, 3)
        at = patch_coordinates(study.series[0], affine, points)
        return np.histogramdd(at, [np.arange(n + 1) for n in GRID])[0]

    assert touched[reached(0.5) > 400].all()  # any patch that holds 2% of a voxel
    assert reached(0.62)[touched].all()


@pytest.mark.parametrize("turn", [0, 1e-2])
@pytest.mark.parametrize("smooth", [False, True])
def test_a_patch_thinner_than_a_slice_is_not_lost(turn, smooth):
    study = study_of([np.eye(4)], np.random.default_rng(0), kept=1)
    affine = np.array([[6, turn, 0, 2.5], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    values = Placement(study, (1, 16, 20), affine).values(torch.eye(60), smooth)
    assert values.reshape(60, -1).max(1).min() > 0.15


def test_a_still_mask_stands_for_every_frame_and_a_loop_keeps_its_frames():
    frames = [np.array([[0, 2, 0, 0.5], [0, 0, 2, 0.5], [1, 0, 0, frame], [0, 0, 0, 1.0]]) for frame in (1, 4)]
    study = study_of(frames, np.random.default_rng(0), 1, (1, 2, 2), (1, 4, 4))
    maps = torch.tensor([0.0, 1, 0, 0, 0, 3, 0, 0])
    assert Placement(study, (16, 16, 6), None).values(maps)[0, 15].tolist() == [0, 1, 0, 0, 3, 0]
    still = Placement(study, (16, 16, 1), None)
    values = still.values(maps)
    assert (values[:8, 8:] == 2).all() and values.sum() == 128
    assert still.touched(values).tolist() == (maps > 0).tolist()
    assert Placement(study, (16, 16, 1), None, scan=1).values(maps).max() == 3
