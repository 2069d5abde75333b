"""From a caption to the taxonomy's labels that it asserts."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from ..reports.lexicon import pattern
from .taxonomy import Taxonomy, words

Label = tuple[str, str]

_SEEN = "seen|identified|detected|present|noted|observed|evident|visible|visuali[sz]ed|demonstrated|appreciated|found"
_BE = "is|are|was|were"
_SENTENCE_END = re.compile(r"\.(?!\d)|[;!?\n]")
_TOKEN = re.compile(r"[^\W_]+|[,:]")
# A denial reaches neither forward nor back across one of these.
_TURN = pattern(f"""but|however|although|though|yet|whereas|while|except|apart from|aside from|other than|besides
    |which|there|(?<!consistent )(?<!compatible )with|and (?:an?|the|{_BE}|has|shows)|(?<=, )(?:an?|the|just|only)
    |(?:in|within|inside|around|behind|from|of) (?:the|this|these)|(?:in|within|inside|around|behind) an?""")
_DENIES_WHAT_FOLLOWS = pattern("no|not|without|neither|nor|negative for|absence of|absent|lacks?|lacking|free of")
_DENIES_WHAT_PRECEDES = pattern(
    rf"(?:not|no longer)(?: \w+ly| be| been)? (?:{_SEEN})|(?:{_BE}|been) (?:absent|excluded|ruled out)"
    r"|(?:absent|resolved|(?<=: )(?:none|no|negative))(?= ,| and |$)"
)
# These look like a denial and leave the finding standing.
_IDLE = pattern(
    r"(?:no|without)(?: significant| interval)* (?:changed?|growth|increase in size)|not only|no doubt"
    r"|(?:not|cannot)(?: be| been| \w+ly)* (?:excluded?|ruled? out|changed)"
)
_LIST_GOES_ON = pattern(f"or|nor|and|{_SEEN}")
_STATED = pattern(f"{_SEEN}|{_BE}|shows?|has")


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
        found = {label for sentence in sentences for label in self._labels(_TOKEN.findall(sentence))}
        found |= {self.taxonomy.parents[label] for label in found if label in self.taxonomy.parents}
        others = {kind for kind, _ in found - self.alone}
        attributes: dict[str, list[str]] = {}
        for kind, label in found:
            if (kind, label) not in self.alone or kind not in others:
                attributes.setdefault(kind, []).append(label)
        return self.taxonomy.resolve(attributes)

    def _labels(self, tokens: list[str]) -> Iterator[Label]:
        denied, start = _denied(tokens), 0
        while start < len(tokens):
            runs = (tuple(tokens[start : start + length]) for length in range(self.longest, 0, -1))
            if (phrase := next((run for run in runs if run in self.meanings), None)) is None:
                start += 1
                continue
            label, opposite = self.meanings[phrase]
            site = label is not None and self.taxonomy.types[label[0]].get("site")
            if denied[start] and not site and not _DENIES_WHAT_FOLLOWS.fullmatch(phrase[0]):
                # "No well-defined mass" says nothing of a margin, as "not well-defined" does.
                negated = {"not", "non"}.intersection(tokens[max(0, start - 2) : start])
                label = opposite if label is None or negated else None
            if label is not None:
                yield label
            start += len(phrase)


def _denied(tokens: list[str]) -> list[bool]:
    """For each token of a sentence, whether a denial covers it."""
    text = _IDLE.sub(lambda idle: " ".join("_" for _ in idle[0].split()), " ".join(tokens))
    flags: list[bool] = []
    starts = [0, *(turn.start() for turn in _TURN.finditer(text)), len(text)]
    for start, end in pairwise(starts):
        flags += _denied_in_clause(text[start:end].strip())
    for place, token in enumerate(tokens[:-1]):
        flags[place + 1] |= token == "non"
    return flags


def _denied_in_clause(clause: str) -> list[bool]:
    def place(offset: int) -> int:
        return clause.count(" ", 0, offset)

    tokens = clause.split()
    flags = [False] * len(tokens)
    backward = list(_DENIES_WHAT_PRECEDES.finditer(clause))
    for cue in backward:
        # Back through a list of subjects, but not into a statement of its own: "a cyst is seen, septa are absent".
        before = clause[: cue.start()]
        listed = re.search(" (?:and|or) ", before.rpartition(",")[2]) and not before.endswith(": ")
        joints = [0, *(joint.end() for joint in re.finditer(", |and |or ", before))]
        stated = max((verb.end() for verb in _STATED.finditer(before, 0, joints[-1])), default=0)
        first = min(joint for joint in joints if joint >= stated) if listed else before.rfind(",") + 1
        flags[place(first) : place(cue.start())] = [True] * (place(cue.start()) - place(first))
    for cue in _DENIES_WHAT_FOLLOWS.finditer(clause):
        if any(other.start() <= cue.start() < other.end() for other in backward):
            continue
        # Past a comma only in a list: "no septa, debris or shadowing", and not "no septa, anechoic".
        rest = clause[cue.end() :].partition(":")[0]
        head, _, tail = rest.partition(",")
        goes_on = _LIST_GOES_ON.search(tail) and not _LIST_GOES_ON.search(head) and cue[0] != "not"
        reach = re.split(" and ", head)[0] if cue[0] == "not" else rest if goes_on else head
        first, count = place(cue.end()) + 1, len(reach.split())
        flags[first : first + count] = [True] * count
    return flags
