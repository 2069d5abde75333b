"""A data set's two files, manifest.jsonl and prompts.json. Every fault is reported before any work starts."""

import contextlib
import dataclasses
import difflib
import functools
import gc
import json
import math
import os
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..files import PathLike, replacing
from ..readers.tables import parse_label
from ..records import SPLIT_NAMES, SPLITS, Record, SeriesSource

MAX_FILE_BYTES = 4 << 30
MAX_TEXT_LENGTH = 10_000

_FIELDS = {field.name for field in dataclasses.fields(Record)} - {"origin"}
_SERIES_FIELDS = {field.name for field in dataclasses.fields(SeriesSource)}


def read_manifest(path: PathLike) -> list[Record]:
    """The rows of a manifest, or of the manifest.jsonl in a folder."""
    records, problems = parse_manifest(path)
    refuse(problems)
    return records


@contextlib.contextmanager
def _without_collector() -> Iterator[None]:
    """Records hold no cycles, and searching them for some again and again takes a quarter of a long read."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@_without_collector()
def parse_manifest(path: PathLike) -> tuple[list[Record], list[str]]:
    """The rows that can be read, and what is wrong with the manifest."""
    path = _in_folder(path, "manifest.jsonl")
    folder = os.path.dirname(os.path.abspath(path))
    records: list[Record] = []
    problems: list[str] = []
    extra: set[str] = set()
    if (text := _text(path)).lstrip().startswith("["):
        raise ValueError(f"{path} is one JSON list; write one JSON object on each line, without brackets or commas")
    # Not splitlines: it also breaks at characters that JSON allows inside a string.
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        origin, row = f"{path} line {number}", {}
        try:
            row = _fields(_decoded(line), _FIELDS, "a row")
            for name in row.keys() - _FIELDS - extra:
                if near := difflib.get_close_matches(name, _FIELDS - row.keys(), 1, 0.8):
                    raise ValueError(f"unknown field {name!r}; rename it to {near[0]!r}")
                extra.add(name)
            records.append(_record(row, folder, origin))
        except json.JSONDecodeError as error:
            problems.append(f"{origin}: {error.msg} at column {error.colno}; write one whole JSON object on each line")
        except (ValueError, RecursionError) as error:
            problems.append(f"{origin}, study {row['study']!r}: {error}" if "study" in row else f"{origin}: {error}")
    if not records and not problems:
        raise ValueError(f"{path} has no rows; write one JSON object on a line for each study")
    if extra:
        warnings.warn(f"{path}: ignoring the unknown fields {', '.join(sorted(extra))}", stacklevel=3)
    return records, problems + _conflicts(records)


def write_manifest(path: PathLike, rows: Iterable[Mapping[str, Any]]) -> None:
    with replacing(path) as file:
        file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def write_records(path: PathLike, records: Iterable[Record]) -> None:
    """A manifest that reads back as `records`, wherever it lies, since their paths are absolute."""

    def given(part: Record | SeriesSource) -> dict[str, Any]:
        values = ((field.name, getattr(part, field.name)) for field in dataclasses.fields(part))
        return {name: value for name, value in values if name != "origin" and value not in (None, "", (), {})}

    write_manifest(path, (given(record) | {"series": list(map(given, record.series))} for record in records))


def select(
    records: Sequence[Record], split: str | Sequence[str] | None, training: bool = False, missing_ok: bool = False
) -> list[Record]:
    """The studies of a split, of several, or of "all", once their files are found and they can be trained on.

    With `missing_ok`, a missing file is left for the evaluator, which lists it and finishes the other studies.
    A `split` of None has no studies.
    """
    if split is None:
        return []
    splits = [split] if isinstance(split, str) else list(split)
    counts = Counter(record.split for record in records)
    if empty := [name for name in splits if name != "all" and not counts[name]]:
        found = ", ".join(f"{count} in {name or 'no split'}" for name, count in counts.items())
        raise ValueError(
            f"the {empty[0]!r} split is empty: from {records[0].where} on there are {found}. "
            f'Give some rows "split": "{empty[0]}", or choose another split or "all".'
        )
    if counts[None] and "all" not in splits:
        warnings.warn(f"{counts[None]} studies have no split and are left out", stacklevel=2)
    chosen = [record for record in records if "all" in splits or record.split in splits]
    problems = [
        f"{record.where}: {source.path} does not exist; correct the path, which is relative to the manifest"
        for record in chosen
        for source in record.series
        if not missing_ok and not os.path.exists(source.path)
    ]
    problems += [
        f'{record.where}: a training study has no findings; list them, or set "normal": true if there are none'
        for record in chosen
        if training and not record.findings and not record.normal
    ]
    refuse(problems)
    return chosen


def read_prompts(path: PathLike) -> dict[str, list[str]]:
    """{label: [prompt, ...]} from a file, or from the prompts.json in a folder."""
    path = _in_folder(path, "prompts.json")
    text = _text(path)
    try:
        labels = _object(_decoded(text), "the file")
        prompts = {label.strip(): list(_texts(texts, f"label {label!r}")) for label, texts in labels.items()}
        if not prompts or not all(prompts.values()) or len(prompts) < len(labels):
            raise ValueError("each label must stand once, with at least one prompt")
    except (ValueError, RecursionError) as error:
        raise ValueError(f'{path}: {error}. Write it as {{"label": ["prompt", ...], ...}}.') from error
    return prompts


def label_prompts(path: PathLike, records: Sequence[Record]) -> dict[str, list[str]]:
    """The prompts for evaluating `records`; none, if they have no labels and there is no such file."""
    labels = {label for record in records for label in record.labels}
    if not labels and not _in_folder(path, "prompts.json").exists():
        return {}
    prompts = read_prompts(path)
    if unasked := sorted(labels - prompts.keys()):
        warnings.warn(f"{path} has no prompts for the labels {unasked}, which are not evaluated", stacklevel=2)
    return prompts


def refuse(problems: Sequence[str]) -> None:
    """Raise one error for all the problems, if there are any."""
    if problems:
        raise ValueError(listing(problems))


def listing(lines: Sequence[str], shown: int = 20) -> str:
    more = [f"... and {len(lines) - shown} more"] if len(lines) > shown else []
    return "\n".join([*lines[:shown], *more])


def _in_folder(path: PathLike, name: str) -> Path:
    path = Path(str(path))  # a command line turns a folder named 2024 into a number
    return path / name if path.is_dir() else path


def _text(path: Path) -> str:
    if not path.is_file():
        raise FileNotFoundError(
            f"{path} does not exist. A data set is a folder with manifest.jsonl and prompts.json, which reads "
            '{"label": ["prompt", ...], ...}. --manifest and --prompts_file name them if they are elsewhere.'
        )
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 30} GiB; split the data set")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text (byte {error.start}); save it as UTF-8") from error


def _no_repeats(items: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(unique := dict(items)) < len(items):
        raise ValueError(f"{Counter(key for key, _ in items).most_common(1)[0][0]!r} is given twice; keep one")
    return unique


_decoded = json.JSONDecoder(object_pairs_hook=_no_repeats).decode


def _unexpected(what: str, expected: str, value: Any) -> ValueError:
    return ValueError(f"expected {what} to be {expected}, found {json.dumps(value)[:60]}")


def _object(value: Any, what: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise _unexpected(what, "a JSON object", value)
    return value


def _fields(value: Any, known: set[str], what: str) -> dict[str, Any]:
    """With names in lower case, and without nulls."""
    if _object(value, what).keys() <= known and None not in value.values():
        return value
    return {
        name: item for name, item in zip(_names(tuple(value), True), value.values(), strict=True) if item is not None
    }


def _name(value: Any, what: str) -> str:
    if type(value) not in (str, int) or not (name := str(value).strip()):
        raise _unexpected(what, "a text that is not empty", value)
    return name


def _texts(value: Any, what: str) -> tuple[str, ...]:
    texts: dict[str, None] = {}
    for text in value if isinstance(value, list) else [value]:
        if not isinstance(text, str) or len(text) > MAX_TEXT_LENGTH:
            raise _unexpected(what, f"a list of texts of up to {MAX_TEXT_LENGTH} characters", value)
        texts[" ".join(text.split())] = None
    return tuple(filter(None, texts))


def _truth(value: Any, what: str) -> int | None:
    if isinstance(value, bool):
        return int(value)
    try:
        return None if value is None else parse_label(str(value))
    except ValueError as error:
        raise _unexpected(what, "1, 0, true, false or null", value) from error


def _labels(given: dict[str, Any]) -> dict[str, int]:
    if set(map(type, given.values())) <= {int} and set(given.values()) <= {0, 1}:
        return dict(zip(_names(tuple(given)), given.values(), strict=True))  # so that all rows share the names
    truths = [_truth(value, repr(label)) for label, value in given.items()]
    return {label: truth for label, truth in zip(_names(tuple(given)), truths, strict=True) if truth is not None}


@functools.lru_cache(maxsize=1024)
def _names(keys: tuple[str, ...], lower: bool = False) -> tuple[str, ...]:
    """Row after row has the same keys, so they are cleaned once."""
    return tuple(_no_repeats([(key.strip().lower() if lower else key.strip(), None) for key in keys]))


def _path(value: Any, folder: str, what: str) -> str:
    return os.path.join(folder, _name(value, what))


def _number(value: Any, what: str) -> float:
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        if math.isfinite(number := float(value)):
            return number if isinstance(value, str) else value  # as written, since it names the cache's entry
    raise _unexpected(f"a series' {what}", "a finite number", value)


def _source(entry: Any, folder: str) -> SeriesSource:
    fields = _fields(entry, _SERIES_FIELDS, 'a series ({"path", "name"})')
    if not fields.keys() <= _SERIES_FIELDS:
        unknown = min(fields.keys() - _SERIES_FIELDS)
        raise ValueError(f"a series has the unknown field {unknown!r}; use {', '.join(sorted(_SERIES_FIELDS))}")
    fields["path"] = _path(fields.get("path"), folder, "a series' path")
    fields["name"] = _optional_name(fields.get("name"), "a series' name") or ""
    for key in ("slope", "intercept"):
        if key in fields:
            fields[key] = _number(fields[key], key)
    if (spacing := fields.get("spacing")) is not None:
        if not isinstance(spacing, list):
            raise _unexpected("a series' spacing", "a list of three lengths in mm", spacing)
        fields["spacing"] = tuple(_number(length, "spacing") for length in spacing)
    return SeriesSource(**fields)


def _optional_name(value: Any, what: str) -> str | None:
    return None if value in (None, "") else _name(value, what)


def _record(row: dict[str, Any], folder: str, origin: str) -> Record:
    study = _name(row.get("study"), '"study"')
    if not isinstance(series := row.get("series"), list) or not series:
        raise _unexpected('"series"', 'a list of {"path", "name"}', series)
    sources = tuple([_source(entry, folder) for entry in series])
    if (split := _optional_name(row.get("split"), '"split"')) and split.lower() not in SPLIT_NAMES:
        raise _unexpected('"split"', " or ".join(SPLITS), split)
    masks, attributes = _object(row.get("masks", {}), '"masks"'), _object(row.get("attributes", {}), '"attributes"')
    return Record(
        study=study,
        series=sources,
        patient=_optional_name(row.get("patient"), '"patient"'),
        split=SPLIT_NAMES[split.lower()] if split else None,
        findings=_texts(row.get("findings", []), '"findings"'),
        normal=bool(_truth(row.get("normal", False), '"normal"')),
        labels=_labels(_object(row.get("labels", {}), '"labels"')),
        masks={label.strip(): _path(path, folder, f"mask {label!r}") for label, path in masks.items()},
        attributes={kind: list(_texts(names, f"attribute {kind!r}")) for kind, names in attributes.items()},
        source=_optional_name(row.get("source"), '"source"'),
        origin=origin,
    )


def _conflicts(records: Sequence[Record]) -> list[str]:
    problems = []
    studies: dict[str, Record] = {}
    owners: dict[tuple[str, str], Record] = {}
    for record in records:
        if (first := studies.setdefault(record.study, record)) is not record:
            problems.append(f"{record.where}: duplicate of {first.origin}; give each study one row and its own id")
        elif record.split:
            shared = [("file", source.path) for source in record.series]
            for kind, name in [("patient", record.patient), *shared] if record.patient else shared:
                if (first := owners.setdefault((kind, name), record)).split != record.split:
                    problems.append(
                        f"{record.where}: {kind} {name!r} is in {record.split} here and in {first.split} at "
                        f"{first.where}; put all of a patient's studies in one split"
                    )
    return problems
