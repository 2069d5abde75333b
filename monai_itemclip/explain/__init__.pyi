from .dataset import ScanDataset as ScanDataset, with_scans as with_scans
from .explanation import Deletion as Deletion, Explanation as Explanation, Finding as Finding, Peak as Peak
from .regions import Box as Box, Region as Region
from .saver import ExplanationSaver as ExplanationSaver
from .writing import write_explanation as write_explanation
