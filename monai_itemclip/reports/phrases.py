"""A sentence cut at its commas and conjunctions, and each piece judged alone."""

import re
from dataclasses import dataclass

from .cues import Says, judge
from .lexicon import CUE, NEUTRAL, SITE, SIZE, Kind, is_abnormal, kind_of, kinds_of, pattern

_JOINT = re.compile(
    r"(?=[ ,;:()\u2014]|\b[a-z])(?:(?<!\d),|,(?!\d)|[;()]|:(?= )| [-\u2013\u2014]+ (?!\d+ ?[mc]m)|\u2014| / |"
    + pattern(rf"""{CUE.turn.pattern}|and(?!/or)|as well as|(?:for )?which|so|therefore|(?=with)
        (?<!consistent )(?<!compatible )(?<!keeping )(?<!compared )(?<!comparison )(?<!together )(?<!correlate )
        (?<!correlation )(?<!discussed )(?<!presents )(?<!presenting )(?<!presented )(?<!evaluated )with""").pattern
    + r"|(?<= )(?=(?:without|w/o|there (?:is|are|was|were)|recommend|suggest follow) ))",
    re.IGNORECASE,
)
_STARTS_ANEW = pattern(rf"{CUE.qualifier.pattern}|large|\d[\d.]* ?[mc]m|(?:left|right) [a-z]+ [a-z]+")
_RUN_ON = re.compile(f"([a-z]+) (?={_STARTS_ANEW.pattern} [a-z])")
_NOUN = re.compile(r"(?<!ed)(?<!ic)(?<!al)(?<!ve)(?<!ar)(?<!ng)(?<!nt)(?<!se)(?<!us)$")
_ANSWER = re.compile(r"(?:no|none|nil|negative|absent|not)(?: (?:seen|present|identified|detected|noted))?\.?")
_COURSE_OF = re.compile(rf"\b(?:no|without) .*\b(?:change|difference|increase|decrease).*{CUE.property.pattern}$")


@dataclass(slots=True)
class Phrase:
    joint: str  # what comes before it, as written
    text: str
    lower: str
    says: Says
    kinds: frozenset[Kind]

    def has(self, cue: re.Pattern[str]) -> bool:
        return cue.search(self.lower) is not None

    def opens_with(self, cue: re.Pattern[str]) -> bool:
        return cue.match(self.lower) is not None

    @property
    def abnormal(self) -> bool:
        return Kind.FINDING in self.kinds

    @property
    def link(self) -> str:
        return self.joint.strip().lower()

    @property
    def idle(self) -> bool:
        """Whether it only names anatomy or properties, and states nothing of them."""
        sized = Kind.ORGAN in self.kinds and self.has(SIZE)
        placed = self.kinds & SITE and re.search(r"\b(?:is|are) (?:above|below|over|in|within|on) ", self.lower)
        return self.kinds <= NEUTRAL and not ((sized or placed) and not self.has(CUE.frame))

    @property
    def listed(self) -> bool:
        """Whether it may be the next member of a list."""
        return self.link in (",", "and", ", and", "as well as", "(", ")", "),", ") and")


def split_phrases(sentence: str) -> list[Phrase]:
    phrases: list[Phrase] = []
    start = end = 0  # of the joint before the next phrase
    for at, to in [*(match.span() for match in _JOINT.finditer(sentence)), (len(sentence), len(sentence))]:
        text = sentence[end:at].strip()
        if any(map(str.isalnum, text)):
            joint = sentence[start : sentence.index(text, end)]
            if phrases and _completes(phrases[-1], joint.strip().lower(), text.lower()):
                question = phrases.pop()
                joint, whole = question.joint, question.text + joint + text
            else:
                whole = text
            for part in _split_run_on(whole):
                phrases.append(Phrase(joint, part, part.lower(), judge(part.lower()), kinds_of(part)))
                joint = "; "
            start = sentence.index(text, end) + len(text)
        end = to
    return phrases


def _completes(before: Phrase, link: str, text: str) -> bool:
    """Whether `text` is the rest of a phrase: "hemorrhage: none", "no change in the size and shape of the mass"."""
    if len(before.lower) > 300:
        return False
    if link in (":", "-", "\u2013"):
        return bool(_ANSWER.fullmatch(text))
    return link in (",", "and", ", and") and bool(before.has(_COURSE_OF) and CUE.property.match(text))


def _split_run_on(text: str) -> list[str]:
    """Dictation loses stops: "no effusion small pneumothorax"."""
    lower = text.lower()
    if lower.startswith("no ") and len(lower) == len(text):
        for match in _RUN_ON.finditer(lower):
            noun = kind_of(match[1]) is Kind.FINDING and (
                _NOUN.search(match[1]) or match[1] in ("hydrocephalus", "disease", "thrombus")
            )
            if (noun or CUE.verb.fullmatch(match[1])) and is_abnormal(lower[match.end() : match.end() + 200]):
                return [text[: match.end() - 1], text[match.end() :]]
    return [text]
