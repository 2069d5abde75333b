"""A free-text radiology report as the list of its abnormal findings."""

import re
from collections import Counter

from .clauses import Reading, is_signature, read_sentence, site_of
from .identifiers import with_plain_names, without_identifiers
from .layout import Sentence, split_report
from .lexicon import CUE, FOREIGN, SITE, UNSIDED, Kind, kind_of, kinds_of, sides_of, words_of
from .measurements import is_measurement, is_usual
from .repeats import merge

MAX_REPORT_CHARACTERS = 100_000  # a long report has 10,000

_REMEDY = "Give the report in English, or its findings as a JSON list."
_ELLIPTICAL = re.compile(
    r"(?:(?:the|a|an|that|it|one|there|is|has|but|on|in|left|right|side|sided|still|now|only|present|seen|persists?"
    r"|remains?|unchanged|stable|new|larger|smaller|increased|decreased|tiny|trace|minimal|small|mild|moderate|large"
    r"|severe|mm|cm|[\d.]+)(?: |$))+"
)


def itemize(text: str) -> list[str]:
    """The abnormal findings of an English report, in its own words. The list is empty for a normal report.

    Titled and labelled names, dates and record numbers are left out.

    Raises:
        ValueError: if the report is too long, is not English, or neither names a finding nor says that
            anything is normal.

    >>> itemize("LEFT BREAST: No mass, but a 6 mm cyst. RIGHT BREAST: Normal.")
    ['LEFT BREAST: a 6 mm cyst.']
    """
    if not isinstance(text, str):
        raise ValueError(f"expected the text of a report, found {type(text).__name__}.")
    if len(text) > MAX_REPORT_CHARACTERS:
        raise ValueError(
            f"the report has {len(text):,} characters, over the limit of {MAX_REPORT_CHARACTERS:,}. "
            "Give one report at a time."
        )
    if not text.strip():
        raise ValueError(f"the report is empty. {_REMEDY}")
    sentences = list(split_report(with_plain_names(text)))
    readings = [read_sentence(found.text, advice=found.section in ("advice", "title")) for found in sentences]
    reassuring = [found for found, reading in zip(sentences, readings, strict=True) if reading.reassures]
    findings, impressions = _collect(sentences, readings)
    items = list(filter(None, map(without_identifiers, merge(findings, impressions))))
    # Sizes with no known range are left to the radiologist's conclusion.
    if any(map(_concludes, reassuring)) and all(is_measurement(item) and is_usual(item) is None for item in items):
        items = []
    _check_readable(sentences, items, any(found.section != "title" for found in reassuring))
    return items


def _collect(sentences: list[Sentence], readings: list[Reading]) -> tuple[list[str], list[str]]:
    """The items of the findings and those of the impression, each with the site that was named before it."""
    findings: list[str] = []
    impressions: list[str] = []
    examined = topic = before = ""
    started = follows_item = False
    organ = "thyroid" if sentences and "thyroid" in sentences[0].text.lower() else ""  # whose lobes are measured
    for sentence, reading in zip(sentences, readings, strict=True):
        items = findings if sentence.section == "findings" else impressions
        if sentence.opens_paragraph:
            topic, before, follows_item = "", "", False
        found = _with_subject(reading.finding, sentence.text, before)
        pronoun = CUE.pronoun.match(found.lower()) and not kinds_of(found) & {Kind.SIDE, Kind.ORGAN}
        if pronoun and follows_item and len(items[-1]) < 1000:
            items[-1] += f" {found}"
        elif found:
            site = sentence.heading or (site_of(before) if pronoun else "") or (topic if _goes_on(found) else "")
            item = _placed(found, site or examined)
            follows_item = not (
                is_measurement(item) and is_usual(f"{organ} {item}" if "lobe" in item.lower() else item)
            )
            if follows_item:
                items.append(item)
        else:
            follows_item = False
        started = started or bool(found or reading.reassures)
        if not started and not examined:
            examined = _examined_side(sentence)
        kinds, before = kinds_of(sentence.text), sentence.text
        if kinds & {Kind.SIDE, Kind.ORGAN}:
            topic = _topic(sentence.text) if Kind.SIDE in kinds else ""
    return findings, impressions


def _with_subject(finding: str, sentence: str, before: str) -> str:
    """Name what "small on the left" leaves unsaid after "no effusion on the right"."""
    if len(sides := sides_of(finding)) != 1 or not _ELLIPTICAL.fullmatch(" ".join(words_of(finding))):
        return finding
    for earlier in (sentence.partition(finding.rstrip("."))[0], before):
        named = [word for word in words_of(earlier) if kind_of(word) is Kind.FINDING]
        if named and sides_of(earlier) - sides:
            return f"{named[-1]}: {finding}"
    return finding


def _concludes(sentence: Sentence) -> bool:
    """Whether a reassuring sentence speaks for the whole study."""
    lower = sentence.text.lower()
    return bool(CUE.all_well.search(lower) and (sentence.section == "impression" or CUE.whole_study.search(lower)))


def _placed(finding: str, site: str) -> str:
    """The finding with the site that was named only before it."""
    if not site:
        return finding
    sides, own = sides_of(site), sides_of(finding)
    said = set(words_of(finding))
    if said.issuperset(words_of(site)) or (sides and own and not sides & own):
        return finding
    return f"{site}: {finding}"


def _topic(text: str) -> str:
    """The sided organ that a sentence is about: "The left kidney measures 11 cm"."""
    if len(sides_of(text)) != 1 or not kinds_of(text[:30]) & {Kind.SIDE}:
        return ""
    site = site_of(text[:80])
    opens = site and text.lower().removeprefix("the ").startswith(site.lower())
    closed = re.search(r"\b(?:normal|unremarkable|clear|absent|removed)\W*$", text.lower()) and not re.search(
        r"\d", text
    )
    return site if opens and not closed and sides_of(site) - {"both"} else ""


def _goes_on(finding: str) -> bool:
    """Whether a finding names no site of its own, and is of a kind that lies within one."""
    within = CUE.inner_part.search(finding.lower()) or CUE.focal.search(finding.lower())
    return bool(within) and not kinds_of(finding) & {Kind.SIDE, Kind.ORGAN}


def _examined_side(sentence: Sentence) -> str:
    """The site in a title such as "Ultrasound of the left breast", if it has one side only."""
    lower = sentence.text.lower()
    if not (sentence.section == "title" or CUE.title.search(lower)) or "quadrant" in lower:
        return ""
    site = site_of(sentence.text)
    one_side = len(sides_of(sentence.text)) == 1 and sides_of(site) - {"both"}
    return site if one_side and not UNSIDED.intersection(words_of(lower)) else ""


def _is_foreign(text: str) -> bool:
    other_script = not text.isascii() and sum(letter.isalpha() and letter > "\u03ff" for letter in text) > 1
    return other_script or len(FOREIGN.intersection(words_of(text))) > 1


def _check_readable(sentences: list[Sentence], items: list[str], reassured: bool) -> None:
    body = [sentence for sentence in sentences if not is_signature(sentence.text)]
    words = [word for sentence in body for word in words_of(sentence.heading) + words_of(sentence.text)]
    kinds = Counter(map(kind_of, words))
    total = len(words) - kinds[Kind.NUMBER]
    known = 1 - kinds[Kind.UNKNOWN] / max(total, 1)
    foreign = sum(map(FOREIGN.__contains__, words))
    mixed = any(_is_foreign(sentence.text) for sentence in body)
    # To call a study normal takes more certainty than to pass on its words.
    if known < (0.5 if items else 0.7) or foreign > total / 10 or mixed:
        raise ValueError(f"the report does not read as English radiology. {_REMEDY}")
    if (
        items
        and not reassured
        and not any(
            kinds_of(item) & (SITE | {Kind.FINDING}) or re.search("(?i)rads|fluid|air|positive|centile", item)
            for item in items
        )
    ):
        raise ValueError(f"the report names no finding or organ that is known. {_REMEDY}")
    if not items and (not reassured or any(CUE.elsewhere.search(sentence.text.lower()) for sentence in sentences)):
        raise ValueError(
            "the report names no finding, and does not say that the study is normal. "
            "Give its final text, or its findings as a JSON list."
        )
