"""Take names, dates and record numbers out of a text, and leave its findings, sides, sizes and eponyms."""

import datetime
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from .lexicon import WORDS, Kind, kind_of, vocabulary

_EPONYMS, _ALSO_WORDS = vocabulary(WORDS["names"]["eponyms"]), vocabulary(WORDS["names"]["words"])
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")

_UNITS = r"[mck]m[23]?|m[ls]|cc|k?g|hu|m?iu|ribs?|(?:milli|centi)\w+|degrees?|weeks?"
_UNIT = rf"(?![ ]?(?:x[ ]?\d|[\xd7%]|(?:{_UNITS})\b)|[.,/-]?\d|\w)"  # that none follows, nor more of the number
_MONTH = r"(?:jan|feb)(?:r?uary)?|mar(?:ch)?|apr(?:il)?|june?|july?|aug(?:ust)?|(?:sept?|oct|nov|dec)(?:[eo]m?ber)?"
_DAY, _YEAR = r"(?:[12]\d|3[01]|0?[1-9])(?:st|nd|rd|th)?", r"(?:19|20)\d\d"
_DATE = rf"""
    \d\d?[-/.]\d\d?[-/.]{_YEAR} | {_YEAR}[-/.]\d\d?[-/.]\d\d? | 0\d[-/.]\d\d[-/.]\d\d | \d\d[-/]0\d[-/]\d\d
    | (?:(?:the\ )?{_DAY}(?:\ of\ |[-/. ]{{0,2}}))?(?:{_MONTH}|may)[-/., ]{{0,2}}(?:{_DAY},?[-/ ])?{_YEAR}
    | {_DAY}[-/](?:{_MONTH}|may)[-/]\d\d | (?:{_MONTH})\.?\ {_DAY}(?:,\ \d\d)?
    | (?:the\ )?{_DAY}\ (?:of\ )?(?:{_MONTH}|(?-i:May))(?:\ \d\d)?"""
_SHORT_DATE = r"\d\d?/\d\d?/\d\d|\d\d?[-.]\d\d[-.]\d\d"  # without a cue it may be sizes or levels
_BORN = r"d\.?o\.?b\.?|date\ of\ birth|birth\ ?date|born(?:\ on|\ in)?|geb\."
_RECORD = r"m\.?r\.?n|acc(?:ession)?|ssn|nhs|(?:medical\ )?record|hospital|(?:patient\ )?id|phone|tel|pager|ext"
_NUMBERS = re.compile(
    rf"""(?<![\w.-])(?<!\d[/,])(?:
    (?:{_BORN})[ :-]*(?:{_DATE}|\d\d?[-/. ]\d\d?[-/. ]\d{{2,4}}|\d\d?\.?\ \w+\ {_YEAR}|\d{{4,8}})
    | (?:(?:on|dated|of|from|since|in)\ )?(?:{_DATE}) | (?:on|dated|from|since)\ (?:{_SHORT_DATE})
    | (?:{_RECORD})\.?(?:\ (?:number|no\.?))?[ :\#-]*
      (?=(?:[a-z /-]{{0,4}}\d){{3}})[a-z]{{0,4}}-?\d[\w/-]*(?:\ \d{{3,}})*
    | (?:on\ |at\ )?(?:(?:\(\d{{3}}\)\ ?|\d{{3}}[-.])\d{{3}}[-.]\d{{4}}|\d{{3}}-(?:\d\d-)?\d{{4}}|[a-z]{{0,4}}\d{{7,}})
    ){_UNIT} | (?<![\w.+-])[\w.+-]+@\w[\w.-]*\w""",
    re.IGNORECASE | re.VERBOSE,
)
_TITLE = r"dr[as]?|prof|mrs?|ms|mx|sra?|mme|(?:doctor|professor|miss|herrn?|frau)(?!\.)"
_TOLD = r"(?:discussed|communicated|called|phoned|telephoned|conveyed|relayed)\ (?:with|to)|d/w"
_CUE = re.compile(
    rf"""\b(?:(?:(?:{_TOLD})\ )?(?P<title>{_TITLE})(?:\.\ ?|\ )(?:dr\.?\ )?
    | (?:{_TOLD}|(?:signed|dictated|reported|read|reviewed|referred|verified|approved)\ by:?|nurse|patient)\x20
    | (?:(?:patient(?:'s)?\ )?name|patient|radiologist|physician|sonographer)\ ?:\ ?)(?!(?:{_TITLE})\b)""",
    re.IGNORECASE | re.VERBOSE,
)
# What a text must hold to be worth the slow searches above.
_CUE_WORDS = vocabulary("""dr dra drs doctor prof professor mr mrs ms miss mx sr sra mme herr herrn frau discussed w
    communicated called phoned telephoned conveyed relayed by nurse patient name radiologist physician sonographer""")
_MAY_NUMBER = re.compile(r"\d(?:\d\d|[-/. ]\d\d?[-/. ]\d)|@|(?:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)")
_LETTERS = r"[^\W\d_]+"
_NAME_PART = re.compile(
    rf"(?:(?:[A-Z]\. ?|[A-Z] |(?i:van|von|der?|den|d[aiou]s?|la|le|[ae]l|bin|st\.?)[ -])){{0,3}}"
    rf"(?P<word>{_LETTERS}(?:['\u2019-](?![sS]\b){_LETTERS})*)(?:['\u2019][sS]\b)?(?!\w)"
)
_DEGREE = re.compile(r"(?:\0|[A-Z][a-z]+(?: [A-Z]\.)? [A-Z][a-z][\w'-]*),? (?:M\.?D|FRCR|MBBS|RDMS|PhD|RN)\b")
# With a verb, since "Situs Inversus (MRN ...)" alone may be a finding that the lexicon lacks.
_BEFORE_LABEL = re.compile(
    rf"\b(?:[A-Z][^\W\d_][\w'-]*,? ){{2,3}}"
    rf"(?=\(?(?i:(?:{_BORN}|m\.?r\.?n)[ :#-]*\d[\w/. -]{{3,18}}?\)?,? (?:ha[sd]|presents|presented|underwent|who)\b))"
)
_ACTS = re.compile(r" ?\(|,? (?:has|had|was|is an?|who|presents|presented|underwent|aged?|dob|born)\b", re.IGNORECASE)
_OWNS = re.compile(r"['\u2019]s (?:left|right|known|previous|prior)\b", re.IGNORECASE)
_NAMED_AFTER = re.compile(r"(?:['\u2019]s)? (?:sign|syndrome|classification|procedure|type|grade|score|triad)\b", re.I)
_STATES = re.compile(r"(?:.us|ion|.ia|ism|.um) (?:of|in|is|at|with) ", re.IGNORECASE)  # "Volvulus of"
_INITIAL = re.compile(r"[A-Z](?![\w'\u2019-])")
_PATIENT_TITLE = re.compile(r"\b(?:mrs?|ms|miss|mx)\.? $", re.IGNORECASE)
_GAP = "\0"


def _is_name(part: re.Match[str], cue: re.Match[str], taken: int) -> bool:
    """Whether the word goes on a name that has `taken` words so far."""
    word, title, rest = part["word"], cue["title"] or "", part.string[part.end() : part.end() + 40]
    lower, cased = word.lower(), word[0].isupper() and not word.isupper()
    kinds = {kind_of(each) for each in re.findall(_LETTERS, lower)}
    unknown = Kind.UNKNOWN in kinds and not re.search("gram|graph|scop", lower) and Kind.SIDE not in kinds
    acts = bool(_ACTS.match(rest))
    after = re.match(r" ([A-Za-z]+)", rest)
    describes = after and kind_of(after[1].lower()) not in (Kind.PLAIN, Kind.UNKNOWN)
    near = part.string[max(0, cue.start() - 60) : part.end() + 60]
    if word.islower() and not (title and near.islower()) and not (unknown and title and not taken):
        return False
    if "." in part[0] and lower not in _ALSO_WORDS and (not unknown or _STATES.match(part.string, part.end() - 3)):
        return False  # the initial ended its sentence
    if not taken and title.lower() in ("mr", "ms", "sr", "miss", "doctor") and (not title.istitle() or near.istitle()):
        # They also stand for magnetic resonance, multiple sclerosis, milliseconds and plain words.
        second = _NAME_PART.match(rest, 1)
        acts = acts or bool(second and _ACTS.match(rest, second.end()))
        return (unknown or lower in _ALSO_WORDS) and acts and not (cased and "." in cue[0] and not title.istitle())
    if not taken and title:
        return unknown or lower in _ALSO_WORDS or (cased and Kind.SIDE not in kinds and not title.isupper())
    if lower in _EPONYMS or lower in _ALSO_WORDS:
        return not describes
    return unknown and (cased or (taken < 2 and not lower.endswith(("ed", "ing")) and (acts or len(word) > 4)))


def _named(text: str) -> Iterable[tuple[re.Match[str], int]]:
    """Each title or label that a name follows, and the end of that name."""
    end = 0
    for cue in () if _CUE_WORDS.isdisjoint(re.findall("[a-z]+", text.lower())) else _CUE.finditer(text):
        at, taken = cue.end(), 0
        while cue.start() >= end and taken < 4 and (part := _NAME_PART.match(text, at)) and _is_name(part, cue, taken):
            last, taken = part.end(), taken + 1
            comma = taken == 1 and not cue["title"] and text.startswith(", ", last)  # Doe, Jane
            if not comma and not text.startswith((" ", "^"), last):
                break
            at = last + 1 + comma + 4 * (cue[0].lower().startswith("drs") and text.startswith(" and ", last))
        if not taken and cue[0].rstrip(". ").endswith(("Dr", "Mr", "Mrs", "Ms")) and _INITIAL.match(text, at):
            last, taken = at + 1, 1
        if taken:
            yield cue, (end := last)


def with_plain_names(text: str) -> str:
    """One stand-in for each name after a title or label, whose initials would end sentences or pass for sides."""
    for cue, end in reversed(list(_named(text))):
        start = f"{text[: cue.end('title')]} " if cue["title"] else text[: cue.end()]
        text = f"{start}Doe{text[end:]}"
    return re.sub(r"[DdMm]\.[OoRr]\.[BbNn]\b\.?", lambda label: label[0].replace(".", ""), text)


@lru_cache(maxsize=65536)
def _folded(word: str) -> str:
    """What Müller, MUELLER and Muller have in common."""
    plain = "".join(filter(str.isalpha, unicodedata.normalize("NFKD", word.casefold().replace("\u0131", "i"))))
    return re.sub("(?<=[aou])e(?=.)", "", plain.translate({ord("ø"): "o", ord("ł"): "l"}))


def _is_own(run: list[re.Match[str]], text: str) -> bool:
    """Whether words of the patient's name are used as that. Patients are called White, Small and Baker."""
    words = [word[0] for word in run if len(word[0]) > 1]
    before, rest = text[max(0, run[0].start() - 12) : run[0].start()], text[run[-1].end() :][:40]
    lower = [word.lower() for word in words]
    kinds = set(map(kind_of, lower))
    if not words or Kind.SIDE in kinds:
        return False
    if any(len(w) > 3 and kind_of(w) is Kind.UNKNOWN and w not in _EPONYMS and w not in _ALSO_WORDS for w in lower):
        return len(words) > 1 or not _NAMED_AFTER.match(rest)
    capital = all(word.istitle() for word in words) and not f"{before}{words[0]}{rest}".istitle()
    acts = bool(_OWNS.match(rest) or _ACTS.match(rest))
    if len(set(lower)) > 1:
        return acts or capital or Kind.UNKNOWN in kinds
    if kinds & {Kind.FINDING, Kind.ORGAN} or before.lower().endswith(" of "):
        return False
    if lower[0] in _EPONYMS or re.search(r"(?i)\bpatient,? $", before):
        return acts or (capital and lower[0] not in _EPONYMS)
    alone = (after := re.match(r"[ -]([A-Za-z]+|\d)", rest)) is None or kind_of(after[1].lower()) is Kind.PLAIN
    return capital and (
        acts
        or (kinds == {Kind.UNKNOWN} and lower[0] not in _ALSO_WORDS)
        or (alone and bool(re.search("[a-z] $", before)))
    )


def _mark_name(text: str, name: str) -> str:
    parts = re.findall(r"[^\W\d_]{2,}", name)
    own = {*map(_folded, parts), *map(_folded, re.split(r"[\s^,=]+", name))} - {""}
    runs: list[list[re.Match[str]]] = []
    for word in re.finditer(_LETTERS, text):
        joined = runs and re.fullmatch(r"[.,]? ?|[-^_'\u2019]", text[runs[-1][-1].end() : word.start()])
        initial = len(word[0]) == 1 and word[0].isupper() and re.match(r"[.'\u2019]", text[word.end() :][:1])
        if _folded(word[0]) in own or initial:
            if joined and (len(runs[-1][-1][0]) == 1 or text[runs[-1][-1].end()] != "."):
                runs[-1].append(word)
            else:
                runs.append([word])
    for run in reversed(runs):
        while run and len(run[-1][0]) == 1:
            run.pop()
        if run and _is_own(run, text):
            title = _PATIENT_TITLE.search(text, max(0, run[0].start() - 6), run[0].start())
            end = run[-1].end() + 2 * bool(re.match(r"['\u2019][sS]\b", text[run[-1].end() :][:3]))
            text = text[: (title or run[0]).start()] + _GAP + text[end:]
    return re.sub("|".join(uncased), _GAP, text) if (uncased := [p for p in parts if min(p) > "\u2e80"]) else text


def _date_parts(date: str) -> list[int]:
    """Day, month and short year, sorted: a table does not say in which order it writes them."""
    if re.fullmatch(r"\d{4,5}", date):  # a spreadsheet's count of days
        date = str(datetime.date(1899, 12, 30) + datetime.timedelta(int(date)))
    if compact := re.fullmatch(rf"({_YEAR})([01]\d)([0-3]\d)|(\d\d)(\d\d)((?:\d\d){{1,2}})", date):
        date = " ".join(filter(None, compact.groups()))
    parts = [part[:3] if part.isalpha() else part for part in re.findall(r"\d+|[a-z]+", date.lower())]
    numbers = [
        _MONTHS.index(part) + 1 if part in _MONTHS else int(part[-2:])
        for part in parts
        if part.isdigit() or part in _MONTHS
    ]
    return sorted(numbers[:3])


_ANY_DATE = re.compile(
    rf"(?<![\w.-])(?:\d{{1,4}}([-/. ])(?:\d\d?|{_MONTH}|may)\1\d{{1,4}}|\d{{6}}|\d{{8}}){_UNIT}", re.IGNORECASE
)


def _closed(text: str) -> str:
    """Close the gaps, with the commas and brackets that they leave idle."""
    text = re.sub(r"\0(?:[ ,;]*\0)+", _GAP, text)
    text = re.sub(r"(?m)\( ?\0 ?\)|(?<=\()\0[ ,;]*|^ *\0[ ,;:.]*", _GAP, text)
    text = re.sub(r"(?m)(?<![ ,;])[ ,;]*\0[\0 ]*(?=[.,;)]|$)", "", text)
    return re.sub(r"(?m)(^|\()\0[\0 ]*|( ?)\0[\0 ]*", lambda gap: gap[1] or gap[2] or "", text)


@dataclass(frozen=True, slots=True)
class Person:
    """What a table or a header says of a patient."""

    names: tuple[str, ...] = ()
    birth_dates: tuple[str, ...] = ()
    ids: tuple[str, ...] = ()

    def __add__(self, other: Person) -> Person:
        return Person(self.names + other.names, self.birth_dates + other.birth_dates, self.ids + other.ids)

    def taken_from(self, text: str) -> str:
        """`text` less these, labelled or not."""
        marked = text
        for number in sorted(self.ids, key=lambda number: (-len(number), number)):
            # A short id may as well be a measurement or a vertebra.
            if len(number) >= 5 and number.casefold() in text.casefold() and any(map(str.isdigit, number)):
                marked = re.sub(rf"(?<!\w){re.escape(number)}(?!\w)", _GAP, marked, flags=re.IGNORECASE)
        if born := [parts for parts in map(_date_parts, self.birth_dates) if len(parts) == 3]:
            marked = _ANY_DATE.sub(lambda date: _GAP if _date_parts(date[0]) in born else date[0], marked)
        if name := " ".join(self.names).strip():
            marked = _mark_name(marked, name)
        return text if marked == text else _closed(marked)


def _unless_known(words: re.Match[str]) -> str:
    """Capitals before a birth date or a record number are a name, unless the lexicon knows them as more than that."""
    kinds = {kind_of(word) for word in re.findall(_LETTERS, words[0].lower()) if word not in _ALSO_WORDS | _EPONYMS}
    return _GAP if kinds <= {Kind.UNKNOWN} else words[0]


def without_identifiers(finding: str, patient: Person | None = None) -> str:
    """A finding less anyone's titled or labelled name, dates and record numbers. Empty if nothing else is left.

    >>> without_identifiers("Mr Tom Quill (DOB 14/02/1951) has a left Baker cyst, discussed with Dr. Okoro.")
    'has a left Baker cyst.'
    """
    marked = finding
    if _MAY_NUMBER.search(finding.lower()):
        marked = _NUMBERS.sub(_GAP, _BEFORE_LABEL.sub(_unless_known, finding))
    for cue, end in reversed(list(_named(marked))):
        marked = marked[: cue.start()] + _GAP + marked[end:]
    marked = _DEGREE.sub(_GAP, marked)
    marked = patient.taken_from(marked) if patient else marked
    if marked == finding:
        return finding
    return closed if any(map(str.isalnum, closed := _closed(marked))) else ""
