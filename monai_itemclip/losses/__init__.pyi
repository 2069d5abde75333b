from ..confidence.loss import ConfidenceScaledLoss as ConfidenceScaledLoss
from ..ultrasound.loss import SemanticLoss as SemanticLoss, UltrasoundLoss as UltrasoundLoss
from .contrastive import ContrastiveLoss as ContrastiveLoss
from .global_alignment import GlobalAlignmentLoss as GlobalAlignmentLoss
from .head import ItemizedHead as ItemizedHead
from .key_token import KeyTokenLoss as KeyTokenLoss
from .local_alignment import LocalAlignmentLoss as LocalAlignmentLoss
from .separation import SeparationLoss as SeparationLoss
from .weighted import ItemizedLoss as ItemizedLoss, WeightedLoss as WeightedLoss
