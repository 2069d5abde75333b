"""What is left of a sentence when its normal, negated and advisory clauses are gone."""

import re
from dataclasses import dataclass
from functools import lru_cache

from .cues import Says, names_finding
from .lexicon import CUE, NEUTRAL, SITE, SIZE, UNSIDED, Kind, kind_of, kinds_of, sides_of, words_of
from .phrases import Phrase, split_phrases
from .scope import drop_resolved, keep_attached, keep_ellipsis, spread_backward, spread_forward

_SIGNATURE = re.compile(r", (?:M\.?D|D\.?O|FRCR|MBBS|RDMS|PhD)\b|\b[Ss]igned\b|\bDr\b")


@dataclass(frozen=True, slots=True)
class Reading:
    finding: str  # empty if it holds none
    reassures: bool  # it states that something is normal or absent


@lru_cache(maxsize=1024)
def site_of(text: str) -> str:
    """The first organ or side that `text` names as a place, not as the "left pleural" of "left pleural effusion"."""
    run: list[str] = []
    for word in [*re.findall(r"[^\W_]+", text), "."]:
        kind = kind_of(word.lower())
        if kind in SITE or (run and word.lower() in ("of", "the")) or word in ("L", "R"):
            run.append(word)
            continue
        while run and run[-1].lower() in ("of", "the"):
            run.pop()
        site = " ".join(run)
        if kinds_of(site) & {Kind.SIDE, Kind.ORGAN} and (
            word == "." or kind in (Kind.PLAIN, Kind.NUMBER) or CUE.verb.fullmatch(word.lower())
        ):
            return site
        run = []
    return ""


def _join(phrases: list[Phrase]) -> str:
    text, gap = "", False
    for phrase in phrases:
        if phrase.says is Says.FINDING:
            text += ("" if not text else ", " if gap and not phrase.link.isalpha() else phrase.joint) + phrase.text
        gap = phrase.says is not Says.FINDING
    return text + ")" * max(0, text.count("(") - text.count(")"))


def _with_site(text: str, first: Phrase, dropped: list[Phrase]) -> str:
    """Give back the site that a dropped clause named: "The left kidney is normal apart from a cyst"."""
    site = next(
        (site for phrase in dropped[::-1] if phrase.says is not Says.HISTORY and (site := site_of(phrase.text))), ""
    )
    organs = {word for word in words_of(text) if kind_of(word) is Kind.ORGAN}
    if not site or CUE.unplaced.search(text.lower()):
        return text
    if sides_of(text):  # "the right ICA is patent and the left is occluded"
        organ = " ".join(word for word in site.split() if not sides_of(word))
        return f"{organ}: {text}" if organ and not organs and sides_of(site) else text
    bound = CUE.exception.search(first.link) or first.link in ("with", ", with") or first.opens_with(CUE.verb)
    follows = first.link.strip(",;") or first.has(CUE.focal) or first.lower.endswith(("ed", "ic", "ed.", "ic."))
    same_organ = sides_of(site) and (bound or organs <= set(words_of(site))) and not organs & UNSIDED
    return f"{site}: {text}" if (same_organ if organs else bound or follows) else text


def is_signature(sentence: str) -> bool:
    return bool(_SIGNATURE.search(sentence)) and not kinds_of(sentence) & {Kind.FINDING, Kind.SIDE, Kind.ORGAN}


@lru_cache(maxsize=4096)  # templates repeat their sentences from report to report
def read_sentence(sentence: str, *, advice: bool = False) -> Reading:
    """The abnormal part of one sentence. Under a heading of `advice`, only what plainly tells of one counts."""
    if is_signature(sentence):
        return Reading("", False)
    phrases = split_phrases(sentence)
    if advice:
        for phrase in phrases:
            if phrase.says is Says.NOTHING_YET and not names_finding(phrase.lower):
                phrase.says = Says.ADVICE
    keep_ellipsis(phrases)
    drop_resolved(phrases)
    reassures = any(map(_reassures, phrases))
    stated = any(phrase.says is Says.FINDING for phrase in phrases)
    spread_forward(phrases)
    spread_backward(phrases)
    if all(
        phrase.says is not Says.FINDING and (phrase.says is not Says.NOTHING_YET or _is_filler(phrase))
        for phrase in phrases
    ):
        return Reading("", reassures)
    for phrase in phrases:
        if phrase.says is Says.NOTHING_YET:
            phrase.says = Says.FINDING
    keep_attached(phrases)
    if all(phrase.says is Says.FINDING for phrase in phrases):
        return Reading(sentence, reassures)
    first = next(place for place, phrase in enumerate(phrases) if phrase.says is Says.FINDING)
    if all(phrase.idle and not phrase.has(SIZE) for phrase in phrases if phrase.says is Says.FINDING) and not stated:
        return Reading("", reassures)  # what is left of a list of places
    return Reading(_with_site(_join(phrases), phrases[first], phrases[:first]), reassures)


def _reassures(phrase: Phrase) -> bool:
    if phrase.says is Says.DENIAL:  # "no new lesion" and "no change" leave open what was there before
        relative = re.search(
            r"\b(?:new|other|additional|further|interval|change|difference|without contrast)\b", phrase.lower
        )
        named = phrase.abnormal or phrase.has(CUE.content) or re.search(r"finding|process|patholog", phrase.lower)
        return bool(named and not relative)
    if phrase.says is Says.NORMAL:
        return phrase.lower.strip(".") not in ("no", "none", "nil")
    return phrase.says is Says.ABSENCE or (phrase.says is Says.DESCRIPTION and bool(phrase.kinds & SITE))


def _is_filler(phrase: Phrase) -> bool:
    """Whether a phrase only frames others: "in the lung window", "CT head"."""
    if (
        not phrase.kinds <= NEUTRAL
        or (not phrase.idle and not phrase.has(SIZE))
        or (phrase.has(SIZE) and not re.search(r"slice|section|images", phrase.lower))
    ):
        return False
    framing = phrase.has(CUE.examination) or phrase.opens_with(CUE.place)
    return bool(
        framing
        or (phrase.kinds <= {Kind.PLAIN, Kind.NUMBER} and not re.search(r"rads|%|rate|\d", phrase.lower))
        or phrase.kinds == {Kind.NUMBER}
    )
