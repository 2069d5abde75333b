"""Which words of the reports a model may learn, so that it cannot be asked whether a name occurred."""

import functools
import itertools
import re
from collections.abc import Iterable
from importlib.resources import files
from typing import Any

from ..records import Record
from ..reports.lexicon import Kind, kind_of
from ..sides import swap_sides

MIN_PATIENTS, MIN_PATIENTS_IF_PUBLIC = 20, 2

_WORD = re.compile(r"[^\W\d_]+|\d+")
_UNSPACED = re.compile("[\u3040-\u30ff\u3400-\u9fff]+")  # Chinese and Japanese
_LISTED = frozenset(files(__package__).joinpath("vocabulary.txt").read_text("utf-8").split())
_EPONYMS = ("douglas", "willis")


class Vocabulary:
    """The words that enough patients share: 20, or 2 for a general word of radiology. It is never stored."""

    def __init__(self) -> None:
        self._shared: set[str] = set()
        self._rare: dict[str, set[str]] | None = None  # each word's patients, once there are records

    def count(self, records: Iterable[Record], normal_text: str) -> None:
        self._rare = self._rare or {}
        for record in records:
            for word in set(words(" ".join(record.findings) or normal_text)) - self._shared:
                patients = self._rare.setdefault(word, set())
                patients.add(record.patient or record.study)
                if len(patients) >= (MIN_PATIENTS_IF_PUBLIC if is_public(word) else MIN_PATIENTS):
                    self._shared |= {word, swap_sides(word) or word}  # mirroring writes the other side
                    del self._rare[word]

    def admits(self, word: str) -> bool:
        if self._rare is None and is_public(word):  # bare texts, of no known patient
            self._shared.add(word)
        return word in self._shared

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_rare": self._rare and {}}


def words(text: str, characters: bool = True) -> list[str]:
    """Where a script has no spaces, a "word" is a clause, so each character and each pair of them counts too."""
    found = _WORD.findall(text.lower())
    for run in _UNSPACED.findall(text) if characters else ():
        found += [*run, *map("".join, itertools.pairwise(run))]
    return found


@functools.lru_cache(maxsize=1 << 16)
def is_public(word: str) -> bool:
    """Whether a list in this package has the word. The lexicon knows findings by their endings, which names share."""
    listed = not _LISTED.isdisjoint((word, word.removesuffix("s"), word.removesuffix("es")))
    return listed or (kind_of(word) not in (Kind.FINDING, Kind.NUMBER, Kind.UNKNOWN) and word not in _EPONYMS)
