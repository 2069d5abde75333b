"""Folding an impression into the findings that it repeats."""

import re
from dataclasses import dataclass

from .lexicon import CUE, SITE, WORDS, Kind, kind_of, pattern, sides_of, vocabulary, words_of

_COMPARED = 100  # findings that an impression is held against, which keeps the time linear

_LISTS = WORDS["repeats"]
_SAME = {word: group[0] for group in map(str.split, _LISTS["synonyms"]) for word in group}
_PHRASES = [(pattern(names), same) for names, same in _LISTS["phrases"].items()]
_EMPTY, _MEANT = vocabulary(_LISTS["idle"]), vocabulary(_LISTS["meant"])
_GRADES = list(map(vocabulary, _LISTS["grades"]))
_CONTRASTS = [*map(vocabulary, _LISTS["places"]), *_GRADES]
_MODIFIERS = vocabulary("stable unchanged simple benign").union(*_GRADES)


@dataclass(frozen=True, slots=True)
class _Gist:
    words: tuple[str, ...]
    sides: frozenset[str]
    plurals: frozenset[str]

    @staticmethod
    def of(text: str) -> _Gist:
        lower = text.lower()
        for names, same in _PHRASES:
            lower = names.sub(same, lower)
        words, plurals = [], set()
        for word in words_of(lower):
            kind = kind_of(word)
            if word in _EMPTY or (kind is Kind.PLAIN and word not in _MEANT | {"mm", "cm"}):
                continue
            single = re.sub(r"(?<=ss)es$|(?<![siu])s$", "", word)
            words.append(_SAME.get(word) or _SAME.get(single, single))
            if single != word and kind is Kind.FINDING:
                plurals.add(words[-1])
        return _Gist(tuple(words), frozenset(sides_of(text)), frozenset(plurals))

    def covers(self, other: _Gist, *, loosely: bool = False) -> bool:
        """Whether `other` says nothing more than this; `loosely`, nothing but a grade, an age or the organ."""
        mine, theirs = set(self.words), set(other.words)
        if not theirs or (other.sides and other.sides != self.sides) or not other.plurals <= self.plurals:
            return False
        if any(mine & group and theirs & group and mine & group != theirs & group for group in _CONTRASTS):
            return False
        if len(other.sides) > 1:  # word order is all that tells which finding is on which side
            return self.words == other.words
        extra = {word for word in theirs - mine if kind_of(word) is not Kind.SIDE}
        if loosely and Kind.ORGAN not in map(kind_of, mine):
            extra = {word for word in extra if kind_of(word) is not Kind.ORGAN}
        return extra <= _MODIFIERS if loosely else not extra


def merge(findings: list[str], impressions: list[str]) -> list[str]:
    """The findings, and what the impressions add to them. No word that tells something is lost."""
    items = list(dict.fromkeys(findings))
    gists = [_Gist.of(item) for item in items[:_COMPARED]] if impressions else []
    for text in dict.fromkeys(impressions):
        gist = _Gist.of(text)
        if any(known.covers(gist) for known in gists):
            continue
        link = CUE.diagnosis.search(text.lower())
        head, tail = (_Gist.of(text[: link.start()]), _Gist.of(text[link.start() :])) if link else (gist, None)
        fuller = [
            place
            for place, known in enumerate(gists)
            if known.sides == gist.sides and gist.covers(known) and _one_lesion(gist, known)
        ]
        same = [
            place for place, known in enumerate(gists) if known.sides == gist.sides and known.covers(head, loosely=True)
        ]
        elsewhere = tail and any(kind_of(word) in SITE and word not in head.words for word in tail.words)
        if len(fuller) == 1:
            items[fuller[0]], gists[fuller[0]] = text, gist
        elif len(same) == 1 and not elsewhere and len(items[same[0]]) < 1000:
            items[same[0]] = f"{items[same[0]].rstrip('.')}; {text}"
            gists[same[0]] = _Gist.of(items[same[0]])
        else:
            items.append(text)
    return list(dict.fromkeys(items))


def _one_lesion(full: _Gist, brief: _Gist) -> bool:
    another = {"second", "another", "additional", "further", "new", "separate"} & (set(full.words) - set(brief.words))
    return not another and any(kind_of(word) is Kind.FINDING for word in brief.words)
