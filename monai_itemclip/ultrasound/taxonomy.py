"""Attribute types, their labels and synonyms, and how alike two labels are. docs/ultrasound.md has the file format."""

import difflib
import itertools
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..files import PathLike

Attributes = Mapping[str, Sequence[str]]

DEFAULT = Path(__file__).with_name("taxonomy.json")
MAX_LABELS = 5000  # the similarity matrix is dense
NEIGHBOURS = 0.5  # the similarity of two labels in one group, or one step apart on a scale

_FIELDS = {
    *("labels", "prompt", "site", "within", "groups", "scale", "similar", "similarity"),
    *("spellings", "bare_names", "when_denied", "alone", "ignore"),
}


def words(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\W_]+", text.casefold()))


def _nearest(name: str, known: Mapping[str, str]) -> str:
    return known[difflib.get_close_matches(name.casefold(), known, 1, 0)[0]]


class Taxonomy:
    """`types` is the content of a taxonomy file. The first type holds the diagnoses.

    Attributes:
        labels: every (type, label). A label's number is its place here.
        similarity: (labels, labels), and 0 between labels of different types.
    """

    def __init__(self, types: Mapping[str, Mapping[str, Any]]) -> None:
        self.types = types
        self.labels = [(kind, label) for kind, entry in types.items() for label in entry["labels"]]
        if not 0 < len(self.labels) <= MAX_LABELS or not all(entry["labels"] for entry in types.values()):
            raise ValueError(f"expected labels in every type, and up to {MAX_LABELS} in all")
        self.numbers = {pair: number for number, pair in enumerate(self.labels)}
        self._kinds = {"".join(words(kind)): kind for kind in types}
        self._names = {kind: self._spellings(kind) for kind in types}
        self.parents: dict[tuple[str, str], tuple[str, str]] = {}
        self.similarity = np.eye(len(self.labels))
        for kind in types:
            self._relate(kind)

    def label(self, kind: str, name: str) -> str:
        """The label that `name` stands for, whatever its case. Slashes part synonyms: "ill-defined/indistinct"."""
        names = self._names[kind]
        if words(name) in names:
            return names[words(name)]
        found = {names[part] for part in map(words, name.split("/")) if part in names}
        if len(found) > 1:
            raise ValueError(f"{name!r} names the {kind} labels {sorted(found)}; give them as a list")
        if not found:
            near = _nearest(name, {" ".join(spelling): label for spelling, label in names.items()})
            raise ValueError(f"unknown {kind} {name!r}; did you mean {near!r}? Correct it, or add it to the taxonomy")
        return found.pop()

    def resolve(self, attributes: Attributes) -> dict[str, list[str]]:
        """`attributes` in the taxonomy's own spelling and order."""
        found: set[tuple[str, str]] = set()
        for given, names in attributes.items():
            if (kind := self._kinds.get("".join(words(given)))) is None:
                raise ValueError(f"unknown attribute type {given!r}; did you mean {_nearest(given, self._kinds)!r}?")
            found |= {(kind, self.label(kind, name)) for name in names}
        resolved: dict[str, list[str]] = {}
        for kind, label in sorted(found, key=self.numbers.__getitem__):
            resolved.setdefault(kind, []).append(label)
        return resolved

    def numbered(self, attributes: Attributes) -> tuple[int, ...]:
        return tuple(self.numbers[kind, label] for kind, labels in self.resolve(attributes).items() for label in labels)

    def prompts(self, kind: str) -> dict[str, str]:
        """A sentence for each label of a type."""
        entry = self.types[kind]
        terms = {label: self.phrases(kind, label)[0] for label in entry["labels"]}
        return {label: entry.get("prompt", "{}.").replace("{}", term) for label, term in terms.items()}

    def phrases(self, kind: str, label: str) -> list[str]:
        """What names the label in running text, where a bare "normal" or "none" would not."""
        synonyms = list(self.types[kind]["labels"][label])
        return [label, *synonyms] if self.types[kind].get("bare_names", True) or not synonyms else synonyms

    def _spellings(self, kind: str) -> dict[tuple[str, ...], str]:
        if unknown := self.types[kind].keys() - _FIELDS:
            raise ValueError(f"{kind} has the unknown field {min(unknown)!r}; use {', '.join(sorted(_FIELDS))}")
        names: dict[tuple[str, ...], str] = {}
        for label, synonyms in self.types[kind]["labels"].items():
            if not isinstance(synonyms, list):
                raise ValueError(f"expected a list of synonyms for the {kind} {label!r}, found {synonyms!r}")
            for name in (label, *synonyms, *self.types[kind].get("spellings", {}).get(label, ())):
                if not words(name) or names.setdefault(words(name), label) != label:
                    raise ValueError(f"the {kind} {name!r} is empty or stands for two labels; keep it under one")
        return names

    def _relate(self, kind: str) -> None:
        entry = self.types[kind]
        for name in (*entry.get("when_denied", ()), *entry.get("alone", ()), *entry.get("spellings", ())):
            self.label(kind, name)
        pairs = [(*pair, NEIGHBOURS) for pair in itertools.pairwise(entry.get("scale", ()))]
        for group, members in entry.get("groups", {}).items():
            pairs += [(*pair, NEIGHBOURS) for pair in itertools.combinations(members, 2)]
            if within := entry.get("within"):
                parent = within, self.label(within, group)
                self.parents |= {(kind, self.label(kind, member)): parent for member in members}
        for first, second, value in [*pairs, *entry.get("similar", ())]:
            row, column = (self.numbers[kind, self.label(kind, name)] for name in (first, second))
            self.similarity[row, column] = self.similarity[column, row] = value
        own = [self.numbers[kind, label] for label in entry["labels"]]
        block = np.array(entry.get("similarity", self.similarity[np.ix_(own, own)]), float)
        if block.shape != (len(own),) * 2 or not ((block >= 0) & (block <= 1) & np.isclose(block, block.T)).all():
            raise ValueError(f"expected the similarities of {kind} to be {len(own)} x {len(own)}, symmetric and 0 to 1")
        self.similarity[np.ix_(own, own)] = block


def read_taxonomy(path: PathLike | None = None) -> Taxonomy:
    """A taxonomy file, or the ultrasound taxonomy that comes with the package."""
    path = DEFAULT if path is None else Path(str(path))
    try:
        return Taxonomy(json.loads(path.read_bytes()))
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(
            f'{path}: expected {{"type": {{"labels": {{"label": ["synonym", ...]}}}}}}, as in {DEFAULT} ({error!r})'
        ) from error
