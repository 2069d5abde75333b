"""The name of a series. Descriptions and file names may hold a patient's, so only known words stay."""

import os
import re
import unicodedata
from functools import lru_cache
from itertools import groupby

from ..files import packaged_toml
from .files import stem

CT_RATE_VOLUME = re.compile(r"(?P<study>(?P<patient>(?P<split>train|valid)_\d+)_[a-z]+)_\d+")
RAD_CHEST_VOLUME = re.compile(r"(trn|val|tst)\d+")

_LISTS = packaged_toml("readers/names.toml")
_KNOWN = frozenset(_LISTS["sides"].split() + _LISTS["imaging"].split())
_DOUBTFUL = frozenset(_LISTS["doubtful"].split())

_SEPARATORS = r"\s_\-.,:;/+*&%#=^~'()<>\[\]"
# A word is a date or a grouped number, or runs from one separator to the next, taking in decimal points.
_WORD = re.compile(rf"(\d+([-./_: ])\d+(?:\2\d+)+(?![^\W_])|(?:(?:\d[.,:]|\b[bB]=)(?=\d)|[^{_SEPARATORS}])+)")
_SIZE = r"\d{0,2}[.,]\d{1,3}|\d"
_SETTING = re.compile(
    rf"\d[.,]\d{{1,3}}|b=?\d{{1,4}}|(({_SIZE}|\d\d)(x({_SIZE}))*(mm|cm|t|sl|ch|dirs?|sec|min)|({_SIZE})(x({_SIZE}))+)"
    r"|\d{2,3}(kvp?|kev|cc|ml|ms)|t[eir]\d{1,4}|[bhiju]\d\d[fsh]|[bhq][rflv]\d\d[a-z]?|fc\d\d|[ctls][1-7]|p[2-4]"
    r"|[lr](cc|mlo|[ulm]l|[ul]q|[aceimp]ca|[ap]o)|1?\d:[03]0|vs\d0|лев(ый|ая|ое|ого|ой)|прав(ый|ая|ое|ого|ой)"  # noqa: RUF001
    r"|слева|справа|[左右双雙侧側头頭颅脑胸腹部肺骨窗膝肩髋乳腺平扫增强]{2,}|[左右]",
    re.IGNORECASE,
)
_WEIGHTING = re.compile(r"t[12]|[234]d", re.IGNORECASE)
_GLUED_SIDE = re.compile(r"(Left|Right|^left|^right)(?![a-z])")
_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|\S")


def _is_known(part: str) -> bool:
    """A known word, or two run together ("leftknee"). Short ones would also spell names ("Petra")."""
    halves = ((part[:cut], part[cut:]) for cut in range(2, len(part) - 1) if max(cut, len(part) - cut) > 3)
    return part in _KNOWN or any(first in _KNOWN and second in _KNOWN for first, second in halves)


def _stays(word: str, numbers: bool) -> bool | None:
    """None for a word whose neighbours decide."""
    plain = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", word))
    if len(plain) > 40:
        return False
    if _SETTING.fullmatch(word) or _is_known(plain.lower()):
        return True
    if re.fullmatch(r"0|[1-9]\d?([.,]\d)?|128|192|256|320|384|448|512", plain):
        return None if numbers else False
    rest, weightings = _WEIGHTING.subn(" ", plain)
    parts = [part.lower() for part in _PART.findall(rest)]
    others = [part for part in parts if len(part) == 1 or not _is_known(part)]
    if len(others) > 2 or not all(part in _DOUBTFUL or (len(part) == 1 and part.isascii()) for part in others):
        return False
    if weightings or len(others) < len(parts):
        return numbers or weightings > 0 or not any(map(str.isdigit, others))
    return None if len(parts) == 1 else False


@lru_cache(maxsize=4096)  # the slices of a series share it
def series_name(text: str, private: str = "", *, numbers: bool = True) -> str:
    """The imaging words of a series description, as they are written there. Empty if it has none.

    `private` holds the patient's name and ids where they are known, for a patient called Head or Dixon.

    >>> series_name("DOE^JANE 4711 AX T2 FLAIR"), series_name("Thorax 1.0 B70f")
    ('AX T2 FLAIR', 'Thorax 1.0 B70f')
    """
    text, own = " ".join(text.split()), set(re.split(r"[\W_]+", private.casefold())) - {"left", "right"}
    text = _WORD.sub(lambda word: word[0] if _stays(word[0], numbers) else _GLUED_SIDE.sub(r"_\1_", word[0]), text)
    words = list(_WORD.finditer(text))
    verdicts = [_stays(word[0], numbers) for word in words]
    for index, word in enumerate(words):
        if word[0].lower() in ("li", "re") and not text.islower():  # German sides, and Li is a surname
            verdicts[index] = word[0].islower() or (None if index else False)
        if word[0].casefold() in own and (len(word[0]) > 2 or not verdicts[index]):
            verdicts[index] = False
    if True not in verdicts:
        return ""
    if False not in verdicts:
        return text
    runs = [(verdict, len(list(run))) for verdict, run in groupby(verdicts)]
    stays = []
    for index, (_, length) in enumerate(runs):
        near = [verdict for verdict, _ in runs[max(index - 1, 0) : index + 2]]
        stays += [runs[index][0] or False not in near] * length
    name, end, separator = "", 0, "_" if "_" in text or " " not in text else " "
    for word in (word for word, kept in zip(words, stays, strict=True) if kept):
        between = text[end : word.start()]
        name += ("" if not name else separator if _WORD.search(between) else between) + word[0]
        end = word.end()
    return name


def is_chest_volume(path: str) -> bool:
    return any(name.fullmatch(stem(path)) for name in (CT_RATE_VOLUME, RAD_CHEST_VOLUME))


def stored_name(path: str) -> str:
    """A file's stem, or the NAME of the authors' NAME/img.pt."""
    return os.path.basename(os.path.dirname(os.path.abspath(path))) if stem(path) == "img" else stem(path)


def file_series_name(path: str) -> str:
    """The name of the series in a file. A bare number there counts patients.

    >>> file_series_name("scans/Doe_12_t1_post.nii.gz"), file_series_name("scans/0012.png")
    ('t1_post', 'image')
    """
    if is_chest_volume(path):
        return "CT"
    if found := re.fullmatch(r"img_(brain|blood|bone)\.pt|BraTS-.*-(t[12][cnfw])\.pt", os.path.basename(path)):
        return f"AX_{found[1].title()}Window" if found[1] else f"AX_{found[2]}"  # as the authors' loaders have them
    return series_name(stored_name(path), numbers=False) or "image"
