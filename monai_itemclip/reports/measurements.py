"""Sentences that only give the size of an organ, of which ultrasound reports are full."""

import re

from .lexicon import NEUTRAL, WORDS, kinds_of, pattern

_USUAL = [(pattern(names), limits) for names, limits in WORDS["usual_sizes"].items()]
_LENGTHS = re.compile(
    r"(?<![\d.,])((?:\d{1,4}(?:[.,]\d{1,2})? ?[x\u00d7] ?){0,2}\d{1,4}(?:[.,]\d{1,2})?) ?(mm|cm)\b(?!/)"
)
_QUANTITY = re.compile(r"\d ?(?:mm|cm|ml|cc|g|kg|bpm|beats|weeks?|w)\b|\b(?:afi|index|ratio|psv|edd|(?:per)?centile)\b")
_CENTILE = re.compile(r"\b(\d\d?)(?:st|nd|rd|th)? (?:per)?centile")
_SPEEDS = re.compile(r"(?<![\d.])(\d{1,3})(?:\.\d)? ?cm/s")
_HEART_RATE = re.compile(r"\bfo?etal heart\D{0,30}(\d{2,3}) ?(?:bpm|beats)")


def is_measurement(text: str) -> bool:
    """Whether `text` gives numbers for normal anatomy, and no word on what they mean."""
    return kinds_of(text) <= NEUTRAL and bool(_QUANTITY.search(text.lower())) and "rads" not in text.lower()


def is_unusual(text: str) -> bool:
    """Whether `text` gives a size outside the usual range without calling it normal."""
    return is_measurement(text) and "normal" not in text and is_usual(text) is False


def is_usual(text: str) -> bool | None:
    """Whether a measurement is in the usual range; None where none is known."""
    text = text.lower()
    if rate := _HEART_RATE.search(text):
        return 110 <= int(rate[1]) <= 160
    if centile := _CENTILE.search(text):
        return None if 10 <= int(centile[1]) <= 90 else False
    if "carotid" in text or re.search(r"\b[ice]ca\b", text):
        return all(int(speed) < 125 for speed in _SPEEDS.findall(text)) if _SPEEDS.search(text) else None
    lengths = [
        max(float(number.replace(",", ".")) for number in re.findall(r"[\d.,]+", numbers)) * (10 if unit == "cm" else 1)
        for numbers, unit in _LENGTHS.findall(text)
    ]
    for names, limits in _USUAL:
        if lengths and names.search(text):
            return all(limits[0] <= length <= limits[1] for length in lengths) if limits else None
    return None
