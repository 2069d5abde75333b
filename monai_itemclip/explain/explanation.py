"""One study's answers, and where each comes from."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from monai.data import MetaTensor
from torch import Tensor

from ..data import StudyLoader
from ..data.maps import Placement
from ..engines.scorer import Scorer
from ..metrics import Calibration
from ..structures import Embeddings, StudyBatch, StudyLayout
from .dataset import ScannedLayout
from .regions import Region, region_tokens


@dataclass(frozen=True)
class Peak:
    """The centre of the patch with the most attention."""

    series: int  # among the source series
    voxel: tuple[int, ...]  # (i, j, k), or a picture's (row, column, frame)
    world: tuple[float, ...] | None  # RAS millimetres; None for a picture
    attention: float


@dataclass(frozen=True)
class Finding:
    """A label's answer. Without a fitted threshold it has no verdict and no probability."""

    label: str
    prompts: tuple[str, ...]
    score: float
    threshold: float | None
    probability: float | None
    peak: Peak

    @property
    def verdict(self) -> str | None:
        return None if self.threshold is None else "present" if self.score >= self.threshold else "absent"


@dataclass(frozen=True)
class Deletion:
    """How far the score falls without the highlighted patches, and without as many others, in each draw."""

    patches: int
    fall: float
    other_falls: tuple[float, ...]

    @property
    def other_fall(self) -> float:
        return sum(self.other_falls) / len(self.other_falls)


class Explanation(Mapping[str, list[MetaTensor]]):
    """{label: a heatmap for each source series}, from one pass of the study through the network.

    A heatmap is (1, i, j, k) on the series' own grid, with its affine, or (1, rows, columns, frames) for a picture.
    Each is made when it is asked for and is not kept, so that many prompts need no more memory than one.

    Attributes:
        scores: {label: TCSim}, in the order asked.
        findings: the answers, highest score first.
        scans: the source series.
        maps: {label: attention (tokens,)}.
    """

    def __init__(
        self,
        scorer: Scorer,
        loader: StudyLoader,
        study: StudyBatch,
        calibration: Calibration,
        embeddings: Embeddings | None = None,
    ) -> None:
        (layout,) = study.studies
        if not isinstance(layout, ScannedLayout):
            raise ValueError("this study came without its scans; load it through a ScanDataset")
        self.scorer, self.loader, self.study, self.scans = scorer, loader, study, layout.scans
        self.embeddings = embeddings or scorer.encode(study)
        scores, maps = scorer.maps(self.embeddings)
        self.scores = dict(zip(scorer.inferer.labels, scores.tolist(), strict=True))
        self.maps = dict(zip(self.scores, maps, strict=True))
        self._places = _Places(study, self.scans)
        findings = [self._finding(label, calibration) for label in self.scores]
        self.findings = sorted(findings, key=lambda finding: -finding.score)

    def __getitem__(self, label: str) -> list[MetaTensor]:
        heatmaps = []
        for index, scan in enumerate(self.scans):
            if scan.meta["kind"] == "volume":
                values = self.placement(index).values(self.maps[label][None], smooth=True)
            else:  # the zeros of a long loop's other frames take no memory
                values = np.zeros(scan.shape[::-1][:3], np.float32).T[None]
                for frame in self.frames(index):
                    values[0, ..., frame] = self.frame_heatmap(label, index, frame)
            meta = {"affine": scan.affine.clone(), "name": scan.meta["name"], "kind": scan.meta["kind"]}
            heatmaps.append(MetaTensor(torch.from_numpy(values), meta=meta))
        return heatmaps

    def __contains__(self, label: object) -> bool:
        return label in self.scores

    def __iter__(self) -> Iterator[str]:
        return iter(self.scores)

    def __len__(self) -> int:
        return len(self.scores)

    def __repr__(self) -> str:
        return f"Explanation({self.scores}, series={[scan.meta['name'] for scan in self.scans]})"

    def placement(self, series: int) -> Placement:
        scan = self.scans[series]
        return Placement(self.study, scan.shape[1:], _affine(scan), series)

    def frames(self, series: int) -> list[int]:
        """The frames of a picture or a loop that the network saw."""
        return sorted(set(self._places.voxels[self._places.scans == series, 2].tolist()))

    def frame_heatmap(self, label: str, series: int, frame: int) -> np.ndarray:
        """(rows, columns), for one of `frames(series)`."""
        affine = np.eye(4)
        affine[2, 3] = frame
        placement = Placement(self.study, (*self.scans[series].shape[1:3], 1), affine, series)
        return placement.values(self.maps[label], smooth=True)[..., 0]

    def deletion(self, label: str, fraction: float = 0.05, draws: int = 5, seed: int = 0) -> Deletion:
        """Score the study without the `fraction` of its patches that have most attention, and without random others.

        The patches are taken out before the encoder, whose other tokens would otherwise still tell of them. So this
        encodes the study `draws` + 1 more times. A patch goes from all the windows of its CT at once.
        """
        ranked = self._places.means(self.maps[label]).argsort(descending=True, stable=True)
        count = math.ceil(fraction * len(ranked))
        if not 0 < count <= len(ranked) // 2 or draws < 1:
            raise ValueError(
                f"expected at least one draw and a fraction that leaves as many other patches, found {draws} "
                f"draws and {fraction} of {len(ranked)} patches"
            )
        random, others = torch.Generator().manual_seed(seed), ranked[count:]
        choices = [others[torch.randperm(len(others), generator=random)[:count]] for _ in range(draws)]
        falls = []
        for removed in (ranked[:count], *choices):
            rest = _only(self.study, ~torch.isin(self._places.of_token, removed))
            falls.append(self.scores[label] - self._scores(self.scorer.encode(rest))[label])
        return Deletion(count, falls[0], tuple(falls[1:]))

    def tokens_in(self, region: Region) -> Tensor:
        return region_tokens(self.study, self.scans, region)

    def rank_region(self, region: Region) -> dict[str, float]:
        """Region to text: {label: TCSim}, best first, with attention held to the patches that touch a mask or box."""
        return self.rank_tokens(self.tokens_in(region))

    def rank_tokens(self, chosen: Tensor) -> dict[str, float]:
        tokens = self.embeddings.tokens[chosen.to(self.embeddings.tokens.device)]
        scores = self._scores(Embeddings(self.embeddings.studies, tokens, [len(tokens)]))
        return dict(sorted(scores.items(), key=lambda item: -item[1]))

    def _scores(self, embeddings: Embeddings) -> dict[str, float]:
        (scores,) = self.scorer.scores(embeddings)
        return dict(zip(self.scores, self.scorer.inferer.by_label(scores).tolist(), strict=True))

    def _finding(self, label: str, calibration: Calibration) -> Finding:
        prompts, score = tuple(self.scorer.inferer.prompts[label]), self.scores[label]
        attention = self._places.means(self.maps[label])
        place = int(attention.where(self._places.on_scan, -1).argmax())
        series, voxel = int(self._places.scans[place]), tuple(self._places.voxels[place].tolist())
        affine = _affine(self.scans[series])
        world = None if affine is None else tuple((affine @ (*voxel, 1))[:3].tolist())
        peak = Peak(series, voxel, world, float(attention[place]))
        if (fitted := calibration.lookup(prompts)) is None:
            return Finding(label, prompts, score, None, None, peak)
        return Finding(label, prompts, score, fitted.threshold, fitted.probability(score), peak)


def _affine(scan: MetaTensor) -> np.ndarray | None:
    return scan.affine.numpy() if scan.meta["kind"] == "volume" else None


class _Places:
    """The distinct patches of a study's scans: the windows of a CT give several tokens for each."""

    def __init__(self, study: StudyBatch, scans: Sequence[MetaTensor]) -> None:
        patch, keys, voxels, on_scan = np.array(study.patches.shape[2:]), [], [], []
        views: dict[tuple[int, bytes], int] = {}
        for series, cells in zip(study.series, _by_series(study, study.cells), strict=True):
            scan, affine = scans[series.scan], np.asarray(series.affine)
            to_scan = np.linalg.inv(scan.affine.numpy()) @ affine if scan.meta["kind"] == "volume" else affine
            centres = (np.column_stack(np.unravel_index(cells.numpy(), study.grid)) + 0.5) * patch - 0.5
            at = centres @ to_scan[:3, :3].T + to_scan[:3, 3]
            nearest = at.round().clip(0, np.array(scan.shape[1:]) - 1)
            # A model that keeps all patches also has some that hold nothing but padding.
            on_scan.append((np.abs(at - nearest) < (np.abs(to_scan[:3, :3]) @ patch + 1) / 2 - 1e-3).all(1))
            voxels.append(np.column_stack([nearest, np.full(len(at), series.scan)]).astype(int))
            view = views.setdefault((series.scan, affine.tobytes()), len(views))
            keys.append(cells.numpy() + view * math.prod(study.grid))
        _, first, of_token = np.unique(np.concatenate(keys), return_index=True, return_inverse=True)
        self.of_token, self.on_scan = torch.from_numpy(of_token), torch.from_numpy(np.concatenate(on_scan)[first])
        self.voxels, self.scans = np.concatenate(voxels)[first, :3], np.concatenate(voxels)[first, 3]

    def means(self, attention: Tensor) -> Tensor:
        return self.of_token.bincount(attention) / self.of_token.bincount()


def _by_series(study: StudyBatch, values: Tensor) -> Sequence[Tensor]:
    return values.split([series.length for series in study.series])


def _only(study: StudyBatch, kept: Tensor) -> StudyBatch:
    layouts = []
    for series, cells, own in zip(study.series, _by_series(study, study.cells), _by_series(study, kept), strict=True):
        if own.any():
            _, slabs = (cells[own] // math.prod(study.grid[1:])).unique(return_counts=True)
            layouts.append(replace(series, slabs=tuple(slabs.tolist())))
    return StudyBatch(study.patches[kept], study.cells[kept], study.grid, (StudyLayout(tuple(layouts)),))
