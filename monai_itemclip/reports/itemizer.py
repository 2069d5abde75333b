"""A free-text radiology report as the list of its abnormal findings."""

from __future__ import annotations

import re

from .clauses import read_sentence, site_of
from .layout import Sentence, split_report
from .lexicon import FOREIGN, SITE, UNSIDED, Kind, kind_of, kinds_of, pattern, sides_of, words_of
from .measurements import is_measurement, is_usual
from .repeats import merge

MAX_REPORT_CHARACTERS = 100_000  # a long report has 10,000

_REMEDY = "Give the report in English, or its findings as a JSON list."
_REFERS_BACK = pattern(r"^(?:it|this|they|these)|its|within it|pole|interpolar|cortex|cortical|calyx|quadrant|o'clock")
_WITHIN_ORGAN = pattern(r"cysts?|nodules?|mass|lesions?|stones?|calcul(?:us|i)|hydro\w+|plaque|stenosis|thrombus|focus")
_TITLE = pattern(r"ultrasound|us|usg|sonogra\w+|ultrasonogra\w+|doppler|duplex|mri?|ct|mammogra\w+|radiograph|x-?ray")
_ELSEWHERE = pattern(
    r"see (?:the )?(?:addendum|[a-z ]{0,20}report)|non-?diagnostic|(?:report|addendum) (?:is )?(?:pending|to follow)"
)


def itemize(text: str) -> list[str]:
    """The abnormal findings of an English report, in its own words. The list is empty for a normal report.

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
    sentences = list(split_report(text))
    findings: list[str] = []
    impressions: list[str] = []
    unranged = set()  # measurements that may be normal or not
    reassured = concluded = False
    examined = topic = ""
    for sentence in sentences:
        reading = read_sentence(sentence.text, advice=sentence.section in ("advice", "title"))
        reassured |= reading.reassures and sentence.section != "title"
        concluded |= reading.reassures and _concludes(sentence)
        topic = "" if sentence.opens_paragraph else topic
        for found in reading.findings:
            item = _placed(found, sentence.heading or (topic if _goes_on(found, topic) else examined))
            if is_measurement(item):
                usual = is_usual(f"{examined} {item}" if "lobe" in item.lower() else item)
                if usual:
                    continue
                if usual is None:
                    unranged.add(item)
            (findings if sentence.section == "findings" else impressions).append(item)
        if not reading.findings and not findings and not reading.reassures and not examined:
            examined = _examined_side(sentence)
        topic = _topic(sentence.text) or ("" if kinds_of(sentence.text) & {Kind.SIDE, Kind.ORGAN} else topic)
    items = merge(findings, impressions)
    if concluded and unranged.issuperset(items):
        items = []
    _check_readable(sentences, items, reassured)
    return items


def _concludes(sentence: Sentence) -> bool:
    whole = re.search(
        r"\b(?:study|exam|examination|scan|ultrasound|sonogram|pregnancy)\b", sentence.text, re.IGNORECASE
    )
    return sentence.section == "impression" or bool(whole)


def _placed(finding: str, site: str) -> str:
    """The finding with the site that was named only before it."""
    sides, own = sides_of(site), sides_of(finding)
    said = set(words_of(finding))
    if not site or said.issuperset(words_of(site)) or (sides and own and not sides & own):
        return finding
    return f"{site}: {finding}"


def _topic(text: str) -> str:
    """The sided organ that a sentence is about: "The left kidney measures 11 cm"."""
    site = site_of(text)
    opens = site and text.lower().removeprefix("the ").startswith(site.lower())
    closed = re.search(r"\b(?:normal|unremarkable|clear|absent|removed)\W*$", text.lower()) and not re.search(
        r"\d", text
    )
    return site if opens and not closed and len(sides_of(text)) == 1 and sides_of(site) - {"both"} else ""


def _goes_on(finding: str, topic: str) -> bool:
    if not topic or kinds_of(finding) & {Kind.SIDE, Kind.ORGAN}:
        return False
    return bool(_REFERS_BACK.search(finding.lower()) or _WITHIN_ORGAN.search(finding.lower()))


def _examined_side(sentence: Sentence) -> str:
    """The site in a title such as "Ultrasound of the left breast", if it has one side only."""
    lower = sentence.text.lower()
    if not (sentence.section == "title" or _TITLE.search(lower)) or "quadrant" in lower:
        return ""
    site = site_of(sentence.text)
    one_side = len(sides_of(sentence.text)) == 1 and sides_of(site) - {"both"}
    return site if one_side and not UNSIDED.intersection(words_of(lower)) else ""


def _check_readable(sentences: list[Sentence], items: list[str], reassured: bool) -> None:
    words = [word for sentence in sentences for word in words_of(f"{sentence.heading} {sentence.text}")]
    kinds = [kind for kind in map(kind_of, words) if kind is not Kind.NUMBER]
    known = sum(kind is not Kind.UNKNOWN for kind in kinds) / max(len(kinds), 1)
    foreign = sum(word in FOREIGN or not word.isascii() for word in words)
    mixed = any(len(FOREIGN.intersection(words_of(sentence.text))) > 1 for sentence in sentences)
    # To call a study normal takes more certainty than to pass on its words.
    if kinds and (known < (0.5 if items else 0.7) or foreign > len(kinds) / 10 or mixed):
        raise ValueError(f"the report does not read as English radiology. {_REMEDY}")
    if items and not any(
        kinds_of(item) & (SITE | {Kind.FINDING}) or re.search("(?i)rads|fluid|air", item) for item in items
    ):
        raise ValueError(f"the report names no finding or organ that is known. {_REMEDY}")
    if not items and (not reassured or any(_ELSEWHERE.search(sentence.text.lower()) for sentence in sentences)):
        raise ValueError(
            "the report names no finding, and does not say that the study is normal. "
            "Give its final text, or its findings as a JSON list."
        )
