"""The negation in one phrase, and the words that it covers. scope.py carries it on to the phrases around."""

import re
from enum import Enum, auto
from typing import NamedTuple

from .lexicon import CUE, SIZE, Kind, is_abnormal, kinds_of

_DEFINITE = re.compile(CUE.definite.pattern + r"(?= ((?:[^ ]+ ?){1,7}))")


class Form(Enum):
    RESOLVED = auto()  # "the effusion has resolved"
    ABSENCE = auto()  # "effusion is not seen"
    DENIAL = auto()  # "no effusion"
    NEGATED_VERB = auto()  # "the heart is not enlarged"
    LACK = auto()  # "the mass lacks flow"


class Negation(NamedTuple):
    form: Form
    before: str
    cue: str
    after: str


def find_negation(text: str) -> Negation | None:
    """The cue that decides a lower-case phrase. Whether it is hedged is for the caller to ask."""
    if not CUE.negating.search(text):
        return None
    if cue := CUE.resolved.search(text):
        form = Form.RESOLVED
    elif (cue := CUE.absence.search(text)) and not (cue[0] == "absent" and CUE.denial.match(text, cue.start())):
        form = Form.ABSENCE
    elif (cue := CUE.denial.search(text)) and not text.startswith("no longer", cue.start()):
        form = Form.DENIAL
    elif cue := CUE.negated_verb.search(text):
        form = Form.NEGATED_VERB
    elif cue := CUE.lack.search(text):
        form = Form.LACK
    else:
        return None
    return Negation(form, text[: cue.start()], cue[0], text[cue.end() :])


def may_take_back(detail: str) -> bool:
    """Whether lower-case text has any word that could unsay a finding named before it."""
    return bool(CUE.negating.search(detail) or CUE.normal.search(detail))


def covered(negation: Negation) -> range:
    """The characters of its phrase that a negation denies: the thing itself, and not where it was looked for."""
    form, before, cue, after = negation
    if form is Form.RESOLVED and CUE.partly.search(before + cue):
        return range(0)
    if form is Form.ABSENCE and (is_new(after) or CUE.well_seen.search(cue)):
        return range(0)
    backward = form in (Form.RESOLVED, Form.ABSENCE) and not cue.endswith(" of")
    start, words = (0, before) if backward else (len(before + cue), after)
    if still_there(words):
        return range(0)
    place = CUE.within.search(words, 1)
    return range(start, start + (place.start() if place else len(words)))


def is_new(after: str) -> bool:
    """Whether what follows "was not seen" speaks only of an earlier study."""
    return bool(CUE.earlier.search(after)) and not re.search(r"\b(?:current|today|present|this|now|compared)\b", after)


def presupposes(text: str) -> bool:
    """Whether a finding is spoken of as existing, as in "... within the left frontal infarct"."""
    return any(is_abnormal(CUE.phrase_end.split(match[1])[0]) for match in _DEFINITE.finditer(text))


def still_there(denied: str) -> bool:
    """Whether it is only the course of a finding that is denied: "no change in the nodule"."""
    if course := CUE.course.search(denied):
        return not is_abnormal(denied[: course.start()]) and (
            bool(kinds_of(denied[course.end() :]) & {Kind.FINDING, Kind.UNKNOWN})
            or bool(
                SIZE.search(denied)
                or re.search(r"\b(?:fluid|nodes?|air|enhancement|densit\w+)\b", denied[course.end() :])
            )
        )
    amount = CUE.amount.search(denied)
    rest = denied[amount.end() :] if amount else ""
    sized = re.match(r" (?:was [a-z]+ )?(?:in|of) (?:the )?(?:size|number|volume|extent|amount)", rest)
    return is_abnormal(CUE.phrase_end.split(rest)[0] if not sized else rest) and bool(
        sized or rest.startswith((" of ", " in "))
    )
