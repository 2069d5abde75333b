"""The one network and its parts."""

from .adapter import BackboneAdapter
from .cross_attention import CrossAttention
from .itemclip import ItemCLIP
from .precision import autocast
from .pretrained_vit import study_encoder
from .series_names import SeriesNameEncoder
from .storage import read_model, write_model
from .text import TextEncoder, pretrained_text_encoder
from .vit import StudyEncoder
from .words import WordEncoder

__all__ = [
    "BackboneAdapter",
    "CrossAttention",
    "ItemCLIP",
    "SeriesNameEncoder",
    "StudyEncoder",
    "TextEncoder",
    "WordEncoder",
    "autocast",
    "pretrained_text_encoder",
    "read_model",
    "study_encoder",
    "write_model",
]
