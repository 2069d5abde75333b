from ..confidence.ledger import Ledger as Ledger
from ..confidence.noise import with_noise as with_noise
from ..ultrasound.captions import (
    CaptionSampler as CaptionSampler,
    with_attributes as with_attributes,
    with_captions as with_captions,
)
from .batches import StepSampler as StepSampler, study_batches as study_batches
from .cache import default_cache_dir as default_cache_dir
from .dataset import StudyDataset as StudyDataset
from .labels import LabelSampler as LabelSampler, labelled as labelled
from .loader import StudyLoader as StudyLoader
from .manifest import (
    label_prompts as label_prompts,
    read_manifest as read_manifest,
    read_prompts as read_prompts,
    select as select,
    write_manifest as write_manifest,
    write_records as write_records,
)
from .pairs import PairSampler as PairSampler
from .tasks import with_task_labels as with_task_labels, with_window_names as with_window_names
