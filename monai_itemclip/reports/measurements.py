"""Sentences that only give the size of an organ, of which ultrasound reports are full."""

import re

from .lexicon import NEUTRAL, kinds_of, pattern

# Round adult ranges for the longest dimension, in millimetres. They only decide that a number is not worth an
# item; one outside them, or of anything else, is kept. The first match applies.
_USUAL = [
    (pattern(names), low, high)
    for names, low, high in [
        (r"gall ?bladder\W+wall", 0, 3),
        ("wall|cortex|cortical|parenchymal?|pelvis|artery|vein|ureter", 0, -1),
        ("cbd|common (?:bile )?duct", 0, 6),
        ("kidneys?", 90, 130),
        ("spleen", 60, 120),
        ("liver", 100, 160),
        ("isthmus", 1, 5),
        ("thyroid", 35, 60),
        ("uterus", 50, 90),
        ("ovary|ovaries", 15, 40),
        ("testis|testes|testicles?", 30, 50),
        ("aorta", 10, 29),
    ]
]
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
    for names, low, high in _USUAL:
        if lengths and names.search(text):
            return all(low <= length <= high for length in lengths) if high > 0 else None
    return None
