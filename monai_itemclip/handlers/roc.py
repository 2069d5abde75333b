"""An evaluation's ROC curves, as one SVG with a panel for each label."""

import math
import textwrap
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np
from ignite.engine import Engine, Events

from ..distributed import rank
from ..files import PathLike, replacing
from ..metrics import auroc, roc_curve
from .metrics import MeanAUROC

_SIDE, _WIDTH, _HEIGHT, _COLUMNS = 180, 250, 290, 4


class ROCSaver:
    """Writes roc.svg from the scores that `metric`, one of the evaluator's, has gathered."""

    def __init__(self, output_dir: PathLike, metric: MeanAUROC) -> None:
        self.path, self.metric = Path(str(output_dir)) / "roc.svg", metric

    def attach(self, engine: Engine) -> None:
        if rank() == 0:
            engine.add_event_handler(Events.COMPLETED, self.save)

    def save(self, engine: Any) -> None:
        scores, labels = self.metric.metric_fn.table(len(engine.inferer.labels))
        columns = zip(engine.inferer.labels, scores.T, labels.T, strict=True)
        if not (drawn := [(label, own, truth) for label, own, truth in columns if 0 in truth and 1 in truth]):
            self.path.unlink(missing_ok=True)  # an earlier run's curves
            return
        size = {"width": _WIDTH * min(_COLUMNS, len(drawn)), "height": _HEIGHT * math.ceil(len(drawn) / _COLUMNS)}
        page = Element("svg", xmlns="http://www.w3.org/2000/svg", style="font: 11px sans-serif; text-anchor: middle")
        page.attrib |= {name: str(value) for name, value in size.items()}
        _add(page, "rect", fill="white", width="100%", height="100%")
        for index, column in enumerate(drawn):
            down, across = divmod(index, _COLUMNS)
            _draw(_add(page, "g", transform=f"translate({across * _WIDTH + 50} {down * _HEIGHT + 62})"), *column)
        with replacing(self.path) as file:
            file.write(tostring(page, "unicode"))
        print(f"Curves:  {self.path}")


def _add(parent: Element, tag: str, text: str | None = None, **attributes: object) -> Element:
    element = SubElement(parent, tag, {name.replace("_", "-"): str(value) for name, value in attributes.items()})
    element.text = text
    return element


def _draw(panel: Element, label: str, scores: np.ndarray, truth: np.ndarray) -> None:
    middle = _SIDE / 2
    title = "".join(character if character.isprintable() else " " for character in label)  # XML has no controls
    for line, words in enumerate(reversed(textwrap.wrap(title, 32, max_lines=2))):
        _add(panel, "text", words, x=middle, y=-24 - 14 * line, font_weight="bold")
    counts = f"{(truth == 1).sum()} with, {(truth == 0).sum()} without"
    _add(panel, "text", f"AUROC {auroc(scores, truth):.3f}; {counts}", x=middle, y=-9)
    _add(panel, "rect", width=_SIDE, height=_SIDE, fill="none", stroke="#999")
    _add(panel, "line", x1=0, y1=_SIDE, x2=_SIDE, y2=0, stroke="#ccc", stroke_dasharray=4)
    for tick in (0, 0.5, 1):
        _add(panel, "text", str(tick), x=tick * _SIDE, y=_SIDE + 14)
        _add(panel, "text", str(tick), x=-12, y=(1 - tick) * _SIDE + 4)
    _add(panel, "text", "1 - specificity", x=middle, y=_SIDE + 30)
    _add(panel, "text", "Sensitivity", x=-middle, y=-28, transform="rotate(-90)")
    points = dict.fromkeys(f"{x * _SIDE:.1f},{(1 - y) * _SIDE:.1f}" for x, y in roc_curve(scores, truth))
    _add(panel, "polyline", points=" ".join(points), fill="none", stroke="#0b62a4", stroke_width=2)
