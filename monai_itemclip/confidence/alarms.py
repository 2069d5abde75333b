"""A ledger's confidences overall, by source and by finding, and the alarm."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from .ledger import BINS, Ledger

DOUBTED, ALARM_SHARE = 0.3, 0.3
KINDS = ("overall", "source", "finding")
MIN_GROUP = 10  # findings; with fewer, a couple of slips would raise the alarm


@dataclass(frozen=True)
class Group:
    kind: str  # one of KINDS
    name: str
    count: int
    mean: float
    doubted: float  # the share below DOUBTED
    histogram: tuple[int, ...]

    @property
    def alarm(self) -> str:
        which = "all findings" if self.kind == "overall" else f"those of the {self.kind} {self.name!r}"
        return (
            f"confidence is below {DOUBTED} for {self.doubted:.0%} of {which} ({self.count} in all); check the reports"
        )


def groups(ledger: Ledger) -> list[Group]:
    """Of the findings that have been scored. Within a kind, the most doubted come first."""
    seen = np.flatnonzero(ledger.seen)
    confidence, studies = ledger.confidence.numpy()[seen], ledger.study.numpy()[seen]
    bins = np.minimum(confidence * BINS, BINS - 1).astype(int)
    _, sources = np.unique([record.source or "" for record in ledger.records], return_inverse=True)

    def by(kind: str, keys: np.ndarray, name: Callable[[int], str | None]) -> Iterator[Group]:
        order = np.argsort(keys, kind="stable")
        counts = np.bincount(keys)
        large = counts >= (1 if kind == "overall" else MIN_GROUP)
        for end, count in zip(counts.cumsum()[large].tolist(), counts[large].tolist(), strict=True):
            members = order[end - count : end]
            if named := name(members[0]):
                own, histogram = confidence[members], np.bincount(bins[members], minlength=BINS).tolist()
                yield Group(kind, named, count, float(own.mean()), float((own < DOUBTED).mean()), tuple(histogram))

    kinds = [
        by("overall", np.zeros(len(seen), int), lambda _: "all"),
        by("source", sources[studies], lambda place: ledger.records[studies[place]].source),
        by("finding", ledger.text.numpy()[seen], lambda place: ledger.finding(int(seen[place]))[1]),
    ]
    return [group for kind in kinds for group in sorted(kind, key=lambda group: -group.doubted)]


def alarms(found: Sequence[Group]) -> list[Group]:
    return [group for group in found if group.doubted > ALARM_SHARE]
