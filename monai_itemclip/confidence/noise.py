"""Half-true reports made on purpose, to measure what they cost and whether they are found."""

import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from ..records import Record

_SMALL_WORDS = frozenset(["a", "an", "and", "in", "is", "of", "on", "the", "with"])
# Of a knee, which no bundle's scans show.
_UNRELATED = [
    f"{change} of the {part}"
    for change, part in itertools.product(
        ["tear", "sprain", "degeneration", "fraying"], ["meniscus", "cruciate ligament", "patellar tendon"]
    )
]


def with_noise(
    records: Sequence[Record], kind: str, share: float, seed: int = 0, source: str | None = None
) -> list[Record]:
    """`records` in their order, with some reports spoilt. Scans, labels and masks stay true.

    Args:
        kind: "swap" deals this `share` of the reports to other studies among them.
            "false_finding" adds a finding of another report to this share of them; above 1, some get a second.
            "delete" drops this share of each finding's words, but never all.
            "unrelated" adds studies, this share as many again, that pair a scan with a text on a knee.
        source: spoil only the studies of this source.
    """
    if kind not in KINDS or not 0 <= share <= (10 if kind in ("false_finding", "unrelated") else 1):
        raise ValueError(
            f"expected a kind of noise among {', '.join(KINDS)} and a share from 0 to 1 (to 10 for those that add), "
            f"found {kind!r} and {share}"
        )
    places = [place for place, record in enumerate(records) if source is None or record.source == source]
    if not places:
        raise ValueError(f"no study has the source {source!r}; found {sorted({str(r.source) for r in records})}")
    spoilt = KINDS[kind]([records[place] for place in places], share, np.random.default_rng(seed))
    changed = dict(zip(places, spoilt, strict=False))
    return [*(changed.get(place, record) for place, record in enumerate(records)), *spoilt[len(places) :]]


def _some(records: Sequence[Record], share: float, random: Generator) -> np.ndarray:
    return np.resize(random.permutation(len(records)), round(share * len(records)))


def _swapped(records: list[Record], share: float, random: Generator) -> list[Record]:
    chosen, out = _some(records, share, random), list(records)
    for place, other in zip(chosen, np.roll(chosen, 1), strict=True):
        report = records[other]
        out[place] = replace(out[place], findings=report.findings, normal=report.normal, attributes=report.attributes)
    return out


def _with_false_findings(records: list[Record], share: float, random: Generator) -> list[Record]:
    """Without labels it cannot be known that a finding is false, so one that shares few words is taken."""
    findings, out = [text for record in records for text in record.findings], list(records)
    for place in _some(records, share, random) if findings else ():
        own = out[place].findings
        said = _words(" ".join(own))
        drawn = [findings[index] for index in random.integers(len(findings), size=32)]
        if false := min((text for text in drawn if text not in own), key=lambda t: len(_words(t) & said), default=""):
            at = random.integers(len(own) + 1)
            out[place] = replace(out[place], findings=(*own[:at], false, *own[at:]), normal=False)
    return out


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower())) - _SMALL_WORDS - {"left", "right"}


def _with_words_deleted(records: list[Record], share: float, random: Generator) -> list[Record]:
    def thinned(text: str) -> str:
        words = text.split()
        named = [place for place, word in enumerate(words) if word.lower() not in _SMALL_WORDS]
        gone = [place for place in random.permutation(named) if random.random() < share][: len(named) - 1]
        return " ".join(word for place, word in enumerate(words) if place not in gone)

    return [replace(record, findings=tuple(dict.fromkeys(map(thinned, record.findings)))) for record in records]


def _with_unrelated(records: list[Record], share: float, random: Generator) -> list[Record]:
    added = [
        replace(
            records[place],
            study=f"{records[place].study} (unrelated {number + 1})",
            findings=(_UNRELATED[random.integers(len(_UNRELATED))],),
            normal=False,
            attributes={},
        )
        for number, place in enumerate(_some(records, share, random))
    ]
    return [*records, *added]


KINDS: dict[str, Callable[[list[Record], float, Generator], list[Record]]] = {
    "swap": _swapped,
    "false_finding": _with_false_findings,
    "delete": _with_words_deleted,
    "unrelated": _with_unrelated,
}
