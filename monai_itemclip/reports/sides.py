"""What a text says about left and right, for augmentation that moves them."""

from __future__ import annotations

import re

_SIDE = re.compile(r"(?<![a-z])(left|right|lt|rt)(?=wards?(?![a-z])|most(?![a-z])|(?![a-z]))", re.IGNORECASE)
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


def names_a_side(text: str) -> bool:
    return swap_sides(text) != text


def names_a_direction(text: str) -> bool:
    return names_a_side(text) or _DIRECTION.search(text) is not None


def _other_side(match: re.Match[str]) -> str:
    word = match.group()
    other = _OTHER[word.lower()]
    return other.upper() if word.isupper() else other.capitalize() if word[0].isupper() else other
