"""The words and cues of radiology reports. They are listed in lexicon.toml and cues.toml."""

import re
from enum import IntEnum, auto
from functools import lru_cache
from types import SimpleNamespace

from ..files import packaged_toml


def vocabulary(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _unwrapped(text: str) -> str:
    """A regular expression whose line breaks are layout, and whose other spaces are literal."""
    return re.sub(r"(?m)^ +|\n", "", text)


def pattern(text: str) -> re.Pattern[str]:
    """Whole-word alternatives, for lower-case text."""
    return re.compile(rf"\b(?:{_unwrapped(text)})(?![a-z])")


def _expanded(cue: str) -> str:
    return re.sub(r"\{([a-z_]+)\}", lambda name: _expanded(_CUES["cues"][name[1]]), _unwrapped(cue))


WORDS, _CUES = packaged_toml("reports/lexicon.toml"), packaged_toml("reports/cues.toml")
CUE = SimpleNamespace({name: pattern(_expanded(cue)) for name, cue in _CUES["cues"].items()})
SECTIONS = {name: _unwrapped(headings) for name, headings in _CUES["sections"].items()}


class Kind(IntEnum):
    FINDING = auto()  # abnormal unless negated
    SIDE = auto()
    ORGAN = auto()
    PART = auto()  # of an organ, or a direction: "pole", "upper"
    PLAIN = auto()  # grammar, properties ("size") and the examination itself
    NUMBER = auto()
    OPEN = auto()  # English, and normal or not by its context: "fluid", "signal"
    UNKNOWN = auto()


SIDES = {"left": "left", "lt": "left", "right": "right", "rt": "right"}
SIDES |= dict.fromkeys(vocabulary(WORDS["both_sides"]), "both")
UNSIDED, FOREIGN = vocabulary(WORDS["unsided"]), vocabulary(WORDS["foreign"])
_LISTED = {
    Kind.ORGAN: UNSIDED - {"other"} | vocabulary(WORDS["organs"]),
    Kind.PART: vocabulary(WORDS["parts"]),
    Kind.PLAIN: vocabulary(WORDS["plain"]),
    Kind.OPEN: vocabulary(WORDS["open"]),
}
_FINDING_WORDS, _NOT_FINDINGS = vocabulary(WORDS["findings"]), vocabulary(WORDS["not_findings"])
_FINDING_STEMS = re.compile(_unwrapped(WORDS["finding_stems"]))
_FINDING_ENDINGS = re.compile(f"(?:{_unwrapped(WORDS['finding_endings'])})$")
_WORD = re.compile(r"[^\W\d_]+|\d+(?:\.\d+)?")


@lru_cache(maxsize=1024)  # one text is asked about many times in a row
def words_of(text: str) -> tuple[str, ...]:
    return tuple(_WORD.findall(text.lower()))


@lru_cache(maxsize=65536)
def kind_of(word: str) -> Kind:
    if word[0].isdigit():
        return Kind.NUMBER
    if word in SIDES:
        return Kind.SIDE
    if word in _FINDING_WORDS:
        return Kind.FINDING
    for form in (word, word.removesuffix("s"), word.removesuffix("es")):
        for kind, words in _LISTED.items():
            if form in words:
                return kind
    if word in _NOT_FINDINGS:
        return Kind.OPEN
    if _FINDING_STEMS.match(word) or _FINDING_ENDINGS.search(word) or word.removesuffix("s") in _FINDING_WORDS:
        return Kind.FINDING
    return Kind.UNKNOWN


@lru_cache(maxsize=1024)
def kinds_of(text: str) -> frozenset[Kind]:
    return frozenset(map(kind_of, words_of(text)))


def is_abnormal(text: str) -> bool:
    return Kind.FINDING in kinds_of(text)


_SIDE_LETTER = re.compile(r"(?<![\w/-])([LR])(?=[.)]? [A-Za-z]{2}|$)|\b([LR])(?:[UML]L|ICA|MCA)\b")


@lru_cache(maxsize=1024)
def sides_of(text: str) -> frozenset[str]:
    """Those that `text` names of "left", "right" and "both"."""
    letters = _SIDE_LETTER.findall(text) if "L" in text or "R" in text else []
    sides = [SIDES[word] for word in SIDES.keys() & words_of(text)]
    return frozenset(sides + ["left" if "L" in match else "right" for match in letters])


SITE = frozenset({Kind.SIDE, Kind.ORGAN, Kind.PART})
NEUTRAL = SITE | {Kind.PLAIN, Kind.NUMBER}
SIZE = re.compile(r"\d ?(?:mm|cm|ml|cc|millimet|centimet)")
