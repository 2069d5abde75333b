"""Many studies, a few at a time: their vectors, and the best matches for a text."""

import heapq
import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch.nn.functional as F
from tqdm import tqdm

from .data import StudyDataset, read_manifest, study_batches
from .data.manifest import refuse
from .files import PathLike
from .metrics.base import finite
from .model import Model, checked_prompts
from .readers.files import extension, format_of, without_clutter
from .readers.series import Skipped
from .records import Record, SeriesSource
from .structures import Embeddings


class Archive:
    """The studies of a manifest, of a folder with a manifest.jsonl, or else each file and subfolder of a folder.

    After `embed` or `search`, `unreadable` lists the studies that were left out, with reasons.
    """

    def __init__(
        self, model: Model, path: PathLike, batch_size: int = 2, workers: int = 0, cache_dir: PathLike | None = None
    ) -> None:
        path = Path(path)
        listed = not path.is_dir() or (path / "manifest.jsonl").exists()
        self.model, self.records = model, read_manifest(path) if listed else _folder_records(path)
        self.batches = study_batches(StudyDataset(self.records, model.loader, cache_dir), None, batch_size, workers)
        self.unreadable: list[tuple[Record, str]] = []

    def embed(self) -> tuple[list[str], np.ndarray]:
        """The ids, and the (studies, embedding) global vectors at length 1."""
        studies, vectors = [], []
        with self.model.inference():
            for names, embeddings in self._encoded():
                studies += names
                vectors.append(F.normalize(finite(embeddings.studies).float()).cpu().numpy())
        return studies, np.concatenate(vectors)

    def search(self, prompts: str | Sequence[str], top: int = 10) -> dict[str, list[tuple[str, float]]]:
        """{prompt: [(study, score), ...]}, best first. The scores are those of `Model.score`."""
        if top < 1:
            raise ValueError(f"expected top to be 1 or more, found {top}")
        best: dict[str, list[tuple[float, str]]] = {prompt: [] for prompt in checked_prompts(prompts)}
        with self.model.inference():
            texts = self.model.network.text(list(best))
            for names, embeddings in self._encoded():
                scores = finite(self.model.network.similarity(embeddings, texts)).T.tolist()
                for heap, own in zip(best.values(), scores, strict=True):
                    for match in zip(own, names, strict=True):
                        (heapq.heappush if len(heap) < top else heapq.heappushpop)(heap, match)
        return {prompt: [(study, score) for score, study in sorted(heap)[::-1]] for prompt, heap in best.items()}

    def _encoded(self) -> Iterator[tuple[list[str], Embeddings]]:
        self.unreadable = []
        for batch in tqdm(self.batches, "Encoding", disable=None):
            self.unreadable += batch.unreadable
            if len(batch):
                studies = [record.study for record in batch.records]
                yield studies, self.model.network.vision(batch.to(self.model.device))
        if len(self.unreadable) == len(self.records):
            refuse([f"{record.where}: {reason}" for record, reason in self.unreadable])


def _folder_records(folder: Path) -> list[Record]:
    skipped, root = Skipped(), os.path.abspath(folder)
    paths = []
    for path in without_clutter(sorted(os.path.join(root, name) for name in os.listdir(root)), root, skipped):
        if os.path.isdir(path) or format_of(path) != "dicom":
            paths.append(path)
        elif extension(path):
            raise ValueError(
                f"{folder} holds DICOM files, which may be the slices of one study or many studies. "
                "Put each study in a subfolder, or make a data set with `monai-itemclip index`."
            )
        else:
            skipped.add("neither a study's folder nor a scan, by its name", path)
    if not paths:
        raise ValueError(f"{folder} holds no studies; expected a manifest.jsonl, or a file or subfolder for each")
    for line in skipped.lines():
        warnings.warn(f"Skipped, {line}", stacklevel=3)
    return [Record(os.path.basename(path), (SeriesSource(path),)) for path in paths]
