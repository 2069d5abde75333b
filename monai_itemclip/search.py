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
from .engines.scorer import Scored
from .files import PathLike
from .model import Model, checked_prompts
from .readers.files import extension, format_of, without_clutter
from .readers.series import Skipped
from .records import Record, SeriesSource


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
        for records, embeddings, _ in self._scored([]):
            studies += [record.study for record in records]
            vectors.append(F.normalize(embeddings.studies.float()).cpu().numpy())
        return studies, np.concatenate(vectors)

    def search(self, prompts: str | Sequence[str], top: int = 10) -> dict[str, list[tuple[str, float]]]:
        """{prompt: [(study, score), ...]}, best first. The scores are those of `Model.score`."""
        if top < 1:
            raise ValueError(f"expected top to be 1 or more, found {top}")
        best: dict[str, list[tuple[float, str]]] = {prompt: [] for prompt in checked_prompts(prompts)}
        for records, _, scores in self._scored(list(best)):
            for heap, own in zip(best.values(), scores.T.tolist(), strict=True):
                for score, record in zip(own, records, strict=True):
                    (heapq.heappush if len(heap) < top else heapq.heappushpop)(heap, (score, record.study))
        return {prompt: [(study, score) for score, study in sorted(heap)[::-1]] for prompt, heap in best.items()}

    def _scored(self, texts: Sequence[str]) -> Iterator[Scored]:
        scorer = self.model.scorer(texts)
        self.unreadable = scorer.unreadable
        return scorer.run(tqdm(self.batches, "Encoding", disable=None))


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
