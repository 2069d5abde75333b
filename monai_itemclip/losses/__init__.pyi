from .confidence_scaled import ConfidenceScaledLoss as ConfidenceScaledLoss
from .contrastive import ContrastiveLoss as ContrastiveLoss
from .global_alignment import GlobalAlignmentLoss as GlobalAlignmentLoss
from .key_token import KeyTokenLoss as KeyTokenLoss
from .local_alignment import LocalAlignmentLoss as LocalAlignmentLoss
from .semantic import SemanticLoss as SemanticLoss
from .separation import SeparationLoss as SeparationLoss
from .weighted import ItemizedLoss as ItemizedLoss, UltrasoundLoss as UltrasoundLoss, WeightedLoss as WeightedLoss
