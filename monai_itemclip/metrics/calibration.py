"""Thresholds and probabilities, fitted on a validation split and kept in a model's notes."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np
from scipy.special import expit


@dataclass(frozen=True)
class Fitted:
    """A score at or above `threshold` counts as present. `positives` and `negatives` count the studies fitted on."""

    threshold: float
    slope: float
    intercept: float
    positives: int
    negatives: int

    def probability(self, score: float) -> float:
        """The chance that the finding is present, where it is as common as in the validation split."""
        return float(expit(self.slope * score + self.intercept))

    @classmethod
    def fit(cls, scores: np.ndarray, labels: np.ndarray) -> Self | None:
        """None unless both classes occur and a higher score speaks for the finding. A NaN label is unknown."""
        known = ~np.isnan(labels)
        scores, positive = scores[known].astype(float), labels[known] == 1
        if positive.all() or not positive.any() or scores[positive].mean() <= scores[~positive].mean():
            return None
        if (threshold := _best_threshold(scores, positive)) is None:
            return None
        return cls(threshold, *_platt(scores, positive), int(positive.sum()), int((~positive).sum()))


@dataclass(frozen=True)
class Calibration:
    """A fit for each ensemble and each single prompt, under a hash of its words: a model stores no sentence.

    `map_threshold` is the share of an attention map's peak at which the map becomes a mask.
    """

    fits: Mapping[str, Fitted] = field(default_factory=dict)
    map_threshold: float | None = None

    def lookup(self, prompts: str | Sequence[str]) -> Fitted | None:
        """The fit for the mean score of exactly these prompts, whatever their order, case and spacing."""
        return self.fits.get(_key([prompts] if isinstance(prompts, str) else prompts))

    @classmethod
    def fit(
        cls,
        prompts: Mapping[str, Sequence[str]],
        scores: np.ndarray,
        labels: np.ndarray,
        map_threshold: float | None = None,
    ) -> Self:
        """From the (studies, prompts) scores of all labels' prompts in turn, and the (studies, labels) truth."""
        ensembles: dict[str, set[Fitted | None]] = defaultdict(set)
        singles: dict[str, set[Fitted | None]] = defaultdict(set)
        start = 0
        for texts, truth in zip(prompts.values(), labels.T, strict=True):
            own, start = scores[:, start : start + len(texts)], start + len(texts)
            if not np.isnan(truth).all():
                ensembles[_key(texts)].add(whole := Fitted.fit(own.mean(1), truth))
                for text, column in zip(texts, own.T, strict=True):
                    singles[_key([text])].add(whole if len(texts) == 1 else Fitted.fit(column, truth))
        # Words that stand for two different labels have no one meaning, so they get no fit.
        fits = {key: found.pop() for key, found in (singles | ensembles).items() if len(found) == 1}
        return cls({key: fitted for key, fitted in fits.items() if fitted is not None}, map_threshold)

    @classmethod
    def from_notes(cls, notes: Mapping[str, Any]) -> Self:
        stored = notes.get("calibration", {})
        return cls({key: Fitted(**fit) for key, fit in stored.get("fits", {}).items()}, stored.get("map_threshold"))

    def notes(self) -> dict[str, Any]:
        return {"calibration": asdict(self)}

    def hash(self) -> str:
        return hashlib.sha256(json.dumps(asdict(self), sort_keys=True).encode()).hexdigest()

    def __or__(self, newer: Calibration) -> Calibration:
        """The newer fits, and those of ours that they do not replace."""
        return Calibration({**self.fits, **newer.fits}, newer.map_threshold or self.map_threshold)


def _key(prompts: Sequence[str]) -> str:
    words = sorted(" ".join(prompt.lower().split()) for prompt in prompts)
    return hashlib.sha256(json.dumps(words).encode()).hexdigest()[:32]


def _best_threshold(scores: np.ndarray, positive: np.ndarray) -> float | None:
    """The middle of the gap with the best balanced accuracy; of equals, the widest. None if none beats chance."""
    values, place = np.unique(scores, return_inverse=True)
    below = [np.bincount(place[members], minlength=len(values)).cumsum() for members in (positive, ~positive)]
    gain = (below[1] * below[0][-1] - below[0] * below[1][-1])[:-1]  # Youden's J in whole numbers, so that ties tie
    if not (gain > 0).any():
        return None
    best = np.lexsort((np.diff(values), gain))[-1]
    return float(values[best : best + 2].mean())


def _platt(scores: np.ndarray, positive: np.ndarray) -> tuple[float, float]:
    """A logistic curve. Platt's targets stop short of 0 and 1, so a few separable studies give a modest one."""
    from scipy.optimize import minimize  # here, since a model that only answers need not wait for it

    targets = np.where(positive, 1 - 1 / (positive.sum() + 2), 1 / ((~positive).sum() + 2))
    centre, spread = scores.mean(), scores.std()
    inputs = np.stack([(scores - centre) / spread, np.ones_like(scores)], 1)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = inputs @ weights
        return (np.logaddexp(0, logits) - targets * logits).mean(), (expit(logits) - targets) @ inputs / len(inputs)

    slope, intercept = minimize(loss, np.zeros(2), jac=True, options={"gtol": 1e-8}).x
    return float(slope / spread), float(intercept - slope * centre / spread)
