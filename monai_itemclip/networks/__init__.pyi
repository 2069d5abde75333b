from ..confidence.estimator import TwoBranchEstimator as TwoBranchEstimator
from ..storage.dense import ImageEncoder as ImageEncoder
from ..storage.export import FixedPrompts as FixedPrompts
from ..storage.model_file import read_model as read_model, write_model as write_model
from ..ultrasound.graph import GraphTextEncoder as GraphTextEncoder
from ..ultrasound.text_tower import with_graph as with_graph
from ..words.encoder import WordEncoder as WordEncoder
from .adapter import BackboneAdapter as BackboneAdapter
from .classifier import Classifier as Classifier
from .cross_attention import CrossAttention as CrossAttention
from .frozen import FrozenEncoder as FrozenEncoder, with_feature_cache as with_feature_cache
from .itemclip import ItemCLIP as ItemCLIP
from .precision import autocast as autocast
from .pretrained_backbone import monai_backbone as monai_backbone
from .pretrained_vit import study_encoder as study_encoder
from .series_names import SeriesNameEncoder as SeriesNameEncoder
from .text import TextEncoder as TextEncoder, pretrained_text_encoder as pretrained_text_encoder
from .vit import StudyEncoder as StudyEncoder
