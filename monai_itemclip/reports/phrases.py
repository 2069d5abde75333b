"""A sentence cut at its commas and conjunctions, and each piece judged alone."""

import re
from dataclasses import dataclass

from .cues import VERB, Says, judge
from .lexicon import NEUTRAL, SITE, SIZE, Kind, kind_of, kinds_of, pattern

_TURNS = """but|however|although|though|yet|whereas|while|except(?: for)?|apart from|aside from|other than|besides
    |with the exception of|save for|only|despite|otherwise"""
TURN = pattern(_TURNS)
_JOINT = re.compile(
    r"(?=[ ,;:()\u2014]|\b[a-z])(?:(?<!\d),|,(?!\d)|[;()]|:(?= )| [-\u2013\u2014]+ (?!\d+ ?[mc]m)|\u2014| / |"
    + pattern(rf"""{_TURNS}|and(?!/or)|as well as|(?:for )?which|so|therefore|(?=with)
        (?<!consistent )(?<!compatible )(?<!keeping )(?<!compared )(?<!comparison )(?<!together )(?<!correlate )
        (?<!correlation )(?<!discussed )(?<!presents )(?<!presenting )(?<!presented )(?<!evaluated )with""").pattern
    + r"|(?<= )(?=(?:without|w/o|there (?:is|are|was|were)|recommend|suggest follow) ))",
    re.IGNORECASE,
)
_QUALIFIER = r"""small|tiny|mild|mildly|moderate|severe|minimal|slight|trace|marked|extensive|old|chronic|stable
    |unchanged|persistent|known|multiple|several|few|some|scattered|probable|possible|likely|incidental|residual|a|an"""
# How a new assertion starts, where a list of things denied would go on with a bare noun.
ASSERTS = pattern(rf"{_QUALIFIER}|the|there|this|it|left|right|lt|rt|bilateral|just|again|now|still|\d+")
_RUN_ON = re.compile(
    r"([a-z]+) (?=" + pattern(rf"{_QUALIFIER}|large|\d[\d.]* ?[mc]m|(?:left|right) [a-z]+ [a-z]+").pattern + " [a-z])"
)
_NOUN = re.compile(r"(?<!ed)(?<!ic)(?<!al)(?<!ve)(?<!ar)(?<!ng)(?<!nt)(?<!se)(?<!us)$")
_ANSWER = re.compile(r"(?:no|none|nil|negative|absent|not)(?: (?:seen|present|identified|detected|noted))?\.?")
_FRAME = pattern(r"evaluated|examined|as far as|included|entering|compared|when")
_PROPERTY = pattern(r"(?:the )?(?:size|number|shape|appearance|extent|morphology|volume|dimension|signal|density)s?")
_COURSE_OF = re.compile(rf"\b(?:no|without) .*\b(?:change|difference|increase|decrease).*{_PROPERTY.pattern}$")
OR = pattern("or|nor")
CONTENT = pattern("fluid|air|gas|blood|nodes?|enhancement|enhancing|follicles?|changes?|glass|fatty|absent")


@dataclass(slots=True)
class Phrase:
    joint: str  # what comes before it, as written
    text: str
    lower: str
    says: Says
    kinds: frozenset[Kind]

    @property
    def link(self) -> str:
        return self.joint.strip().lower()

    @property
    def idle(self) -> bool:
        """Whether it only names anatomy or properties, and states nothing of them."""
        sized = Kind.ORGAN in self.kinds and SIZE.search(self.lower)
        placed = self.kinds & SITE and re.search(r"\b(?:is|are) (?:above|below|over|in|within|on) ", self.lower)
        return self.kinds <= NEUTRAL and not ((sized or placed) and not _FRAME.search(self.lower))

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
    return link in (",", "and", ", and") and bool(_COURSE_OF.search(before.lower) and _PROPERTY.match(text))


def _split_run_on(text: str) -> list[str]:
    """Dictation loses stops: "no effusion small pneumothorax"."""
    lower = text.lower()
    if lower.startswith("no ") and len(lower) == len(text):
        for match in _RUN_ON.finditer(lower):
            noun = kind_of(match[1]) is Kind.FINDING and (
                _NOUN.search(match[1]) or match[1] in ("hydrocephalus", "disease", "thrombus")
            )
            if (noun or VERB.fullmatch(match[1])) and Kind.FINDING in kinds_of(lower[match.end() : match.end() + 200]):
                return [text[: match.end() - 1], text[match.end() :]]
    return [text]
