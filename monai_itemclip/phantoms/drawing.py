"""What the modalities share: grids, tissues, kinds of finding, their placement and their wordings.

Lengths are millimetres in the body's own frame: x to the right, y to the front, z upward. A tissue is a
*depth* map: about the distance to its surface, positive inside.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray
from scipy.spatial.transform import Rotation

from ..files import packaged_toml

Array = NDArray[Any]
Triple = tuple[float, float, float]
Range = tuple[float, float]
Box = tuple[slice, ...]

NORMAL_SHARE = 0.15
MAX_FINDINGS = 5
MIN_VOXELS = 4
PLACEMENT_TRIES = 12
ABSENT = -99.0  # the depth of a tissue far from it

# Prompts are new sentences made of trained words, so that a text tower without pretraining can read them.
REPORT_FRAMES = (
    "{}.",
    "There is evidence of {}.",
    "{} is seen.",
    "Findings suggest {}.",
    "The scan shows {}.",
    "Appearances are consistent with {}.",
)
PROMPT_FRAMES = ("Findings are consistent with {}.", "The scan shows evidence of {}.", "Evidence of {} is seen.")


@dataclass(frozen=True, eq=False)
class Kind[Look]:
    """A kind of finding: an ellipsoid cut to one tissue or, given a thickness, a layer under its surface."""

    name: str
    prevalence: float  # of both sides together, roughly
    radius: Range
    look: Look  # its intensity, in the modality's own terms
    tissue: str  # one that the modality gives its grid
    site: tuple[Range, Range, Range]  # where its centre may lie along x, y and z; for a lateral kind, on the right
    phrases: tuple[str, str, str]  # a lateral kind's hold "{side}"
    aspect: Triple = (1.0, 1.0, 1.0)  # of its radii along x, y and z
    thickness: Range | None = None
    notches: float = 0.0  # how deep its outline is indented, as a share of its radius

    @property
    def findings(self) -> list[Finding[Look]]:
        return [Finding(self, side) for side in (("left", "right") if "{side}" in self.phrases[0] else ("",))]


@dataclass(frozen=True)
class Finding[Look]:
    kind: Kind[Look]
    side: str  # "left", "right" or empty

    @property
    def label(self) -> str:
        return f"{self.side} {self.kind.name}".strip()

    @property
    def sign(self) -> int:
        return {"left": -1, "": 0, "right": 1}[self.side]

    @property
    def wordings(self) -> list[str]:
        return [self._sentence(frame, phrase) for frame in REPORT_FRAMES for phrase in self.kind.phrases]

    @property
    def prompts(self) -> list[str]:
        return [self._sentence(*pair) for pair in zip(PROMPT_FRAMES, self.kind.phrases, strict=True)]

    def _sentence(self, frame: str, phrase: str) -> str:
        sentence = frame.format(phrase.format(side=self.side))
        return sentence[0].upper() + sentence[1:]


class Grid:
    """The voxels of one series, with their positions in the body's frame and its tissues."""

    def __init__(self, shape: tuple[int, int, int], extent: ArrayLike, centre: ArrayLike, pose: Array) -> None:
        """`extent` and `centre` give the field of view in the scanner; `pose` maps body to scanner."""
        spacing = np.divide(extent, shape)
        self.shape = shape
        self.edge = 0.8 * float(spacing.min())  # the width of a partial-volume border
        self.affine = np.diag([*spacing, 1.0])
        self.affine[:3, 3] = np.asarray(centre) - spacing * (np.array(shape) - 1) / 2
        self._to_voxels = np.linalg.inv(self.affine) @ pose
        i, j, k = (np.arange(size, dtype=np.float32) for size in shape)
        self.x, self.y, self.z = (
            np.add.outer(np.add.outer(a * i + d, b * j), c * k)
            for a, b, c, d in np.linalg.inv(self._to_voxels)[:3].astype(np.float32)
        )
        self.tissues: dict[str, Array] = {}

    def voxels(self, points: Array) -> Array:
        return points @ self._to_voxels[:3, :3].T + self._to_voxels[:3, 3]

    def around(self, centre: ArrayLike, radii: ArrayLike) -> tuple[Box, list[Array]]:
        """The box that holds an ellipsoid and its border, and each voxel's offsets from its centre in radii."""
        centre, radii = np.asarray(centre, np.float32), np.asarray(radii, np.float32)
        middle = self.voxels(centre)
        reach = np.linalg.norm(self._to_voxels[:3, :3] * (radii + 2 * self.edge), axis=1)
        box = tuple(slice(max(int(m - r), 0), max(int(m + r) + 2, 0)) for m, r in zip(middle, reach, strict=True))
        return box, [(axis[box] - c) / r for axis, c, r in zip((self.x, self.y, self.z), centre, radii, strict=True)]

    def ellipsoids(self, *shapes: tuple[Triple, Triple], mirrored: bool = False) -> Array:
        """The depth map of a union of (centre, radii)."""
        if mirrored:
            shapes += tuple(((-x, y, z), radii) for (x, y, z), radii in shapes)
        depth = np.full(self.shape, ABSENT, np.float32)
        for centre, radii in shapes:
            box, offsets = self.around(centre, radii)
            np.maximum(depth[box], ellipsoid_depth(offsets, radii), out=depth[box])
        return depth

    def share(self, depth: Array) -> Array:
        """How much of each voxel a tissue fills."""
        return np.clip(depth / self.edge + 0.5, 0, 1)

    def paint(self, background: float, layers: Iterable[tuple[str, float]]) -> Array:
        """An image of (tissue, intensity), each over those before it."""
        image = np.full(self.shape, background, np.float32)
        for tissue, intensity in layers:
            blend(image, self.share(self.tissues[tissue]), intensity)
        return image


def ellipsoid_depth(offsets: Sequence[Array], radii: Iterable[float]) -> Array:
    """First-order distance to the surface, from offsets in radii."""
    squares = [offset * offset + 1e-6 for offset in offsets]
    level = np.sqrt(sum(squares))
    slope = np.sqrt(sum(square / float(radius) ** 2 for square, radius in zip(squares, radii, strict=True)))
    return np.asarray((1 - level) * level / slope)


def blend(image: Array, share: Array, intensity: float | Array) -> None:
    image += share * (intensity - image)


def random_pose(rng: Generator, degrees: float, scale: Range) -> Array:
    """A body's size, build and slight rotation, about the scanner's origin."""
    pose = np.eye(4)
    rotation = Rotation.from_rotvec(rng.uniform(-degrees, degrees, 3), degrees=True).as_matrix()
    pose[:3, :3] = rotation * rng.uniform(*scale) * rng.uniform(0.98, 1.02, 3)
    return pose


def noise(rng: Generator, shape: tuple[int, ...], deviation: float) -> Array:
    return rng.standard_normal(shape, np.float32) * deviation


def pick[Look](rng: Generator, choices: Sequence[Look]) -> Look:
    return choices[int(rng.integers(len(choices)))]


@dataclass(frozen=True)
class Lesion[Look]:
    finding: Finding[Look]
    centre: Array
    radii: Array
    thickness: float | None = None
    phase: float = 0.0  # of its notches

    def region(self, grid: Grid) -> tuple[Box, Array]:
        """Its box on a grid, and how much of each voxel there it fills."""
        box, offsets = grid.around(self.centre, self.radii)
        tissue = grid.tissues[self.finding.kind.tissue][box]
        if self.thickness is None:
            depth = ellipsoid_depth(offsets, self.radii)
        else:
            depth = self.thickness * (1 - sum(offset * offset for offset in offsets)) - np.maximum(tissue, 0)
        if notches := self.finding.kind.notches:
            angle = np.arctan2(offsets[1], offsets[0])
            wave = np.sin(5 * angle + self.phase) + 0.6 * np.sin(3 * angle - 2 * self.phase)
            depth -= notches * float(self.radii.min()) * (wave + 1.6) / 3.2
        depth = np.minimum(depth, tissue)
        if self.finding.side:
            depth = np.minimum(depth, self.finding.sign * grid.x[box] - grid.edge)
        return box, grid.share(depth)

    def paint(self, grid: Grid, image: Array, intensity: float) -> None:
        box, share = self.region(grid)
        blend(image[box], share, intensity)

    def mask(self, grid: Grid) -> Array:
        box, share = self.region(grid)
        mask = np.zeros(grid.shape, np.uint8)
        mask[box] = share > 0.5
        return mask


def draw_lesions[Look](rng: Generator, kinds: Sequence[Kind[Look]], grid: Grid) -> list[Lesion[Look]]:
    """A study's lesions. Earlier kinds are placed first; one that finds no free room does not occur."""
    if rng.random() < NORMAL_SHARE:
        return []
    findings = [finding for kind in kinds for finding in kind.findings]
    chances = [finding.kind.prevalence / (2 if finding.side else 1) for finding in findings]
    taken = np.zeros(grid.shape, bool)
    lesions: list[Lesion[Look]] = []
    while not lesions:
        chosen = np.flatnonzero(rng.random(len(findings)) < chances)
        if len(chosen) > MAX_FINDINGS:
            continue  # cutting the list short would favour one side
        for index in chosen:
            for _ in range(PLACEMENT_TRIES):
                lesion = _propose(rng, findings[index], grid)
                box, share = lesion.region(grid)
                if np.count_nonzero(share > 0.5) >= MIN_VOXELS and not taken[box][share > 0].any():
                    taken[box] |= share > 0
                    lesions.append(lesion)
                    break
    return lesions


def _propose[Look](rng: Generator, finding: Finding[Look], grid: Grid) -> Lesion[Look]:
    kind = finding.kind
    radii = rng.uniform(*kind.radius) * rng.uniform(0.9, 1.1, 3) * kind.aspect
    low, high = np.transpose(kind.site)
    points = rng.uniform(low, high, (32, 3)) * (finding.sign or 1, 1, 1)
    voxels = np.rint(grid.voxels(points)).astype(int)
    inside = np.clip(voxels, 0, np.array(grid.shape) - 1)
    depths = np.where((voxels == inside).all(axis=1), grid.tissues[kind.tissue][tuple(inside.T)], ABSENT)
    if kind.thickness:
        return Lesion(finding, points[np.abs(depths).argmin()], radii, rng.uniform(*kind.thickness))
    phase = rng.uniform(0, 2 * np.pi) if kind.notches else 0.0
    # The first point deep enough to hold the lesion, or else the deepest.
    return Lesion(finding, points[np.minimum(depths, radii.min()).argmax()], radii, phase=phase)


@dataclass(frozen=True)
class Source:
    """A site's scanner."""

    name: str
    noise: float  # its standard deviation
    contrast: float  # 1 leaves the image as it was painted
    axes: str = "RAS"  # where a stored axial volume's axes point


@dataclass(frozen=True)
class Volume:
    name: str
    voxels: Array  # along the scanner's R, A and S
    affine: Array
    axes: str  # how it is to be stored


@dataclass(frozen=True)
class Picture:
    name: str
    pixels: Array  # uint8 (rows, columns) or (rows, columns, 3)


@dataclass(frozen=True)
class Phantom:
    source: str
    series: Sequence[Volume | Picture]
    masks: dict[Finding[Any], Array]  # on the first series' grid
    attributes: dict[str, list[str]] = field(default_factory=dict)


def read_definition[Look](
    name: str, look: Callable[[Any], Look]
) -> tuple[list[Kind[Look]], list[Source], dict[str, Any]]:
    """The kinds of finding, the scanners and the other tables in a modality's TOML file."""
    tables = packaged_toml(f"phantoms/{name}.toml")
    kinds = [Kind(name, **entry | {"look": look(entry["look"])}) for name, entry in tables.pop("findings").items()]
    return kinds, [Source(name, **entry) for name, entry in tables.pop("sources").items()], tables


def ct_phantom(
    rng: Generator, name: str, source: Source, grid: Grid, image: Array, kinds: Sequence[Kind[Range]]
) -> Phantom:
    """Add lesions, whose look is a range of HU, and the scanner's noise to an image of the anatomy."""
    lesions = draw_lesions(rng, kinds, grid)
    for lesion in lesions:
        lesion.paint(grid, image, rng.uniform(*lesion.finding.kind.look))
    image += np.maximum(image, 0) * (source.contrast - 1)  # every scanner is calibrated on air and water
    image += noise(rng, grid.shape, source.noise)
    volume = Volume(name, np.rint(np.maximum(image, -1024)).astype(np.int16), grid.affine, source.axes)
    return Phantom(source.name, [volume], {lesion.finding: lesion.mask(grid) for lesion in lesions})
