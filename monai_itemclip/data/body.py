"""Which patches hold any of the body. When in doubt, a patch is kept."""

import numpy as np
from scipy import ndimage


def body_cells(brightest: np.ndarray, air: float) -> np.ndarray:
    """From each patch's brightest voxel, on the (depth, rows, columns) grid, to the patches to keep."""
    tissue = brightest > air
    if not tissue.any():
        return np.ones_like(tissue)
    # Lungs, sinuses and free air have tissue on both sides, even where the field cuts them open.
    body = tissue.copy()
    for axis in range(3):
        before = np.logical_or.accumulate(tissue, axis)
        body |= before & np.flip(np.logical_or.accumulate(np.flip(tissue, axis), axis), axis)
    # Air cut at a corner of the field has not. The room's air differs from it in running right across the
    # field. Padding is no part of the field, or it would join the two.
    (field,) = ndimage.find_objects((brightest > 0).astype(np.int8))
    pockets, _ = ndimage.label(~body[field])
    room = (set(pockets[:, 0].flat) & set(pockets[:, -1].flat)) | (
        set(pockets[:, :, 0].flat) & set(pockets[:, :, -1].flat)
    )
    body[field] |= ~np.isin(pockets, list(room))
    return body
