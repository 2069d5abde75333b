"""Fits a network's atlas before training."""

import numpy as np

from ..data import StudyDataset, study_batches
from ..networks import ItemCLIP
from ..networks.histograms import Atlas

STUDIES = 512


def fit_atlas(network: ItemCLIP, dataset: StudyDataset, workers: int = 0) -> None:
    """On augmented studies from all over the data set. Every rank, and every start of a run, draws the same."""
    atlas = getattr(network.vision, "atlas", None)
    if isinstance(atlas, Atlas) and not atlas.mean.any():  # a loaded model keeps the one that it was trained with
        draws = [[(index, 0, draw)] for draw, index in enumerate(np.arange(STUDIES) * len(dataset) // STUDIES)]
        atlas.fit(study_batches(dataset, draws, workers=workers))
