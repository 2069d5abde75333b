"""A study's page and a batch's index. Each is one file, which asks for nothing from the network."""

import base64
import functools
import hashlib
import io
import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image
from torch import Tensor

from ..data.maps import Placement
from ..files import replacing
from ..transforms import Windowd
from .explanation import Deletion, Explanation, Peak
from .heatmaps import eight_bits
from .views import View, edge_marks

_ASSETS = Path(__file__).with_name("assets")
_PAGE_PIXELS = 160_000_000  # over all slices and windows; a larger study is shown smaller, but with every slice
_LONGEST_SIDE = 1024
_LOSSLESS_PIXELS = 160 * 160  # a small slice is shown so enlarged that JPEG's blocks would pass for anatomy
_SAMPLES_A_PATCH = 3


def write_page(
    path: Path,
    explanation: Explanation,
    title: str,
    deletions: Mapping[str, Deletion],
    region: tuple[Tensor, Mapping[str, float]] | None = None,
    index: str | None = None,
) -> None:
    """`region` is its tokens and its ranking. `index` is the link to the batch's page."""
    windows = [step.windows for step in explanation.loader.preprocessing if isinstance(step, Windowd)]
    stacks = [_Stack(explanation, series, windows[0] if windows else {}) for series in range(len(explanation.scans))]
    scale = min(1, math.sqrt(_PAGE_PIXELS / sum(stack.pixels for stack in stacks)))
    layers = [
        {
            "label": finding.label,
            "kind": finding.verdict or "uncalibrated",
            "score": finding.score,
            "probability": finding.probability,
            "peak": stacks[finding.peak.series].located(finding.peak),
            "heat": [stack.heat(explanation.maps[finding.label], finding.peak.attention) for stack in stacks],
        }
        for finding in explanation.findings
    ]
    if region:
        heat = [stack.heat(region[0], 1, smooth=False) for stack in stacks]
        layers.append({"label": "The region", "kind": "region", "heat": heat})
    write_html(
        path,
        "report",
        "report",
        title=title,
        findings=explanation.findings,
        deletions=deletions,
        ranking=region and region[1],
        index=index,
        data={"series": [stack.described(scale) for stack in stacks], "layers": layers},
    )


def write_index(path: Path, studies: Sequence[Mapping[str, Any]], unreadable: Sequence[tuple[str, str]]) -> None:
    write_html(path, "index", "index", title="Studies", studies=studies, unreadable=unreadable)


class _Stack:
    """A scan's slices as the page shows them, and heatmaps on a coarse grid over the same slices."""

    def __init__(self, explanation: Explanation, series: int, windows: Mapping[str, Sequence[float]]) -> None:
        scan, study = explanation.scans[series], explanation.study
        self.series, self.name, self.view = series, scan.meta["name"], View.of(scan)
        slices, *self.size = self.view.voxels.shape[:3]
        picture = self.view.affine is None
        self.slices = explanation.frames(series) if picture else list(range(slices))
        self.windows = {"": (0, 255)} if picture else windows or {"": self._range()}
        self.pixels = len(self.windows) * len(self.slices) * math.prod(self.size)

        affine = self.view.to_scan if self.view.affine is None else self.view.affine
        seen = next(np.asarray(layout.affine) for layout in study.series if layout.scan == series)
        patches = np.abs(np.linalg.solve(seen, affine)[:3, 1:3] / np.array(study.patches.shape[2:])[:, None]).max(0)
        self.coarse = np.minimum(np.ceil(_SAMPLES_A_PATCH * patches * self.size), self.size).astype(int).tolist()
        down, across = np.divide(self.size, self.coarse)
        to_view = [[0, 0, 1, 0], [0, down, 0, (down - 1) / 2], [across, 0, 0, (across - 1) / 2], [0, 0, 0, 1]]
        self.placement = Placement(study, (*self.coarse[::-1], slices), affine @ to_view, series)

    def _range(self) -> tuple[float, float]:
        voxels = self.view.voxels
        low, high = np.percentile(voxels[tuple(slice(None, None, max(1, n // 64)) for n in voxels.shape)], [0.5, 99.8])
        return (low, high) if low < high else (float(voxels.min()), float(voxels.max()) + 1e-9)

    def located(self, peak: Peak) -> dict[str, Any]:
        number, row, column = self.view.index(peak.voxel)
        place = {"y": (row + 0.5) / self.size[0], "x": (column + 0.5) / self.size[1]}
        return {"series": self.series, "slice": self.slices.index(number), **place}

    def heat(self, attention: Tensor, white: float, smooth: bool = True) -> str:
        slabs = [eight_bits(slab, white or 1) for (slab,) in self.placement.slabs(attention[None], smooth)]
        return base64.b64encode(zlib.compress(np.concatenate(slabs)[self.slices].tobytes())).decode()

    def described(self, scale: float) -> dict[str, Any]:
        scale = min(scale, _LONGEST_SIDE / max(self.size))
        return {
            "name": self.name,
            "aspect": self.view.aspect,
            "marks": None if self.view.affine is None else edge_marks(self.view.affine),
            "numbers": [number + 1 for number in self.slices],
            "count": len(self.view.voxels),
            "coarse": self.coarse,
            "windows": [
                {"name": name.removesuffix("Window"), "slices": list(self._images(float(low), float(high), scale))}
                for name, (low, high) in self.windows.items()
            ],
        }

    def _images(self, low: float, high: float, scale: float) -> Iterator[str]:
        size = [max(1, round(scale * length)) for length in self.size]
        kind = "png" if math.prod(size) <= _LOSSLESS_PIXELS else "jpeg"
        for number in self.slices:
            values = (self.view.voxels[number].astype(np.float32) - low) * (255 / (high - low))
            values = values.clip(0, 255).round().astype(np.uint8)
            image, file = Image.fromarray(values[..., 0] if values.shape[2] == 1 else values), io.BytesIO()
            image.resize((size[1], size[0])).save(file, kind, quality=82)
            yield f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def _percent(probability: float) -> str:
    return "<1%" if probability < 0.01 else ">99%" if probability > 0.99 else f"{probability:.0%}"


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader([_ASSETS, _ASSETS.parents[1]]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    templates.filters |= {"percent": _percent, "score": lambda value: f"{value:z.2f}".replace("-", "\N{MINUS SIGN}")}
    return templates


def write_html(path: Path, name: str, script_name: str, /, **content: Any) -> None:
    """A template of assets/, or by its path in the package, with the one script of assets/ that the page may run."""
    script = (_ASSETS / f"{script_name}.js").read_text(encoding="utf-8")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    with replacing(path, durable=False) as file:
        file.writelines(_templates().get_template(f"{name}.html").generate(script=script, digest=digest, **content))
