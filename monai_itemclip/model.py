"""A trained model, ready for questions."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from .data import StudyLoader
from .engines.inferer import ZeroShotInferer
from .engines.scorer import Scorer
from .files import PathLike
from .metrics import Calibration
from .networks import ItemCLIP
from .storage.model_file import read_model, write_model

if TYPE_CHECKING:
    from .explain import Explanation


class Model(nn.Module):
    """A network with the preprocessing that it was trained with.

    `precision` is "fp32", or "bf16" or "auto" to trade the third decimal of a score for speed.
    """

    def __init__(
        self, network: ItemCLIP, loader: StudyLoader, notes: dict[str, Any] | None = None, precision: str = "fp32"
    ) -> None:
        super().__init__()
        self.network, self.loader, self.notes, self.precision = network, loader, notes or {}, precision

    @property
    def device(self) -> torch.device:
        return self.network.bias.device

    def scorer(self, texts: Sequence[str] = ()) -> Scorer:
        """For any number of batches. Its scores have a column for each distinct text."""
        return Scorer(self.network, ZeroShotInferer({text: [text] for text in texts}), self.precision)

    def inference(self) -> AbstractContextManager[None]:
        """The mode and precision in which the network answers."""
        return self.scorer().inference()

    def score(self, scan: PathLike | Sequence[PathLike], prompts: str | Sequence[str]) -> dict[str, float]:
        """{prompt: TCSim}, from -1 to 1. `scan` is a file or a folder, or a list of them that make one study."""
        texts = checked_prompts(prompts)
        _, (scores,) = self.scorer(texts)(self.loader(scan))
        return dict(zip(texts, scores.tolist(), strict=True))

    def explain(
        self, scan: PathLike | Sequence[PathLike], prompts: str | Sequence[str] | Mapping[str, Sequence[str]]
    ) -> Explanation:
        """{prompt: a heatmap on each series' own grid}, with the scores, from one read and one encoding.

        Given as {label: [prompt, ...]}, each label has the mean score and the mean heatmap of its prompts.
        """
        from .explain import Explanation, with_scans  # here, so that scoring alone does not import them

        ensembles = prompts if isinstance(prompts, Mapping) else {text: [text] for text in checked_prompts(prompts)}
        inferer = ZeroShotInferer({label: checked_prompts(ensembles[label]) for label in checked_prompts([*ensembles])})
        scorer, calibration = Scorer(self.network, inferer, self.precision), Calibration.from_notes(self.notes)
        return Explanation(scorer, self.loader, with_scans(self.loader, scan), calibration)

    def forward(self, scan: PathLike | Sequence[PathLike], prompts: str | Sequence[str]) -> dict[str, float]:
        return self.score(scan, prompts)

    def save(self, path: PathLike) -> None:
        write_model(path, self.network, self.loader, self.notes)


def load(path: PathLike, device: torch.device | str = "cpu", precision: str = "fp32") -> Model:
    """Open a model.pt. It needs no hub and no config, and runs no code from the file."""
    return Model(*read_model(path), precision=precision).to(device).eval()


def checked_prompts(prompts: str | Sequence[str]) -> list[str]:
    texts = [prompts] if isinstance(prompts, str) else list(prompts)
    if not texts or not all(isinstance(text, str) and text.strip() for text in texts):
        raise ValueError(f'expected one or more prompts in words, such as ["glioma"], found {prompts!r}')
    return list(dict.fromkeys(texts))
