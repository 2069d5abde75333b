"""How far a "no", a "normal" or a "recommended" reaches among the phrases of a sentence."""

import re
from functools import partial
from itertools import pairwise, takewhile

from .cues import Says, judge
from .lexicon import CUE, NEUTRAL, SITE, SIZE, Kind, kinds_of, sides_of, words_of
from .negation import Form, covered, find_negation
from .phrases import Phrase, split_phrases

_DROPPED_WITH_NEIGHBOURS = {Says.NORMAL, Says.DESCRIPTION, Says.ADVICE, Says.ASIDE, Says.DENIAL, Says.ABSENCE}
_REACHES = {Form.DENIAL: Says.DENIAL, Form.LACK: Says.DENIAL, Form.ABSENCE: Says.ABSENCE, Form.RESOLVED: Says.ABSENCE}


def denied_spans(sentence: str) -> list[range]:
    """The characters of a lower-case sentence that it denies, even where that is a finding ("no flow")."""
    if not CUE.negating.search(sentence):
        return []
    phrases, own = split_phrases(sentence), {}
    for place, phrase in enumerate(phrases):
        phrase.says = Says.NOTHING_YET
        if negation := find_negation(phrase.lower):
            own[place] = range(0) if phrase.has(CUE.hedge) else covered(negation)
            phrase.says = _REACHES.get(negation.form, Says.FINDING) if own[place] else Says.FINDING
    spread_forward(phrases)
    followers, closed = set(), False
    for place, phrase in reversed(list(enumerate(phrases))):
        member = phrase.says is Says.DENIAL and phrase.listed and place not in own
        # A caption may be commas alone ("cyst, no septa, anechoic, oval"), so only a list that closes is denied.
        if closed := member and (closed or phrase.link != "," or _closes(phrase)):
            followers.add(place)
    spread_backward(phrases)
    spans, start = [], 0
    for place, phrase in enumerate(phrases):
        start = sentence.index(phrase.text, start)
        if place in own:
            spans.append(range(start + own[place].start, start + own[place].stop))
        elif place in followers or phrase.says is Says.ABSENCE:
            spans.append(range(start, start + len(CUE.within.split(phrase.text)[0])))
        start += len(phrase.text)
    return spans


def spread_forward(phrases: list[Phrase]) -> None:
    """Carry "no", advice and history through the list that follows them."""
    place = 0
    while place < len(phrases):
        head, end = phrases[place], place + 1
        if head.says is Says.DENIAL and end < len(phrases) and _describes_the_denied(phrases[end]):
            phrases[end].says = Says.DENIAL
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


def _describes_the_denied(phrase: Phrase) -> bool:
    """As in "no mass with distinct borders"."""
    unsure = phrase.abnormal or phrase.opens_with(CUE.asserts) or phrase.has(CUE.content)
    return phrase.link == "with" and phrase.says is Says.NOTHING_YET and not unsure


def _closes(phrase: Phrase) -> bool:
    return phrase.has(CUE.either) or phrase.has(CUE.verb)


def _may_follow(head: Phrase, phrase: Phrase) -> bool:
    if not (phrase.listed or phrase.link == "with"):
        return False
    harmless = phrase.kinds <= NEUTRAL | {Kind.OPEN} and not phrase.has(CUE.content)
    if head.says is Says.DENIAL:
        if phrase.link == "with":
            return phrase.idle
        return phrase.idle or not (phrase.opens_with(CUE.asserts) or phrase.has(SIZE))
    if head.says is Says.HISTORY:
        bare = not phrase.has(CUE.verb) and not phrase.has(CUE.place) and not phrase.opens_with(CUE.asserts)
        return bare and (phrase.link == "and" or not phrase.abnormal)
    if head.says in (Says.ADVICE, Says.ASIDE):
        return harmless or (not phrase.abnormal and not phrase.kinds & SITE and not phrase.has(CUE.content))
    if head.says in (Says.NORMAL, Says.DESCRIPTION):  # "normal in size, shape and signal"
        property_alone = len(words_of(phrase.lower)) < 4 and harmless and not phrase.opens_with(CUE.asserts)
        return phrase.idle or (
            property_alone
            and bool(re.search(r"signal|densit|vascularity|perfusion|diffusion", phrase.lower))
            and not re.search(r"high|low", phrase.lower)
        )
    return False


def _denied(head: Phrase, members: list[Phrase]) -> list[Phrase]:
    """Those of the phrases after "no ..." that it governs. A comma alone may as well start a finding."""
    after = re.split(r"\b(?:no|without)\b", head.lower, maxsplit=1)[-1]
    complete = CUE.verb.search(after) or (
        CUE.either.search(after) and not any(member.has(CUE.either) for member in members)
    )
    sites = next((count for count, member in enumerate(members) if not member.kinds <= NEUTRAL), len(members))
    if complete or sites == len(members):
        harmless = all(
            not member.abnormal
            and not member.has(CUE.verb)
            and not member.has(CUE.content)
            and Kind.UNKNOWN not in member.kinds
            for member in members
        )
        return members if harmless else members[:sites]
    last = members[-1]
    if last.has(CUE.either):
        return members
    if last.has(CUE.verb):  # "no mass, nodule and cyst were detected"
        own = re.search(
            r"\b(?:is|are) (?!seen|observed|detected|identified)|\b(?:present|noted|persists?|remains?|has|shows?)\b",
            last.lower,
        )
        joined = (
            not own
            and not CUE.place.search(after)
            and (last.link != "," or len(members) > 1 or "detected" in last.lower)
        )
        return members if joined or (not own and not last.abnormal) else members[:sites]
    bare = all(not member.has(CUE.place) and Kind.SIDE not in member.kinds for member in members)
    short = all(len(words_of(member.lower)) < 3 for member in members)
    return members if bare and (last.link in ("and", "(") or (len(members) > 1 and short)) else members[:sites]


def spread_backward(phrases: list[Phrase]) -> None:
    """Carry "are normal" and "were not seen" back through the subjects before them."""
    head: Phrase | None = None
    coordinated = False
    for place in reversed(range(len(phrases))):
        phrase = phrases[place]
        if phrase.says is not Says.NOTHING_YET:
            head, coordinated = phrase if phrase.says in _DROPPED_WITH_NEIGHBOURS else None, False
            continue
        after = phrases[place + 1] if head else None
        if head and after:
            coordinated |= "and" in after.link or after.has(CUE.either)
            if _is_subject(phrase, after, head, coordinated):
                phrase.says = head.says
                continue
        head = None


def drop_resolved(phrases: list[Phrase]) -> None:
    """Join a subject to its verb in "the nodule, which was seen before, is not seen in this study"."""
    for subject, aside, verb in zip(phrases, phrases[1:], phrases[2:], strict=False):
        alone = not subject.has(CUE.verb) and subject.says is aside.says is Says.NOTHING_YET
        if alone and aside.link.endswith("which") and verb.opens_with(CUE.gone):
            subject.says = aside.says = verb.says = Says.ABSENCE


def _is_subject(phrase: Phrase, after: Phrase, head: Phrase, coordinated: bool) -> bool:
    if after.link == ":":  # "Hemorrhage: none", "Diffusion: normal"
        answer = head.lower.strip(".")
        return (
            phrase.kinds <= NEUTRAL | {Kind.OPEN}
            or not _names_something(answer)
            or bool(set(words_of(phrase.lower)) & set(words_of(answer)))
        ) and not phrase.has(SIZE)
    if phrase.kinds <= NEUTRAL and not phrase.idle:  # "the spleen measures 10 cm and is normal"
        about_size = head.opens_with(CUE.verb) or re.match(r"(?:within )?normal(?: limits| size|\W*$)", head.lower)
        return head.says is Says.NORMAL and Kind.ORGAN not in head.kinds and bool(about_size)
    if phrase.kinds <= NEUTRAL:
        return not CUE.turn.search(after.link) and not (
            phrase.has(SIZE) and head.says not in (Says.NORMAL, Says.DESCRIPTION)
        )
    if not after.listed or phrase.has(CUE.verb) or phrase.has(SIZE):
        return False
    if head.says is Says.ABSENCE:
        return (
            coordinated
            and not phrase.opens_with(CUE.asserts)
            and not phrase.has(CUE.place)
            and not head.lower.startswith("the ")
        )
    if phrase.abnormal:
        return False
    if head.says in (Says.ADVICE, Says.ASIDE):
        return (
            not phrase.kinds & SITE
            and not phrase.has(CUE.content)
            and (coordinated or Kind.UNKNOWN not in phrase.kinds)
        )
    if head.says is Says.DENIAL:
        return False
    plural = re.search(r"\b(?:are|were|appear|have)\b", head.lower)
    qualified = phrase.has(CUE.place) or (
        re.match(r"(?!the |left |right |bilateral )", phrase.lower) and phrase.opens_with(CUE.asserts)
    )
    known = Kind.UNKNOWN not in phrase.kinds and not phrase.has(CUE.content)
    return bool(head.has(CUE.copula) and not qualified and (known or (coordinated and plural)))


def _names_something(answer: str) -> bool:
    return bool(kinds_of(answer) - {Kind.PLAIN})


def keep_ellipsis(phrases: list[Phrase]) -> None:
    """Keep both halves of "no effusion on the right, present on the left"."""
    for before, phrase in pairwise(phrases):
        other = CUE.other_side.match(phrase.lower)
        if other and sides_of(before.text) and not (other[1] and before.says in (Says.DENIAL, Says.ABSENCE)):
            before.says = phrase.says = Says.FINDING


def keep_attached(phrases: list[Phrase]) -> None:
    """Keep what belongs to a finding although, taken alone, it would be dropped."""
    for place, (before, phrase) in enumerate(pairwise(phrases), 1):
        if before.says is not Says.FINDING or phrase.says in (Says.FINDING, Says.ADVICE):
            continue
        attached = phrase.link in ("", "with", "which", ", which", ", with") or phrase.lower.startswith("without")
        attached = attached and not phrase.lower.startswith("there")
        run = [phrase, *takewhile(partial(_goes_with, phrase), phrases[place + 1 : place + 10])]
        if phrase.says is Says.DESCRIPTION:
            keep = attached or (Kind.ORGAN not in phrase.kinds and ";" not in phrase.link)
        elif phrase.says is Says.NORMAL and "but" in phrase.link:  # "enlarged but otherwise normal spleen"
            keep = not before.kinds & SITE and not phrase.has(CUE.verb)
        else:  # "a nodule without calcification in the left lobe"
            keep = any(map(_is_placed, run)) and (attached or bool(run[-1].opens_with(CUE.place) and run[-1].idle))
        for member in run if keep else []:
            member.says = Says.FINDING


def _goes_with(head: Phrase, phrase: Phrase) -> bool:
    listed = head.says is Says.DENIAL and phrase.has(CUE.either)
    return phrase.listed and bool(listed or (phrase.says is head.says and judge(phrase.lower) is Says.NOTHING_YET))


def _is_placed(phrase: Phrase) -> bool:
    return bool(sides_of(phrase.text) or phrase.has(SIZE) or (phrase.has(CUE.place) and phrase.kinds & SITE))
