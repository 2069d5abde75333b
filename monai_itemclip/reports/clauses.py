"""What is left of a sentence when its normal, negated and advisory clauses are gone."""

from __future__ import annotations

import re
from dataclasses import dataclass

from .cues import COPULA, PLACE, VERB, Says, judge, names_finding
from .lexicon import NEUTRAL, SITE, SIZE, Kind, kind_of, kinds_of, pattern, sides_of, words_of

_TURNS = """but|however|although|though|yet|whereas|while|except(?: for)?|apart from|aside from|other than|besides
    |with the exception of|save for|only|despite|otherwise"""
_TURN = pattern(_TURNS)
_JOINT = re.compile(
    r"(?:(?<!\d),|,(?!\d)|[;()]|:(?= )| [-\u2013\u2014]+ (?!\d+ ?[mc]m)|\u2014|"
    + pattern(rf"""{_TURNS}|and(?!/or)|as well as|(?:for )?which|so|therefore
        |(?<!consistent )(?<!compatible )(?<!keeping )(?<!compared )(?<!comparison )(?<!together )(?<!correlate )
        (?<!correlation )(?<!discussed )(?<!presents )(?<!presenting )(?<!presented )(?<!evaluated )with""").pattern
    + r"|(?<= )(?=(?:without|w/o|there (?:is|are|was|were)|recommend|suggest follow) ))",
    re.IGNORECASE,
)
_EXCEPTION = pattern("except|apart from|aside from|other than|besides|exception|save for|only|despite")
_QUALIFIER = r"""small|tiny|mild|mildly|moderate|severe|minimal|slight|trace|marked|extensive|old|stable|unchanged
    |persistent|known|multiple|several|few|some|scattered|probable|possible|likely|incidental|residual|a|an"""
# How a new assertion starts, where a list of things denied would go on with a bare noun.
_ASSERTS = pattern(rf"{_QUALIFIER}|the|there|this|it|left|right|lt|rt|bilateral|just|again|now|still|\d+")
_RUN_ON = re.compile(
    r"([a-z]+) (?=" + pattern(rf"{_QUALIFIER}|large|\d[\d.]* ?[mc]m|(?:left|right) [a-z]+ [a-z]+").pattern + " [a-z])"
)
_NOUN = re.compile(r"(?<!ed)(?<!ic)(?<!al)(?<!ve)(?<!ar)(?<!ng)(?<!nt)(?<!se)(?<!us)$")
_OR = pattern("or|nor")
_DROPPED_WITH_NEIGHBOURS = {Says.NORMAL, Says.DESCRIPTION, Says.ADVICE, Says.ASIDE, Says.DENIAL, Says.ABSENCE}
_CONTENT = pattern("fluid|air|gas|blood|nodes?|enhancement|enhancing|follicles?|changes?|glass|fatty|absent")


@dataclass(slots=True)
class _Phrase:
    joint: str  # what comes before it, as written
    text: str
    lower: str
    says: Says
    kinds: set[Kind]

    @property
    def link(self) -> str:
        return self.joint.strip().lower()

    @property
    def listed(self) -> bool:
        """Whether it may be the next member of a list."""
        return self.link in (",", "and", ", and", "as well as", "(", ")", "),", ") and")


@dataclass(frozen=True, slots=True)
class Reading:
    findings: list[str]
    reassures: bool  # it states that something is normal or absent


def _phrases(sentence: str) -> list[_Phrase]:
    phrases: list[_Phrase] = []
    start = end = 0  # of the joint before the next phrase
    for at, to in [*(match.span() for match in _JOINT.finditer(sentence)), (len(sentence), len(sentence))]:
        text = sentence[end:at].strip()
        if any(map(str.isalnum, text)):
            joint = sentence[start : sentence.index(text, end)]
            for part in _split_run_on(text):
                phrases.append(_Phrase(joint, part, part.lower(), judge(part.lower()), kinds_of(part)))
                joint = "; "
            start = sentence.index(text, end) + len(text)
        end = to
    return phrases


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


def _spread_forward(phrases: list[_Phrase]) -> None:
    """Carry "no", advice and history through the list that follows them."""
    place = 0
    while place < len(phrases):
        head, end = phrases[place], place + 1
        while end < len(phrases) and phrases[end].says is Says.NOTHING_YET and _may_follow(head, phrases[end]):
            end += 1
            if head.says is Says.DENIAL and _closes(phrases[end - 1]) and not phrases[end - 1].kinds <= NEUTRAL:
                break
        members = phrases[place + 1 : end]
        if head.says is Says.DENIAL:
            members = _denied(head, members)
        for member in members:
            member.says = head.says
        place += 1 + len(members) if members else 1


def _closes(phrase: _Phrase) -> bool:
    return bool(_OR.search(phrase.lower) or VERB.search(phrase.lower))


def _may_follow(head: _Phrase, phrase: _Phrase) -> bool:
    if not (phrase.listed or phrase.link == "with"):
        return False
    harmless = phrase.kinds <= NEUTRAL | {Kind.OPEN} and not _CONTENT.search(phrase.lower)
    if head.says is Says.DENIAL:
        if phrase.link == "with":  # "no mass with distinct borders was seen"
            return Kind.FINDING not in phrase.kinds and not VERB.search(head.lower) and bool(VERB.search(phrase.lower))
        placed = phrase.kinds <= NEUTRAL and not re.search(r"\bmeasur|^the .* (?:is|are) ", phrase.lower)
        return placed or not (_ASSERTS.match(phrase.lower) or SIZE.search(phrase.lower))
    if head.says is Says.HISTORY:
        bare = not VERB.search(phrase.lower) and not PLACE.search(phrase.lower) and not _ASSERTS.match(phrase.lower)
        return bare and (phrase.link == "and" or Kind.FINDING not in phrase.kinds)
    if head.says in (Says.ADVICE, Says.ASIDE):
        return harmless or (
            Kind.FINDING not in phrase.kinds and not phrase.kinds & SITE and not _CONTENT.search(phrase.lower)
        )
    if head.says in (Says.NORMAL, Says.DESCRIPTION):  # "normal in size, shape and signal"
        property_alone = len(words_of(phrase.lower)) < 4 and harmless and not _ASSERTS.match(phrase.lower)
        return phrase.kinds <= NEUTRAL or (
            property_alone
            and bool(re.search(r"signal|densit|vascularity|perfusion|diffusion", phrase.lower))
            and not re.search(r"high|low", phrase.lower)
        )
    return False


def _denied(head: _Phrase, members: list[_Phrase]) -> list[_Phrase]:
    """Those of the phrases after "no ..." that it governs. A comma alone may as well start a finding."""
    after = re.split(r"\b(?:no|without)\b", head.lower, maxsplit=1)[-1]
    complete = bool(
        VERB.search(after) or (_OR.search(after) and not any(_OR.search(member.lower) for member in members))
    )
    sites = next((count for count, member in enumerate(members) if not member.kinds <= NEUTRAL), len(members))
    if complete or sites == len(members):
        lymph = all(
            Kind.FINDING not in member.kinds
            and not VERB.search(member.lower)
            and not _CONTENT.search(member.lower)
            and Kind.UNKNOWN not in member.kinds
            for member in members
        )
        return members if lymph else members[:sites]
    last = members[-1]
    if _OR.search(last.lower):
        return members
    if VERB.search(last.lower):  # "no mass, nodule and cyst were detected"
        own = re.search(
            r"\b(?:is|are) (?!seen|observed|detected|identified)|\b(?:present|noted|persists?|remains?|has|shows?)\b",
            last.lower,
        )
        joined = (
            not own and not PLACE.search(after) and (last.link != "," or len(members) > 1 or "detected" in last.lower)
        )
        return members if joined or (not own and Kind.FINDING not in last.kinds) else members[:sites]
    bare = all(not PLACE.search(member.lower) and Kind.SIDE not in member.kinds for member in members)
    short = all(len(words_of(member.lower)) < 3 for member in members)
    return members if bare and (last.link in ("and", "(") or (len(members) > 1 and short)) else members[:sites]


def _spread_backward(phrases: list[_Phrase]) -> None:
    """Carry "are normal" and "were not seen" back through the subjects before them."""
    head: _Phrase | None = None
    coordinated = False
    for place in reversed(range(len(phrases))):
        phrase = phrases[place]
        if phrase.says is not Says.NOTHING_YET:
            head, coordinated = phrase if phrase.says in _DROPPED_WITH_NEIGHBOURS else None, False
            continue
        after = phrases[place + 1] if head else None
        if head and after:
            coordinated |= "and" in after.link or bool(_OR.search(after.lower))
            if _is_subject(phrase, after, head, coordinated):
                phrase.says = head.says
                continue
        head = None


def _is_subject(phrase: _Phrase, after: _Phrase, head: _Phrase, coordinated: bool) -> bool:
    if after.link == ":":  # "Hemorrhage: none", "Diffusion: normal"
        answer = head.lower.strip(".")
        return (
            phrase.kinds <= NEUTRAL | {Kind.OPEN}
            or not _names_something(answer)
            or bool(set(words_of(phrase.lower)) & set(words_of(answer)))
        ) and not SIZE.search(phrase.lower)
    if phrase.kinds <= NEUTRAL:
        return not _TURN.search(after.link) and not (
            SIZE.search(phrase.lower) and head.says not in (Says.NORMAL, Says.DESCRIPTION)
        )
    if not after.listed or VERB.search(phrase.lower) or SIZE.search(phrase.lower):
        return False
    if head.says is Says.ABSENCE:
        return (
            coordinated
            and not _ASSERTS.match(phrase.lower)
            and not PLACE.search(phrase.lower)
            and not head.lower.startswith("the ")
        )
    if Kind.FINDING in phrase.kinds:
        return False
    if head.says in (Says.ADVICE, Says.ASIDE):
        return (
            not phrase.kinds & SITE
            and not _CONTENT.search(phrase.lower)
            and (coordinated or Kind.UNKNOWN not in phrase.kinds)
        )
    if head.says is Says.DENIAL:
        return False
    plural = re.search(r"\b(?:are|were|appear|have)\b", head.lower)
    qualified = (
        PLACE.search(phrase.lower)
        or re.match(r"(?!the |left |right |bilateral )", phrase.lower)
        and _ASSERTS.match(phrase.lower)
    )
    known = Kind.UNKNOWN not in phrase.kinds and not _CONTENT.search(phrase.lower)
    return bool(COPULA.search(head.lower) and not qualified and (known or (coordinated and plural)))


def _names_something(answer: str) -> bool:
    return bool(kinds_of(answer) - {Kind.PLAIN})


def _keep_attached(phrases: list[_Phrase]) -> None:
    """Keep what belongs to a finding although, taken alone, it would be dropped."""
    for before, phrase in zip(phrases, phrases[1:], strict=False):
        if before.says is not Says.FINDING or phrase.says is Says.FINDING:
            continue
        attached = phrase.link in ("", "with", "which", ", which") and not phrase.lower.startswith("there")
        placed = (
            sides_of(phrase.text) or SIZE.search(phrase.lower) or (PLACE.search(phrase.lower) and phrase.kinds & SITE)
        )
        if phrase.says is Says.DESCRIPTION:
            if attached or (Kind.ORGAN not in phrase.kinds and ";" not in phrase.link):
                phrase.says = Says.FINDING
        elif attached and placed and phrase.says is not Says.ADVICE:
            phrase.says = Says.FINDING  # "a nodule without calcification in the left lobe"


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
            word == "." or kind in (Kind.PLAIN, Kind.NUMBER) or VERB.fullmatch(word.lower())
        ):
            return site
        run = []
    return ""


def _join(phrases: list[_Phrase], dropped: list[_Phrase]) -> str:
    text, gap = "", False
    for phrase in phrases:
        if phrase.says is Says.FINDING:
            text += ("" if not text else ", " if gap and not phrase.link.isalpha() else phrase.joint) + phrase.text
        gap = phrase.says is not Says.FINDING
    text += ")" * max(0, text.count("(") - text.count(")"))
    text = re.sub(r"^there (?=[^ ]+$)", "", text)
    # "The left kidney is normal apart from a cyst" must not lose the kidney.
    if not sides_of(text):
        for phrase in reversed(dropped[-20:]):
            site = site_of(phrase.text) if phrase.says is not Says.HISTORY else ""
            if site:
                organs = {word for word in words_of(text) if kind_of(word) is Kind.ORGAN}
                first = next(found for found in phrases if found.says is Says.FINDING)
                bound = _EXCEPTION.search(first.link) or first.link in ("with", ", with") or VERB.match(first.lower)
                if (
                    not organs
                    or (bound and sides_of(site))
                    or (organs <= set(words_of(site)) and sides_of(site) and ";" not in first.link)
                ):
                    return f"{site}: {text}"
                break
    return text


def read_sentence(sentence: str, *, advice: bool = False) -> Reading:
    """The findings of one sentence. Under a heading of `advice`, only what plainly tells of one counts."""
    phrases = _phrases(sentence)
    if advice:
        for phrase in phrases:
            if phrase.says is Says.NOTHING_YET and not names_finding(phrase.lower):
                phrase.says = Says.ADVICE
    reassures = any(map(_reassures, phrases))
    _spread_forward(phrases)
    _spread_backward(phrases)
    if all(
        phrase.says is not Says.FINDING and (phrase.says is not Says.NOTHING_YET or _is_filler(phrase))
        for phrase in phrases
    ):
        return Reading([], reassures)
    for phrase in phrases:
        if phrase.says is Says.NOTHING_YET:
            phrase.says = Says.FINDING
    _keep_attached(phrases)
    if all(phrase.says is Says.FINDING for phrase in phrases):
        return Reading([sentence], reassures)
    first = next(place for place, phrase in enumerate(phrases) if phrase.says is Says.FINDING)
    return Reading([_join(phrases, phrases[:first])], reassures)


def _reassures(phrase: _Phrase) -> bool:
    if phrase.says is Says.DENIAL:  # "no new lesion" and "no change" leave open what was there before
        relative = re.search(r"\b(?:new|other|additional|further|interval|change|difference|contrast)\b", phrase.lower)
        named = (
            Kind.FINDING in phrase.kinds
            or _CONTENT.search(phrase.lower)
            or re.search(r"finding|process|patholog", phrase.lower)
        )
        return bool(named and not relative)
    if phrase.says is Says.NORMAL:
        return phrase.lower.strip(".") not in ("no", "none", "nil")
    return phrase.says is Says.ABSENCE or (phrase.says is Says.DESCRIPTION and bool(phrase.kinds & SITE))


_EXAMINATION = pattern("""ct|cta|mri?|mra|ultrasound|us|usg|sonogra\\w+|ultrasonogra\\w+|doppler|duplex|radiograph|x-?ray
    |mammogra\\w+|exam(?:ination|ined)?|study|scan|images|sections?|window|as far as|sequences?|contrast|evaluat\\w+""")


def _is_filler(phrase: _Phrase) -> bool:
    """Whether a phrase only frames others: "in the lung window", "CT head"."""
    if not phrase.kinds <= NEUTRAL or (
        SIZE.search(phrase.lower) and not re.search(r"slice|section|images", phrase.lower)
    ):
        return False
    framing = _EXAMINATION.search(phrase.lower) or PLACE.match(phrase.lower)
    return bool(
        framing
        or phrase.kinds <= {Kind.PLAIN, Kind.NUMBER}
        and not re.search(r"rads|%|rate|\d", phrase.lower)
        or phrase.kinds == {Kind.NUMBER}
    )
