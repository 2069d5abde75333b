from ..confidence.method import Confidence as Confidence
from ..confidence.phases import Phases as Phases
from ..ultrasound.attributes import Attributes as Attributes
from .calibration import calibrate as calibrate
from .charts import Charts as Charts
from .checkpointer import Checkpointer as Checkpointer, describe_run as describe_run
from .findings import OwnFindings as OwnFindings, Retrieval as Retrieval
from .localisation import Localisation as Localisation
from .metrics import BalancedAccuracy as BalancedAccuracy, ExclusiveClasses as ExclusiveClasses, MeanAUROC as MeanAUROC
from .model_saver import ModelSaver as ModelSaver
from .progress import Progress as Progress
from .results import ResultsSaver as ResultsSaver
from .roc import ROCSaver as ROCSaver
