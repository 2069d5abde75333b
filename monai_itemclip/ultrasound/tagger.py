"""From a caption to the taxonomy's labels that it asserts."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ..reports.lexicon import CUE
from ..reports.scope import denied_spans
from .taxonomy import Taxonomy, words

Label = tuple[str, str]

_SENTENCE_END = re.compile(r"\.(?!\d)|[;!?\n]")
_TOKEN = re.compile(r"[^\W_]+|[,:]")


class _Meaning(NamedTuple):
    asserted: Label | None = None
    denied: Label | None = None


class Tagger:
    """Finds the longest phrases of a taxonomy in a text, and drops those that it denies.

    A site is never denied: "no mass in the liver" is still a picture of the liver, and so of the abdomen.

    >>> Tagger(read_taxonomy())("Oval nodule without calcification or flow.")
    {'diagnosis': ['nodule'], 'shape': ['oval'], 'vascularity': ['none']}
    """

    def __init__(self, taxonomy: Taxonomy) -> None:
        self.taxonomy = taxonomy
        self.meanings: dict[tuple[str, ...], _Meaning] = {}
        self.alone: set[Label] = set()
        for kind, entry in taxonomy.types.items():
            self.meanings |= {words(phrase): _Meaning() for phrase in entry.get("ignore", ())}
            self.alone |= {(kind, taxonomy.label(kind, name)) for name in entry.get("alone", ())}
            for label in entry["labels"]:
                self.meanings |= {words(phrase): _Meaning((kind, label)) for phrase in taxonomy.phrases(kind, label)}
            for name, phrases in entry.get("when_denied", {}).items():
                for phrase in map(words, phrases):
                    asserted = self.meanings.get(phrase, _Meaning()).asserted
                    self.meanings[phrase] = _Meaning(asserted, (kind, taxonomy.label(kind, name)))
        for (*start, last), meaning in list(self.meanings.items()):
            for ending in ("s", "es"):
                self.meanings.setdefault((*start, last + ending), meaning)
        self.longest = max(map(len, self.meanings))

    def __call__(self, text: str) -> dict[str, list[str]]:
        sentences = _SENTENCE_END.split(text.casefold().replace("n't", " not").replace("w/o", "without"))
        found = {label for sentence in sentences for label in self._labels(sentence)}
        found |= {self.taxonomy.parents[label] for label in found if label in self.taxonomy.parents}
        others = {kind for kind, _ in found - self.alone}
        attributes: dict[str, list[str]] = {}
        for kind, label in found:
            if (kind, label) not in self.alone or kind not in others:
                attributes.setdefault(kind, []).append(label)
        return self.taxonomy.resolve(attributes)

    def _labels(self, sentence: str) -> Iterator[Label]:
        matches, spans = list(_TOKEN.finditer(sentence)), denied_spans(sentence)
        tokens, start = [match[0] for match in matches], 0
        while start < len(tokens):
            runs = (tuple(tokens[start : start + length]) for length in range(self.longest, 0, -1))
            if (phrase := next((run for run in runs if run in self.meanings), None)) is None:
                start += 1
                continue
            label, opposite = self.meanings[phrase]
            site = label is not None and self.taxonomy.types[label[0]].get("site")
            denied = tokens[start - 1 : start] == ["non"] or any(matches[start].start() in span for span in spans)
            if denied and not site and not CUE.negating.fullmatch(phrase[0]):
                # "No well-defined mass" says nothing of a margin, as "not well-defined" does.
                negated = {"not", "non"}.intersection(tokens[max(0, start - 2) : start])
                label = opposite if label is None or negated else None
            if label is not None:
                yield label
            start += len(phrase)
