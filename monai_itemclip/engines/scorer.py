"""From batches to scores. Evaluation, search, the audit and explanations all go through here."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
from monai.networks import eval_mode
from torch import Tensor

from ..data.manifest import refuse
from ..networks import ItemCLIP
from ..networks.precision import autocast, uses_bf16
from ..records import Record
from ..structures import Embeddings, StudyBatch
from .inferer import ZeroShotInferer


class Scored(NamedTuple):
    records: list[Record]
    embeddings: Embeddings
    scores: Tensor  # (studies, prompts), on the CPU


class Scorer:
    """Asks a network the inferer's prompts, if it has any, in evaluation mode and at `precision`.

    An answer that is not finite is refused: NaN would pass for a verdict of absent, and scramble a ranking.
    """

    def __init__(self, network: ItemCLIP, inferer: ZeroShotInferer, precision: str = "fp32") -> None:
        self.network, self.inferer, self.precision = network, inferer, precision
        uses_bf16(network.bias.device, precision)  # refuses an unknown one before any work
        self.unreadable: list[tuple[Record, str]] = []

    @contextlib.contextmanager
    def inference(self) -> Iterator[None]:
        # Setting the mode visits every module, which for a small network takes a tenth of a batch's time.
        mode = eval_mode(self.network) if self.network.training else torch.no_grad()
        with mode, autocast(self.network.bias.device, self.precision):
            yield

    def run(self, batches: Iterable[StudyBatch]) -> Iterator[Scored]:
        """Scores what can be read, and lists the rest in `unreadable`. It is an error if nothing can be read."""
        self.unreadable.clear()
        scored = None
        for batch in batches:
            self.unreadable += batch.unreadable
            if len(batch):
                yield (scored := Scored(batch.records, *self(batch)))
        if scored is None:
            refuse([f"{record.where}: {reason}" for record, reason in self.unreadable])

    def __call__(self, batch: StudyBatch) -> tuple[Embeddings, Tensor]:
        """The embeddings, and the (studies, prompts) scores."""
        embeddings = self.encode(batch)
        return embeddings, self.scores(embeddings)

    def encode(self, batch: StudyBatch) -> Embeddings:
        with self.inference():
            embeddings = self.network.vision(batch.to(self.network.bias.device, non_blocking=True))
        for study, sound in zip(batch.studies, embeddings.studies.isfinite().all(1).tolist(), strict=True):
            if not sound:
                raise _damaged(f"{study.record.where}: its vector is" if study.record else "the study's vector is")
        return embeddings

    def scores(self, embeddings: Embeddings) -> Tensor:
        if not self.inferer.texts:
            return torch.empty(len(embeddings.lengths), 0)
        with self.inference():
            return _finite(self.inferer.prompt_scores(embeddings, self.network))

    def maps(self, embeddings: Embeddings) -> tuple[Tensor, Tensor]:
        """For one study, each label's score and its attention (labels, tokens)."""
        with self.inference():
            ((scores, maps),) = self.network.attend(embeddings, self.inferer.vectors(self.network))
        return _finite(self.inferer.by_label(scores)), self.inferer.by_label(maps).float().cpu()


def _finite(scores: Tensor) -> Tensor:
    if not (scores := scores.float().cpu()).isfinite().all():
        raise _damaged("the scores are")
    return scores


def _damaged(what: str) -> ValueError:
    return ValueError(f"{what} not finite, so the model's weights are damaged. Copy or train it again.")
