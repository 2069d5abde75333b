"""Where an answer comes from: heatmaps, two checks on them, and the pages that show them."""

from .dataset import ScanDataset, with_scans
from .explanation import Deletion, Explanation, Finding, Peak
from .regions import Box, Region
from .saver import ExplanationSaver
from .writing import write_explanation

__all__ = [
    "Box",
    "Deletion",
    "Explanation",
    "ExplanationSaver",
    "Finding",
    "Peak",
    "Region",
    "ScanDataset",
    "with_scans",
    "write_explanation",
]
