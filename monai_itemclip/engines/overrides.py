"""MONAI takes any override without a word, and misreads some. Here each takes effect as it was meant, or is refused."""

import difflib
import itertools
import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from fire.parser import DefaultParseValue
from monai.bundle import ConfigParser

Config = Mapping[str, Any]

_ENTRIES = {"_meta_", "imports", "initialize", "run", "finalize"}
_PLACES = {"bundle_root", "dataset_dir", "output_dir", "cache_dir"}  # every config takes them, needed or not
_WORDS = {"true": True, "false": False, "null": None, "none": None}
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", list: "a list"}
_OPTIONAL = {"air", "max_gradient_norm"}  # numbers that may also be null
_PATH = re.compile(r"(dataset|output|explanations)_dir|manifest|model|bundle_root|(export_)?prompts_file")
_OPTIONAL_PATH = re.compile(r"(cache|audit)_dir|resume|taxonomy_file|\w+_weights")
# A switch, and the settings that are passed on but mean nothing while it is off.
_SWITCHES = {
    "confidence": ("confidence_tolerance", "confidence_warmup", "audit_dir"),
    "kta_weight": ("key_fraction",),
    "graph": ("graph_dropout",),
    "itemized_weight": ("worst_weight", "iis_weight", "mps_weight", "kta_weight", "key_fraction", "keep_probability"),
}


def correct_overrides(parser: ConfigParser, given: Config, folder: Path, roots: Sequence[str]) -> None:
    """`given` are the overrides that are known to be the user's, and `roots` the entries that will run."""
    files = {path.stem: json.loads(path.read_bytes()) for path in folder.glob("*.json")}
    own = {name: config for name, config in files.items() if isinstance(config, dict)}
    config, training = parser.get(), own.get("train", {})
    if not (defaults := training if "train" in config else own.get("inference", {}) | own.get("evaluate", {})):
        return
    parser.update({name: None for name, value in given.items() if value is None})
    config.update({name: _meant(name, given.get(name, value), value) for name, value in config.items()})

    used = used_entries(parser, roots)
    chosen = {name.replace("::", "#") for name in given}
    # An overlay's author is unknown, but a value that none of the bundle's files holds is the user's.
    changed = {name for name in config.keys() & training if all(config[name] != c.get(name) for c in own.values())}
    for name in (chosen | changed - {"batch_size"}) & {"precision", "batch_size"} - used:
        if f"eval_{name}" not in chosen:
            config[f"eval_{name}"] = config[name]
            used.add(name)
    if "train#trainer" in used:  # a training overlay may follow any other config
        chosen |= {name for name in changed if config[name] is not None}

    known = _names(defaults)
    unknown = _names(config) - known - training.keys() - _ENTRIES - _PLACES - _references(config)
    problems = [f"nothing reads the setting {name!r}; {_suggestion(name, known)}" for name in unknown]
    for name in chosen - unknown - _ENTRIES - _PLACES:
        if off := [switch for switch, names in _SWITCHES.items() if name in names and not config.get(switch, True)]:
            problems.append(f"{name} has no effect while {off[0]} is {json.dumps(config[off[0]])}; leave it out")
        elif not any(f"{name}#".startswith(f"{entry}#") or entry.startswith(f"{name}#") for entry in used):
            cause = "the model brings its own architecture" if "loaded" in used else "an overlay replaces its part"
            problems.append(f"{name} has no effect with these config files ({cause}); leave it out")
    for name in config.keys() & defaults.keys() - _ENTRIES:
        value, kind = config[name], type(defaults[name])
        fits = type(value) is kind or (kind is float and type(value) is int) or (value is None and name in _OPTIONAL)
        if kind in _KINDS and not fits and not _is_code(value):
            problems.append(
                f"expected {name} to be {_KINDS[kind]}, such as {json.dumps(defaults[name])}, found {value!r}"
            )
    if problems:
        raise ValueError("\n".join(sorted(problems)))
    parser.parse()


def used_entries(parser: ConfigParser, roots: Iterable[str]) -> set[str]:
    """The ids that `roots` refer to, directly or through others."""
    used, waiting = set(), set(roots)
    while waiting:
        used |= waiting
        waiting = _references([parser.get(name) for name in waiting], whole=False) - used
    return used


def _references(config: Any, whole: bool = True) -> set[str]:
    """With `whole`, also the top-level entries that they lie in."""
    found = {name.replace("::", "#") for name in re.findall(r"@((?:\w|#|::)+)", json.dumps(config, default=str))}
    return found | {name.partition("#")[0] for name in found if whole}


def _meant(name: str, given: Any, parsed: Any) -> Any:
    """A setting as its author meant it: "false" is False, and a folder named 1.10 or run#2 keeps its name."""
    if ((optional := _OPTIONAL_PATH.fullmatch(name)) or _PATH.fullmatch(name)) and not isinstance(parsed, dict):
        text = _typed(name, given)
        if text is None or (optional and text.lower() in ("null", "none")):
            return None
        if _is_code(text):
            return parsed
        # MONAI turns every # in a text into ::, and has done so already to one from a file.
        return Path(text.replace("::", "#")) if "#" in text or "::" in text else text
    if isinstance(parsed, str):
        return _WORDS.get(parsed.lower(), parsed)
    return list(parsed) if isinstance(parsed, tuple) else parsed


def _typed(name: str, value: Any) -> str | None:
    """The word on the command line that fire read as `value`, unless it was in fire's own quotes."""
    words = [part for word in sys.argv for part in (word.split("=", 1) if word.startswith("-") else [word])]
    for flag, word in itertools.pairwise(words):
        if flag[:1] == "-" and flag.lstrip("-").replace("-", "_") == name and DefaultParseValue(word) == value:
            return value if word.startswith(("'", '"')) else word
    return None if value is None else str(value)


def _is_code(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(("$", "@", "%"))


def _names(config: Config) -> set[str]:
    return {*config, *(f"{section}#{name}" for section in ("train", "validate") for name in config.get(section, ()))}


def _suggestion(name: str, known: set[str]) -> str:
    near = difflib.get_close_matches(name, known, 1, 0.6) or [key for key in sorted(known) if name in key]
    return f"did you mean {near[0]!r}?" if near else "the names are at the top of the config file"
