"""The confidences of any records, from a trained model."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from tqdm import tqdm

from ..data import StudyDataset, study_batches
from ..files import PathLike
from ..model import Model
from ..records import Record
from .ledger import Ledger, tallied

MIN_STUDIES = 10
_COMPANY = 256  # studies that meet each other's findings, so that the work grows as the archive does


def audit(
    model: Model, records: Sequence[Record], cache_dir: PathLike | None = None, batch_size: int = 2, workers: int = 0
) -> tuple[Ledger, list[tuple[Record, str]]]:
    """The ledger after one pass over `records`, and the studies that could not be read."""
    if len(records) < MIN_STUDIES:
        raise ValueError(
            f"an audit sets each finding against other studies' scans, so it needs at least {MIN_STUDIES} studies "
            f"with a report; found {len(records)}. For a few, use `monai-itemclip ask`."
        )
    ledger, unreadable = Ledger(records), []
    # Shuffled, since a manifest is often sorted by site or by disease.
    order = np.random.default_rng(0).permutation(len(records))
    with tqdm(desc="Auditing", total=len(order)) as bar:
        for places in np.array_split(order, -(-len(order) // _COMPANY)):
            company = [records[place] for place in places.tolist()]
            texts = [text for record in company for text in ledger.texts(record)]
            numbers = torch.tensor([number for record in company for number in ledger.rows(record.study)])
            distinct, column = np.unique(np.array(texts, object), return_inverse=True)
            scorer, owners, kinds = model.scorer(list(distinct)), ledger.study[numbers], ledger.text[numbers]
            with scorer.inference():
                units = F.normalize(scorer.inferer.vectors(model.network).float()).cpu()[column]
                scale, bias = model.network.log_scale.exp().cpu(), model.network.bias.detach().cpu()
            dataset = StudyDataset(company, model.loader, cache_dir)
            for scored, _, cosines in scorer.run(study_batches(dataset, batch_size=batch_size, workers=workers)):
                for record, row in zip(scored, (scale * cosines + bias).sigmoid()[:, column], strict=True):
                    own = owners == ledger.study[ledger.first[record.study]]
                    other, likeness = ~torch.isin(kinds, kinds[own]), (units @ units[own].T).amax(1)
                    ledger.tally[numbers] += tallied(row[None], own[None], other[None], likeness[None])[0]
                bar.update(len(scored))
            unreadable += scorer.unreadable
            bar.update(len(scorer.unreadable))
    ledger.end_pass()
    return ledger, unreadable
