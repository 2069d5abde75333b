"""What one phrase says, taken alone."""

import re
from enum import IntEnum, auto
from functools import lru_cache

from .lexicon import CUE, FOREIGN, NEUTRAL, SITE, SIZE, Kind, is_abnormal, kinds_of, words_of
from .measurements import is_unusual
from .negation import Form, find_negation, is_new, presupposes, still_there


class Says(IntEnum):
    FINDING = auto()
    NOTHING_YET = auto()  # no cue of its own: it takes its sense from its neighbours, or else is a finding
    DENIAL = auto()  # "no effusion", which may run on to the phrases after it
    ABSENCE = auto()  # "effusion is not seen", which may reach back
    NORMAL = auto()
    DESCRIPTION = auto()  # "smooth margins": normal of an organ, but part of the finding for a lesion
    ADVICE = auto()
    HISTORY = auto()
    ASIDE = auto()  # technique, comparison, signatures


_GRADED = re.compile(r"rads\W*(?:category\W*)?(?:tr)?[02-6]|^(?=.*%)(?!no |.*\bnormal).{0,200}\d ?%(?!ile)")


@lru_cache(maxsize=4096)
def judge(text: str) -> Says:
    """The sense of a lower-case phrase."""
    kinds = kinds_of(text)
    abnormal = Kind.FINDING in kinds
    if CUE.hedge.search(text) or not FOREIGN.isdisjoint(words_of(text)) or _GRADED.search(text) or is_unusual(text):
        return Says.FINDING
    if history := CUE.history.search(text):
        told = CUE.shows.search(text, history.end()) or is_abnormal(text[: history.start()]) or SIZE.search(text)
        return Says.FINDING if told else Says.HISTORY
    if (advice := CUE.advice.search(text)) and not CUE.denial.match(text):
        told = names_finding(text) or (abnormal and CUE.shows.search(text, advice.end()))
        return Says.FINDING if told else Says.ADVICE
    if not abnormal and CUE.clerical.search(text) and not kinds & {Kind.SIDE, Kind.ORGAN}:
        return Says.ASIDE
    if CUE.technique.search(text) and not CUE.normal.search(text) and not is_abnormal(CUE.technique.sub("", text)):
        physical = re.search(r"susceptibility|blooming|metal|comet|twinkl|ring[- ]down|extravas|leak|filling", text)
        if not physical and not (
            CUE.shows.search(text) and Kind.OPEN in kinds and not CUE.negated_verb.search(text) and "arti" not in text
        ):
            return Says.ASIDE
    match find_negation(text):
        case Form.RESOLVED, before, cue, _:
            return Says.FINDING if CUE.partly.search(before + cue) else Says.ABSENCE
        case Form.ABSENCE, subject, cue, rest:
            return _judge_absence(subject, cue, rest)
        case Form.DENIAL, subject, cue, denied:
            return _judge_denial(subject, cue, denied)
        case Form.NEGATED_VERB, subject, _, predicate:
            return _judge_not(subject, predicate)
    return _judge_affirmation(text, kinds)


def names_finding(text: str) -> bool:
    """Whether advice also tells of a finding, and not only of one to look for."""
    stated = CUE.purpose.split(text)[0]
    sought = re.search(r"\b(?:exclude|rule out|in terms of|if)\b", text)
    told = text[: sought.start()] if sought else text
    placed = SIZE.search(told) or Kind.SIDE in kinds_of(told) or re.search(r"\b(?:possible|probable|suspected)", told)
    return (
        is_abnormal(re.sub(r"\b(?:surgical|histopath\w+|pathology)", "", stated))
        or presupposes(told)
        or bool(placed and is_abnormal(told))
    )


def _judge_absence(subject: str, cue: str, rest: str) -> Says:
    if is_new(rest):
        return Says.FINDING
    if cue in ("none", "nil", "no", "negative") or cue.startswith("none"):
        return Says.FINDING if _lacks_vital(subject) else Says.NORMAL if not is_abnormal(subject) else Says.ABSENCE
    if re.search(r"\b(?:that|which|who)\b", subject[-20:]) or (
        is_abnormal(subject) and is_abnormal(rest) and CUE.verb.search(rest)
    ):
        return Says.FINDING
    if CUE.well_seen.search(cue):
        return Says.ASIDE if kinds_of(subject) <= NEUTRAL else Says.FINDING
    if is_abnormal(subject) and re.search(
        r"\bon (?:the )?(?:t1|t2|flair|dwi|ultrasound|us|mammo|ct|mri|unenh|non)", rest
    ):
        return Says.FINDING  # so it is seen by other means
    if "surgically" in subject or (kinds_of(subject) <= NEUTRAL and not re.search(r"patholog|finding|sign", subject)):
        return Says.FINDING  # an organ is missing
    head = CUE.place.split(subject, maxsplit=1)
    if _lacks_vital(subject) or still_there(subject) or (head[0] and head[1:] and presupposes(head[1])):
        return Says.FINDING
    return Says.ABSENCE


def _lacks_vital(text: str) -> bool:
    vital = CUE.vital.search(text)
    if not vital or is_abnormal(text[: vital.start()]) or CUE.excess.search(text, 0, vital.start()):
        return False
    after = text[vital.end() :]
    return (
        not CUE.place.search(text[: vital.start()].strip(), 1)
        and not is_abnormal(" ".join(after.split()[:1]))
        and not after.startswith(" of the mid")
    )


def _judge_denial(subject: str, cue: str, denied: str) -> Says:
    if is_abnormal(CUE.benign.sub("", subject)) or still_there(denied):
        return Says.FINDING
    if Kind.UNKNOWN in kinds_of(subject) and not kinds_of(subject) & SITE:
        return Says.FINDING
    if _lacks_vital(denied) and cue not in ("clear of", "free of"):
        return Says.FINDING
    if cue in ("absent", "absence of") and kinds_of(denied) <= NEUTRAL and "contrast" not in denied:
        return Says.FINDING
    if presupposes(denied) and not re.match(r" (?:evidence|sign|trace) of the", denied):
        return Says.FINDING
    if cue in ("without", "w/o") and not CUE.copula.search(subject) and not kinds_of(subject) <= NEUTRAL:
        return Says.FINDING  # "free fluid without septations"
    if (
        re.search(r"\b(?:fluid|air|gas|blood|nodes?|enhancement|density)\b", subject)
        and not CUE.place.match(subject)
        and not CUE.normal.search(subject)
    ):
        return Says.FINDING
    return Says.DENIAL


def _judge_not(subject: str, predicate: str) -> Says:
    if is_abnormal(subject) or not kinds_of(subject) <= NEUTRAL | {Kind.OPEN} or CUE.sound.search(predicate):
        return Says.FINDING
    if (
        _lacks_vital(predicate)
        or still_there(predicate)
        or presupposes(predicate)
        or re.search(r"\bcompress", predicate)
    ):
        return Says.FINDING
    if re.search(r"\b(?:fluid|air|gas|blood|enhancement)\b", subject) and "amniotic" not in subject:
        return Says.FINDING
    return Says.NORMAL if is_abnormal(predicate) and not CUE.shows.search(subject) else Says.FINDING


def _judge_affirmation(text: str, kinds: frozenset[Kind]) -> Says:
    if CUE.not_normal.search(text):
        return Says.FINDING
    normal, described = CUE.normal.search(text), CUE.description.search(text)
    cue = normal or described
    if not cue:
        return Says.NOTHING_YET
    if is_abnormal(CUE.benign.sub("", text)):
        return Says.FINDING
    before, after = text[: cue.start()], text[cue.end() :]
    predicate = CUE.copula.search(before) or CUE.copula.match(cue[0]) or not before.strip() or not words_of(after)
    if kinds <= NEUTRAL or (normal and (predicate or Kind.UNKNOWN not in kinds)):
        stray = (
            re.search(r"\b(?:free|pelvic|pleural|pericholecystic) (?:fluid|air|gas)\b", text)
            and "physiolog" not in text
        )
        return Says.FINDING if stray else Says.NORMAL if normal else Says.DESCRIPTION
    if (
        CUE.copula.search(before)
        and kinds_of(before) & SITE
        and kinds_of(after) <= NEUTRAL
        and not before.startswith("there")
    ):
        return Says.DESCRIPTION
    return Says.FINDING
