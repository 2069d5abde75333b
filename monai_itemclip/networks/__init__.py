"""The one network and its parts."""

from .adapter import BackboneAdapter
from .attribute_graph import GraphTextEncoder
from .classifier import Classifier
from .cross_attention import CrossAttention
from .dense import ImageEncoder
from .estimator import TwoBranchEstimator
from .export import FixedPrompts
from .frozen import FrozenEncoder, with_feature_cache
from .itemclip import ItemCLIP
from .precision import autocast
from .pretrained_backbone import monai_backbone
from .pretrained_vit import study_encoder
from .series_names import SeriesNameEncoder
from .storage import read_model, write_model
from .text import TextEncoder, pretrained_text_encoder
from .vit import StudyEncoder
from .words import WordEncoder

__all__ = [
    "BackboneAdapter",
    "Classifier",
    "CrossAttention",
    "FixedPrompts",
    "FrozenEncoder",
    "GraphTextEncoder",
    "ImageEncoder",
    "ItemCLIP",
    "SeriesNameEncoder",
    "StudyEncoder",
    "TextEncoder",
    "TwoBranchEstimator",
    "WordEncoder",
    "autocast",
    "monai_backbone",
    "pretrained_text_encoder",
    "read_model",
    "study_encoder",
    "with_feature_cache",
    "write_model",
]
