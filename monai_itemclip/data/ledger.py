"""How far each finding of an archive can be trusted, from the scores that a model gives it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..records import Record

BINS = 10
_PRIOR = 0.1  # the share of wrong reports, and of false findings in right ones, that the fit starts from
_LEAST_SHARE, _MOST_SHARES = 0.01, (0.5, 0.35)  # so a finding with no evidence either way stays above 0.3
_SHARPNESS, _LINE, _OMISSION_LINE = 2.0, 0.8, 0.6  # chosen on the training splits of phantoms and lung nodules
_SKILLED = 0.15  # by this share, own scans must fit better for the evidence to count in full
_STEADY = 3  # as if each text had this many more findings, all trusted; a unique text then gains nothing back
_FEW = 0.3  # added to both sums of omissions, so that a few pairs say little
# A pair with no weight is never learned, so the model would go on to confirm its own doubt of a true, hard finding.
_LEAST_WEIGHT = 0.5
_FITS = 20
_LEAST = 1e-6  # of a probability, so that one score is never proof


class Ledger:
    """A row for each finding of each record, in order. A normal study with no findings has one, for `normal_text`.

    A finding's *evidence* is the log of how much better its text fits its own scan than it fits the archive's scans.
    It is 0 for a text that the model has not learned, so a rare finding is doubted only once the model knows what
    it looks like. A *confidence* is the posterior of a mixture: the report may be another scan's, and a finding of
    the right report may be false. The two shares are fitted to the archive. A report is also judged by what it
    leaves out: how well its scan fits other reports' findings that are unlike its own.

    The evidence is a mean over all passes, since the early ones came before the model knew wrong pairs by heart.
    """

    def __init__(self, records: Sequence[Record], normal_text: str = "Study is unremarkable.") -> None:
        self.records, self.normal_text = records, normal_text
        numbers: dict[str, int] = {}
        self.first: dict[str, int] = {}
        texts: list[int] = []
        for record in records:
            self.first[record.study] = len(texts)
            texts += [numbers.setdefault(text.casefold(), len(numbers)) for text in self.texts(record)]
        self.text = torch.tensor(texts)
        self.counts = np.diff([*self.first.values(), len(texts)])
        self.study = torch.from_numpy(np.repeat(np.arange(len(records)), self.counts))
        # Of this pass: the sum and the number of a finding's probabilities on its own scan, and on other scans.
        # Then, at any one finding of a study, the same for the findings that its report leaves out.
        self.tally = torch.zeros(len(texts), 6, dtype=torch.float64)
        self.omitted = torch.zeros(len(records), 2, dtype=torch.float64)  # the sum found, and the sum for any scan
        self.sums = torch.zeros(len(texts), 2, dtype=torch.float64)  # the sum of the evidence, and the passes
        self.history = torch.zeros(0, BINS, dtype=torch.int64)  # each pass's histogram of confidences
        self._fit()

    def texts(self, record: Record) -> tuple[str, ...]:
        return record.findings or (self.normal_text,)

    def finding(self, number: int) -> tuple[Record, str]:
        record = self.records[int(self.study[number])]
        return record, self.texts(record)[number - self.first[record.study]]

    def end_pass(self) -> None:
        """Turn the tally into evidence, and fit the confidences anew."""
        tally = self.tally.cpu()
        if not tally.isfinite().all():
            raise FloatingPointError("some scores are not finite, so no confidence can be fitted")
        pooled = torch.zeros_like(tally).index_add_(0, self.text, tally)[self.text]
        own, among_own, among_others = (
            (sums / counts.clamp(min=1)).clamp(min=_LEAST)
            for sums, counts in (tally.T[:2], pooled.T[:2], pooled.T[2:4])
        )
        prevalence = self.text.bincount()[self.text] / len(self.records)
        usual = torch.lerp(among_others, among_own, prevalence.double().clamp(max=1))
        if (met := (tally[:, 1] > 0) & (pooled[:, 3] > 0)).any():
            self.sums[met] += torch.stack([(own / usual).log(), torch.ones_like(own)], 1)[met]
            self.omitted.index_add_(0, self.study, torch.stack([tally[:, 4], tally[:, 5] * usual[met].mean()], 1))
        self.tally.zero_()
        self._fit()
        bins = (self.confidence[self.seen] * BINS).long().clamp(max=BINS - 1)
        self.history = torch.cat([self.history, bins.bincount(minlength=BINS)[None]])

    def _fit(self) -> None:
        """Expectation-maximisation. It sets each finding's confidence and its report's, and their weights."""
        self.seen = seen = self.sums[:, 1] > 0
        evidence = self.sums[:, 0] / self.sums[:, 1].clamp(min=1)
        # A model that trained on wrong pairs gives absent findings an evidence near 0, not below. So the line between
        # true and false is drawn most of the way to what the same text usually gets.
        sharpness = _SHARPNESS * _skill(evidence[seen])
        evidence = sharpness * (evidence - _LINE * self._of_text(evidence.clamp(min=0)))
        complete = (self.omitted + _FEW).log().diff()[:, 0]
        complete = sharpness * (complete - _OMISSION_LINE * complete.clamp(min=0).mean())
        shares = torch.full((2,), _PRIOR, dtype=torch.float64)
        for _ in range(_FITS):
            wrong, false = shares
            likelihood = torch.logaddexp(evidence + (1 - false).log(), false.log())
            of_studies = complete.index_add(0, self.study, likelihood)
            report = (of_studies - wrong.logit()).sigmoid()[self.study]
            finding = (evidence - false.logit()).sigmoid()
            if seen.any():
                fitted = [1 - report[seen].mean(), 1 - (report * finding)[seen].sum() / report[seen].sum()]
                shares = torch.stack(fitted).clamp(min=_LEAST_SHARE).minimum(torch.tensor(_MOST_SHARES))
        self.report, self.confidence = report, report * finding
        # Against what no evidence gives, so that a finding loses weight only by evidence against it.
        weights = torch.stack([self.confidence / ((1 - wrong) * (1 - false)), report / (1 - wrong)], 1).clamp(max=1)
        weights = _LEAST_WEIGHT + (1 - _LEAST_WEIGHT) * weights
        # What a text's doubted findings lose, its others gain, so that no kind of finding fades from training.
        count = self.text.bincount(seen.double())[self.text]
        usual = (self._of_text(weights[:, 0]) * count + _STEADY) / (count + _STEADY)
        weights /= torch.stack([usual, weights[:, 1].mean().expand_as(usual)], 1)
        self.weights = weights.to(self.tally.device)

    def _of_text(self, values: Tensor) -> Tensor:
        """For each finding, the mean over the scored findings that have its text."""
        seen = self.seen.double()
        return (self.text.bincount(values * seen) / self.text.bincount(seen).clamp(min=1))[self.text]

    def to(self, device: torch.device | str) -> None:
        """Move what a training step reads and writes."""
        self.tally, self.weights = self.tally.to(device), self.weights.to(device)

    def state_dict(self) -> dict[str, Any]:
        return {"tally": self.tally, "sums": self.sums, "omitted": self.omitted, "history": self.history}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.tally = state["tally"].to(self.tally)
        self.sums, self.omitted, self.history = state["sums"], state["omitted"], state["history"]
        self._fit()


def _skill(evidence: Tensor) -> float:
    """From 0 to 1. If a model knows nothing, its scores still vary, but texts fit their own scans no better."""
    if len(evidence) < 2:
        return 0.0
    ratios = evidence.clamp(max=2).exp()
    return float(((ratios.mean() - 2 * ratios.std() / len(ratios) ** 0.5 - 1) / _SKILLED).clamp(0, 1))


def tallied(probabilities: Tensor, own: Tensor, other: Tensor, likeness: Tensor) -> Tensor:
    """What each pair adds to its finding's tally. All arguments are (studies, pairs), and the result (..., 6).

    Args:
        own, other: whether the finding is the study's own, or one that its report lacks.
        likeness: the text's highest cosine with one of the study's own. A paraphrase is no omission.
    """
    shares = torch.stack([own, other, other * (1 - likeness)], -1).double()
    added = (shares[..., None] * F.pad(probabilities.double()[..., None, None], (0, 1), value=1)).flatten(-2)
    first = own & (own.cumsum(1) == 1)
    return torch.cat([added[..., :4], first[..., None] * added[..., 4:].sum(1, keepdim=True)], -1)
