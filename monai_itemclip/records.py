"""One row of a manifest. Free of torch, so that tools for tables and folders start quickly."""

from dataclasses import dataclass, field

SPLITS = ("train", "val", "test")
SPLIT_NAMES = {name: name for name in SPLITS}
SPLIT_NAMES |= {"training": "train", "valid": "val", "validation": "val", "dev": "val", "testing": "test"}
NORMAL_TEXT = "Study is unremarkable."  # what a normal study with no findings trains on


@dataclass(frozen=True, slots=True)
class SeriesSource:
    """Where a series is stored. A path that holds several series stands for all of them."""

    path: str
    name: str = ""  # empty: the reader's own name for it
    # For CT files that lost their rescale or spacing, as in CT-RATE's first release.
    slope: float | None = None  # slope and intercept are not applied to values that are already Hounsfield units
    intercept: float | None = None
    spacing: tuple[float, ...] | None = None  # millimetres along i, j and k


@dataclass(frozen=True, slots=True)
class Record:
    """A study: its series, its findings, and what is known of it for evaluation. Paths are absolute."""

    study: str
    series: tuple[SeriesSource, ...]
    patient: str | None = None
    split: str | None = None
    findings: tuple[str, ...] = ()
    normal: bool = False
    labels: dict[str, int] = field(default_factory=dict)
    masks: dict[str, str] = field(default_factory=dict)
    attributes: dict[str, list[str]] = field(default_factory=dict)
    source: str | None = None
    origin: str = ""  # "manifest.jsonl line 7", for messages

    @property
    def manifest(self) -> str:
        return self.origin.rpartition(" line ")[0]

    @property
    def where(self) -> str:
        return f"{self.origin}, study {self.study!r}" if self.origin else f"study {self.study!r}"
