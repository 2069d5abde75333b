"""What a text says about left and right, for augmentation that moves them and for negatives that swap them.

A text is trusted only if each of its words is in safe_words.txt. A word too few there costs an augmentation, whereas
a side that goes unnoticed is taught wrong.
"""

import re
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path

_OTHER = {"left": "right", "right": "left", "lt": "rt", "rt": "lt"}
# RT is also radiotherapy, so only "Rt" where a site's name must follow counts.
_SIDE = re.compile(
    r"(?<![a-z])(?:left|right)(?=(?:wards?|most)?(?![a-z]))"
    r"|(?:^|(?<=\bthe )|(?<=\bin ))(?-i:[LR]t)(?=\.? (?:frontal|pariet|temporal|occip|cereb|thalam|mca\b))",
    re.IGNORECASE,
)
# Safe words that together are not: "left" and "right" in another sense, one-sided sites, and shorthands for a side.
_IDIOM = re.compile(
    r"""(?<!the\ )(?<!than\ )(?<!\bto[ -])(?<!and\ )(?<![,:>]\ )(?<![(>_])(?<!^)\b(?:left|right)
      (?:\s*(?:$|[.,;)])|\s+(?:in|at|on|an?|the|by|for|from|with|within|after|behind|over|under|above|below|un\w+ed)\b)
    | \b(?:is|are|was|were|be|been|has|have|had)\s+left\b | \b(?:left|right)\W+(?:ventric|angle)
    | \bmid(?:dle)?\W+(?:and\ \w+\ )?lob | \bcaudate\ lobe | \b(?:transverse|oblique)\ fissure
    | (?-i:\b(?:AS|MID)\b)""",
    re.IGNORECASE | re.VERBOSE,
)
# A bare number may be an hour on a breast's clock face, or a segment of the liver. These are not.
_COUNTED = re.compile(
    r"""\b(?: (?:\d+(?:[.,]\d+)?\s*(?:mm|cm)?\s*(?:[x\u00d7-]|by|to)\s*){0,3}\d+(?:[.,]\d+)?[\s-]*
        (?:%|(?:mm|cm|ml|cc|hu|(?:milli|centi)met(?:er|re)s?|(?:hour|day|week|month|year)s?)\b)
    | (?:grade|type|stage|category|fazekas|chiari|[bt]i-?rads)\s*(?:\d[a-c]?|i{1,3}|iv)\b | \d\d?[./-]\d\d?[./-]\d{4}\b
    | (?:t[12](?:wi?)?|[ampv][1-4]|[ct]\d\d?(?:[-/][ct]?\d\d?)?|3rd|4th|[23]d|b.mode|'s|sigmoid\ sinus)\b
    | l[1-5][-/][ls]?[1-5]\b(?!\ rib) | l[1-5](?=\ (?:vertebr|dis[ck]|pars|pedicle|nerve\ root|compression|spondyl))
    )""",
    re.IGNORECASE | re.VERBOSE,
)
_NAME_CODE = re.compile(
    r"(?<![a-z])(?:t[12][wcnf]?|(?:ep)?[23]d|[bp]\d+|[bhj]\d\d[sf]|b.mode)(?![a-z])|\d+|window$|[_^#]"
)
_WORD = re.compile(r"[^\s.,;:()\[\]/+*=~?!'\"\u2013\u2014\u2022-]+")
_CLAUSE = re.compile(r"[.,;]\s+(?=\S)|(?<!consistent)(?<!compatible)(?<!keeping) with ", re.IGNORECASE)


@cache
def _vocabulary() -> dict[str, frozenset[str]]:
    """Each word and prefix, with its sections."""
    text = re.sub("#.*", "", Path(__file__).with_name("safe_words.txt").read_text())
    found: dict[str, frozenset[str]] = {"<": frozenset({"reach"}), ">": frozenset({"reach"})}
    for section, words in re.findall(r"\[(\w+)\]([^[]*)", text):
        american = re.sub(r"[ao](e)(?=\w\w)|(?<=\w\wo)u(?=r)", r"\1", words)
        for word in {*words.split(), *american.split()}:
            root = word.removesuffix("e")
            forms = (f"{word}s", f"{word}ly", f"{root}es", f"{root}ed", f"{root}ing") if len(word) > 3 else ()
            for form in (word, *forms):
                found[form] = found.get(form, frozenset()) | {section}
    return found


@lru_cache(maxsize=65536)
def _sections_of(word: str) -> frozenset[str]:
    known = _vocabulary()
    if sections := known.get(word, frozenset()) | known.get(f"{word}-", frozenset()):
        return sections - {"series"} or sections
    for cut in range(2, min(len(word) - 3, 12)):
        if f"{word[:cut]}-" in known and word[cut:] in known:
            return known[f"{word[:cut]}-"] | known[word[cut:]]
    return frozenset({"unknown"})


@lru_cache(maxsize=1024)  # few findings recur, and each worker keeps its own
def _sections(text: str, series: bool = False) -> frozenset[str] | None:
    """The sections that a text's words come from, with "left" and "right"; None unless all of it is safe."""
    if _IDIOM.search(text) or (series and re.search(r"\d:\d", text)):
        return None
    sides = {"left" if side[0] in "lL" else "right" for side in _SIDE.findall(text)}
    rest = re.sub(r"\0(?:wards?|most)?", " ", _SIDE.sub("\0", text).lower())
    words = _WORD.findall((_NAME_CODE if series else _COUNTED).sub(" ", rest))
    found = frozenset(sides).union(*map(_sections_of, words))
    return None if "unknown" in found or ("series" in found and not series) else found


def swap_sides(text: str, series: bool = False) -> str | None:
    """A finding, or a `series` name, as it would read for the mirrored patient. None where that cannot be known.

    >>> swap_sides("Left subdural haematoma with rightward shift.")
    'Right subdural haematoma with leftward shift.'
    """
    sections = _sections(text, series)
    return None if sections is None else _SIDE.sub(_other_side, text) if sections & {"left", "right"} else text


def holds_when_turned(finding: str) -> bool:
    """Whether a finding is known to name no side, direction or site."""
    return (sections := _sections(finding)) is not None and sections <= {"plain", "reach"}


def is_one_sided(report: Sequence[str]) -> bool:
    """Whether each clause of a report names the same side, and no word of it may reach the other."""
    clauses = (clause for finding in report for clause in _CLAUSE.split(finding))
    found = {(_sections(clause) or frozenset()) - {"plain", "place"} for clause in clauses}
    return found in ({frozenset({"left"})}, {frozenset({"right"})})


def _other_side(match: re.Match[str]) -> str:
    word = match.group()
    other = _OTHER[word.lower()]
    return other.upper() if word.isupper() else other.capitalize() if word[0].isupper() else other
