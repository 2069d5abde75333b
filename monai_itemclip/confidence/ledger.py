"""How far each finding of an archive can be trusted, from the scores that a model gives it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..records import NORMAL_TEXT, Record

BINS = 10
# The weights of the two kinds of evidence, and where each turns against a report; see docs/confidence.md.
_SHARPNESS, _LINE, _OMISSION_SHARPNESS, _OMISSION_LINE = 3.0, 0.15, 1.5, 0.3
_MEMORY = 0.85  # of a pass's weight at the next, since the model improves
_PRIOR = 0.05  # the share of wrong reports, and of false findings in right ones, that the fit starts from
_LEAST_ERROR, _MOST_ERRORS = 0.01, (0.6, 0.35)
_SKILLED = 0.5  # by this share, own scans must fit better for the evidence to count in full
_MOST_PRESENT = 0.05  # with more, a common finding could not stand out from the usual score
_STEADY = 3  # as if each text had this many more findings, all trusted; a unique text then gains nothing back
_LEAST_WEIGHT = 0.1  # what is never trained on is never learned, and the model would confirm its own doubt
_FITS = 30
_LEAST = 1e-12  # of a squared probability, so that one score is never proof


class Columns(NamedTuple):
    """The ledger's: three sums of a finding's probabilities, each with its weight. Checkpoints hold this order.

    The powers let the few scans that show a finding count for more than the many that do not.
    """

    own: Tensor  # squared, on its own scan
    own_count: Tensor
    other: Tensor  # squared, on scans whose reports lack it
    other_count: Tensor
    omitted: Tensor  # at a study's first finding: to the fourth power, of the texts that its report leaves out
    omitted_weight: Tensor


class Ledger:
    """A row for each finding of each record, in order. A normal study with no findings has one, for `normal_text`.

    A finding's *evidence* is the log of how much better its text fits its own scan than it fits other scans. It is
    0 for a text that the model has not learned, so a rare finding is doubted only once the model knows what it looks
    like. A report is also judged by what it leaves out: how well its scan fits findings that are unlike its own.
    A mixture joins the two: the report may be another scan's, and a finding of the right report may be false.

    Attributes:
        report: for each study, the chance that the report is its scan's.
        confidence: for each finding, the chance that it is true.
        weights: for each finding, its weight in training, given that the report is right.
        error_rates: the shares of wrong reports, and of false findings in the right ones, as fitted to the archive.
    """

    def __init__(self, records: Sequence[Record], normal_text: str = NORMAL_TEXT) -> None:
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
        self.tally = torch.zeros(len(texts), len(Columns._fields), dtype=torch.float64)  # of this pass
        self.sums = torch.zeros_like(self.tally)  # of the finished passes
        self.history = torch.zeros(0, BINS, dtype=torch.int64)  # each pass's histogram of confidences
        self._fit()

    def texts(self, record: Record) -> tuple[str, ...]:
        return record.findings or (self.normal_text,)

    def rows(self, study: str) -> range:
        first = self.first[study]
        return range(first, first + self.counts[self.study[first]])

    def finding(self, number: int) -> tuple[Record, str]:
        record = self.records[int(self.study[number])]
        return record, self.texts(record)[number - self.first[record.study]]

    def end_pass(self) -> None:
        """Add the tally to the evidence, and fit the confidences anew."""
        if not self.tally.isfinite().all():
            raise FloatingPointError("some scores are not finite, so no confidence can be fitted")
        self.sums = _MEMORY * self.sums + self.tally.cpu()
        self.tally.zero_()
        self._fit()
        bins = (self.confidence[self.seen] * BINS).long().clamp(max=BINS - 1)
        self.history = torch.cat([self.history, bins.bincount(minlength=BINS)[None]])

    def _evidence(self) -> tuple[Tensor, Tensor]:
        """As log odds: that each finding is true, and that each report leaves out no more than a right one does."""
        sums = Columns(*self.sums.T)
        pooled = Columns(*torch.zeros_like(self.sums).index_add_(0, self.text, self.sums)[self.text].T)  # by text
        self.seen = seen = (sums.own_count > 0) & (pooled.other_count > 0)
        evidence, complete = self.sums.new_zeros(len(seen)), self.sums.new_zeros(len(self.records))
        if seen.sum() < 2:
            return evidence, complete
        means = sums.own / sums.own_count, pooled.own / pooled.own_count, pooled.other / pooled.other_count
        own, among_own, others = (mean[seen].clamp(min=_LEAST) for mean in means)
        # Where reports share a wording, the other scans all lack the finding; so a few that have it are counted in.
        prevalence = (self.text.bincount()[self.text[seen]] / len(complete)).clamp(max=_MOST_PRESENT)
        level = torch.lerp(others, among_own, prevalence.double())
        usual, gain = level.mean(), own - others
        # If a model knows nothing, its scores still vary, but texts fit their own scans no better.
        skill = ((gain.mean() - 2 * gain.std() / len(gain) ** 0.5) / (_SKILLED * usual)).clamp(0, 1)
        # A text that scores low on every scan is set against its own level.
        evidence[seen] = _SHARPNESS * ((own / level.minimum(usual)).log() / 2 - _LINE)
        found, tried = self.study.bincount(sums.omitted), self.study.bincount(sums.omitted_weight)
        omitted = found / (tried + 1) / usual**2
        complete = _OMISSION_SHARPNESS * ((omitted.mean() / 2 + 1) / (omitted + _OMISSION_LINE)).log()
        return skill * evidence, skill * complete * (tried > 0)

    def _fit(self) -> None:
        """Expectation-maximisation."""
        evidence, complete = self._evidence()
        studies = self.study[self.seen]
        self.error_rates = torch.full((2,), _PRIOR, dtype=torch.float64)
        for _ in range(_FITS):
            wrong, false = self.error_rates
            likelihood = torch.logaddexp(evidence + (1 - false).log(), false.log())
            report = (complete.index_add(0, self.study, likelihood) - wrong.logit()).sigmoid()
            finding = (evidence - false.logit()).sigmoid()
            if not len(studies):
                break
            right = report[studies]
            fitted = [1 - report[studies.unique_consecutive()].mean(), 1 - right @ finding[self.seen] / right.sum()]
            self.error_rates = torch.stack(fitted).clamp(min=_LEAST_ERROR).minimum(torch.tensor(_MOST_ERRORS))
        self.report, self.confidence = report, report[self.study] * finding
        # Against what no evidence gives, so that a finding loses weight only by evidence against it.
        weights = (finding / (1 - false)).clamp(_LEAST_WEIGHT, 1)
        # What a text's doubted findings lose, its others gain, so that no kind of finding fades from training.
        usual = (self.text.bincount(weights) + _STEADY) / (self.text.bincount() + _STEADY)
        self.weights = weights / usual[self.text]

    def state_dict(self) -> dict[str, Any]:
        return {"tally": self.tally, "sums": self.sums, "history": self.history}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.tally, self.sums, self.history = state["tally"].to(self.tally), state["sums"], state["history"]
        self._fit()


def tallied(probabilities: Tensor, own: Tensor, other: Tensor, likeness: Tensor) -> Tensor:
    """What each pair adds to its finding's tally. All arguments are (studies, pairs), and the result adds `Columns`.

    Args:
        own, other: whether the finding is the study's own, or one that its report lacks.
        likeness: the text's highest cosine with one of the study's own. A paraphrase is no omission.
    """
    squares, unlike = probabilities.double().square(), other * (1 - likeness.double().clamp(min=0)).square()
    first = own & (own.cumsum(1) == 1)
    omitted, weight = (first * values.sum(1, keepdim=True) for values in (unlike * squares.square(), unlike))
    return torch.stack(Columns(own * squares, own.double(), other * squares, other.double(), omitted, weight), -1)
