"""What a text says about left and right, for augmentation that moves them and for negatives that swap them."""

import re
from collections.abc import Sequence

_SIDE = re.compile(r"(?<![a-z])(left|right|lt|rt)(?=wards?(?![a-z])|most(?![a-z])|(?![a-z]))", re.IGNORECASE)
_BOTH = re.compile(
    r"bilat|both|each side|contralat|b/l|predomin|mostly|mainly|more|greater|worse|larger|>", re.IGNORECASE
)
_STEM = re.compile(r"(?<![a-z])(?!the\b|and\b|with\b)[a-z]{3,5}")
_OTHER = {"left": "right", "right": "left", "lt": "rt", "rt": "lt"}

# Sides that no exchange of words can mirror: abbreviations, organs that lie on one side, and "left" or
# "right" in another sense. Too wide a net costs only an augmentation; too narrow a one teaches a wrong side.
_FIXED = re.compile(
    r"""
    (?<![a-z0-9'])[lr](?![a-z0-9'])
    | (?<![a-z])(?:[lr](?:[ulm]l|[ul]q|[uoil]{2}q|[mapi]ca|cca|eca|ca|cx|va|[aveh]|[ul]e|hs)|lad|o[ds])(?![a-z])
    | dext|sinist|levo|laevo|clock|(?<![\d:])\d{1,2}:[03]0|lingul|middle\ lobe|dominant\ hemi
    | heart|cardi|atri(?:um|al)|aort|coronar|azyg|liver|hepat|splee?n|gallbl|stomach|gastr|pancrea|append|ca?ecum
    | (?:left|right)\ (?:ventric|angle|away|in\ (?:place|situ)|behind|over|untreated|(?:above|below|next)\b)
    | (?:was|were|been|is|are)\ left\b
    | (?<![a-z])(?:left|right)(?!wards?\b|most\b)[a-z] | (?<=[a-z])(?<!\bb)(?<!\bc)(?<!\bup)(?:left|right)
    | link[se]|recht|gauche|droit|izquierd|derech|esquerd|direit|destr[oa]\b|[^\x00-\u024f\u2000-\u22ff]
    """,
    re.IGNORECASE | re.VERBOSE,
)
_DIRECTION = re.compile(
    r"anter|poster|super|infer|upper|lower|\btop\b|bottom|above|below|medial|lateral|crani|caud|ventral|dorsal"
    r"|apic|apex|basal|\bbase|front|occipit|pariet|tempor|deep|inner|outer|horizontal|vertical|taller|wider|parallel",
    re.IGNORECASE,
)


def swap_sides(text: str) -> str | None:
    """The text as it would read for the mirrored patient, or None where that cannot be known.

    >>> swap_sides("Left subdural haematoma with rightward shift.")
    'Right subdural haematoma with leftward shift.'
    """
    return None if _FIXED.search(text) else _SIDE.sub(_other_side, text)


def opposite_finding(finding: str, report: Sequence[str]) -> str | None:
    """The finding on the other side, if it names one side and nothing in the report may put it on the other too.

    >>> opposite_finding("Left effusion.", ["Left effusion.", "Right pneumothorax."])
    'Right effusion.'
    """
    sides = _sides(finding)
    if len(sides) != 1:
        return None
    stems = set(_STEM.findall(_SIDE.sub("", finding).lower()))
    rivals = (text for text in report if _sides(text) - sides or (text != finding and not _sides(text)))
    return None if any(stems & set(_STEM.findall(text.lower())) for text in rivals) else swap_sides(finding)


def _sides(text: str) -> set[str]:
    return {"l", "r"} if _BOTH.search(text) else {side[0].lower() for side in _SIDE.findall(text)}


def names_a_side(text: str) -> bool:
    return swap_sides(text) != text


def names_a_direction(text: str) -> bool:
    return names_a_side(text) or _DIRECTION.search(text) is not None


def _other_side(match: re.Match[str]) -> str:
    word = match.group()
    other = _OTHER[word.lower()]
    return other.upper() if word.isupper() else other.capitalize() if word[0].isupper() else other
