"""Training texts made from a study's findings. They rest on the words of reports, which transforms/ does not know."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from monai.config import KeysCollection

from ..reports.lexicon import NEUTRAL, kinds_of
from ..reports.negation import may_take_back
from ..sides import is_one_sided, swap_sides
from ..transforms.study import Data, RandomMapTransform


def joined(findings: Sequence[str]) -> str:
    """Findings as one text, a sentence each."""
    return " ".join(text if text.endswith((".", "!", "?")) else f"{text}." for text in findings)


def opposite_findings(report: Sequence[str]) -> dict[str, str | None]:
    """Each finding on the other side, if the whole report leaves that side empty.

    Whatever a report puts on the other side, or on none, may be the same thing in other words.

    >>> opposite_findings(["Left effusion."]), opposite_findings(["Left subdural haematoma.", "Right SDH."])
    ({'Left effusion.': 'Right effusion.'}, {})
    """
    return {text: swap_sides(text) for text in report if not kinds_of(text) <= NEUTRAL} if is_one_sided(report) else {}


def _unless_one_sided(texts: list[str], findings: Sequence[str]) -> list[str]:
    """`texts`, unless they lost all that may lie on the other side, which `PairSampler` would then take for empty."""
    return list(findings) if is_one_sided(texts) and not is_one_sided(findings) else texts


class DiverseSamplingd(RandomMapTransform):
    """Replace the findings by up to `count` texts, each of one to `longest` of them: consecutive, or drawn at random.

    This is ItemizedCLIP's diverse sampling for 2D pictures. A text that is drawn twice stands once.
    """

    def __init__(self, keys: KeysCollection = "findings", count: int = 6, longest: int = 3) -> None:
        super().__init__(keys)
        if count < 1 or longest < 1:
            raise ValueError(f"expected a count and a longest of 1 or more, found {count} and {longest}")
        self.count, self.longest = count, longest

    def __call__(self, data: Mapping[Hashable, Any]) -> Data:
        out = dict(data)
        for key in self.keys:
            if findings := data[key]:
                texts = list(dict.fromkeys(self._text(findings) for _ in range(self.count)))
                out[key] = _unless_one_sided(texts, findings)
        return out

    def _text(self, findings: Sequence[str]) -> str:
        length = self.R.randint(1, min(self.longest, len(findings)) + 1)
        if self.R.rand() < 0.5:
            start = self.R.randint(len(findings) - length + 1)
            return joined(findings[start : start + length])
        return joined([findings[index] for index in self.R.permutation(len(findings))[:length]])


class RandShortend(RandomMapTransform):
    """With probability `prob`, a finding loses the detail after its colon: "Skin thickening: 4 mm."

    A model then also learns the plain statement, which is what a prompt asks. A head that only names a site or a
    property keeps its detail ("Left breast: cyst"), and so does one that the detail denies ("Cyst: none") or, in
    words that are not known, may deny.
    """

    def __init__(self, keys: KeysCollection = "findings", prob: float = 0.7) -> None:
        super().__init__(keys, prob)

    def __call__(self, data: Mapping[Hashable, Any]) -> Data:
        short = {key: _unless_one_sided([self._shortened(text) for text in data[key]], data[key]) for key in self.keys}
        return {**data, **short}

    def _shortened(self, text: str) -> str:
        head, _, detail = text.partition(": ")
        true_alone = swap_sides(detail) and not kinds_of(head) <= NEUTRAL and not may_take_back(detail.lower())
        return joined([head]) if true_alone and self.R.rand() < self.prob else text
