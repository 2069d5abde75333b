"""A report's text as sentences, each with its section and the headings above it."""

import html
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from .lexicon import CUE, NEUTRAL, SECTIONS, SITE, SIZE, UNSIDED, Kind, kind_of, kinds_of, pattern, sides_of, words_of

_NAMES = "|".join(f"(?P<{name}>{names})" for name, names in SECTIONS.items())
_SECTION = re.compile(rf"(?:{_NAMES})(?: ?\(s\))?(?: ?:| - |\.?$)[ :-]*", re.IGNORECASE)
_CAPITAL_SECTION = re.compile(r"\b(FINDINGS|IMPRESSION|CONCLUSION|TECHNIQUE|COMPARISON) (?=[A-Z][a-z]|\d[.)])")
_INLINE_HEADING = re.compile(
    r"\b(?:(?i:(?:clinical |other |additional |incidental |findings ?(?:/|and|&) ?)?(?:findings|impression|conclusion))"
    r"|(?:CLINICAL |Clinical )?(?:HISTORY|History|INDICATION|Indication)|TECHNIQUE|Technique|COMPARISON|Comparison"
    r"|(?<=[a-z] )(?:LEFT|RIGHT|Left|Right)(?: [A-Za-z]{1,12}){0,2}) ?:"
)
_ATTRIBUTE = re.compile(
    r"(?:[-*] )?(?:location|side|laterality|position|(?:maximum )?size|composition|echogenicity|shape|margins?"
    r"|orientation|echogenic foci|vascularity|(?:acr )?ti-?rads(?: \w+)?) ?:",
    re.IGNORECASE,
)
_DEIDENTIFIED = re.compile(
    r"(?=[\[<{_x])(?:\[\*\*[^\]\n]{0,80}\]|_{2,}|\bX{3,}\b|[\[<{]{1,2}(?:name|date|time|redacted|removed|phi|id|patient|doctor|person"
    r"|hospital|location|age|mrn)(?:[ _][a-z]{1,12})?[\]>}]{1,2})",
    re.IGNORECASE,
)
_MARKUP = re.compile(r"\*\*|[=~#]{2,}|-{3,}|</?(?:b|i|u|strong|em)>|[\u200b\ufeff\xad]")
_BREAK = re.compile(r"\r\n?|[\v\f\u2028\u2029]|<br ?/?>|</?p>|\\\.br\\|(?:\\r)?\\n")
_BULLET = re.compile(
    r"(?:[-*+>#\u2013\u2014] ?(?![\d.])|[-*+\u2013\u2014] |\(?\d{1,2}[.)](?!\d) ?|\(?[a-h]\) |[a-h]\. )"
)
_NUMBERED = re.compile(r"(?=[(\d])(?:^|(?<=[ :.]))\(?(\d{1,2})(?:[.)](?: |(?=[A-Za-z]))|- ?(?=[A-Z]))")
_STOP = re.compile(
    r"""(?=[^\w ,])(?:[.!]+(?!\d)["\u201d]?|(?<=[a-z]{2})\.(?=\d)|\?+(?= [A-Z"])|[•·●▪◦\uf0b7]|(?<= )" )"""
)
_ABBREVIATION = re.compile(
    r"(?:\b(?:dr|drs|mr|mrs|prof|vs|approx|appr|cf|incl|esp|fig|st|lt|rt|bilat|ant|post|sup|inf|lat|max|resp|susp|e\.g"
    r"|i\.e|i\.v|(?-i:[LR])|(?:dr\.?|by) (?-i:[A-Z]))|(?<![\w/.-])[ei](?=\.[gev]\b))\.$",
    re.IGNORECASE,
)
_UNIT_STOP = re.compile(
    r"(?:mm|cm|ml|cc|etc)\. (?:x |in |of |and |at |on |sized? |diameter|[(\d][^.)])|\b(?:[Nn]o|ca|im|se)\. ?\d"
)
_ORDINAL = re.compile(
    r"(?<=\d)\.,? (?!no )[a-z]|(?<=\d)\.,? \d\d?\.[ ,]"
)  # "the left 2. rib", as translations write it
_MAY_TELL = pattern("comparisons?|contrast|priors?")  # headings that, among the findings, are followed by more
_SUBHEADING = re.compile(r"([A-Za-z][A-Za-z ,/&()'-]{0,60}?) ?(?::(?!\d\d\b)| [-\u2013] |$)[ :-]*")


@dataclass(frozen=True, slots=True)
class Sentence:
    text: str
    section: str  # "findings", "impression", "advice" or "title"
    heading: str  # the site that the headings above it name: "Kidneys, Left"
    opens_paragraph: bool


def _lines(text: str) -> Iterator[str]:
    """Lines with wrapping undone. An empty one is a paragraph break."""
    text = _BREAK.sub("\n", unicodedata.normalize("NFKC", html.unescape(text))).replace("\u2019", "'")
    text = _MARKUP.sub("", _DEIDENTIFIED.sub(" ", text))
    lines = [re.sub(r" (?=[,.;](?: |$))", "", " ".join(line.split())) for line in text.split("\n")]
    width = max(map(len, lines))
    run: list[str] = []
    for line in lines:
        if run and _ATTRIBUTE.match(line) and Kind.FINDING in kinds_of(run[0][:80]):  # a lesion described as a form
            run[-1], line = run[-1].rstrip(".") + ("" if run[-1][-1] == ":" else ","), line.lstrip("-* ")
        elif run and not (line and _continues(run, line, width)):
            yield " ".join(run)
            run = []
        if line:
            run.append(line)
        else:
            yield ""
    if run:
        yield " ".join(run)


def _continues(run: list[str], line: str, width: int) -> bool:
    above = run[-1]
    words = words_of(above[-40:])
    if not words or _SECTION.fullmatch(above):
        return False
    if (section := _SECTION.match(line)) and (":" in section[0] or not line.islower()):
        return False
    if above[-1] == ":":
        answers = Kind.FINDING in kinds_of(above) or not _subheading(line)[0]
        return answers and not _subheading(above)[0] and ":" not in line
    if above[-1] in ".!?":
        return bool(_ABBREVIATION.search(above[-12:]))
    if len(run) == 1 and _subheading(above)[0] and not _subheading(above)[1] and not line[0].islower():
        return False
    dangling = above[-1] in ",(-/" or bool(CUE.dangling.fullmatch(words[-1]))
    if _BULLET.match(line) or (":" in line and _subheading(line)[0]):
        return dangling and line[0].isdigit()
    if dangling or line[0] == "(" or (kind_of(words[-1]) is Kind.SIDE and not line[:2].istitle()):
        return True
    full = len(above) + len(line.partition(" ")[0]) >= width >= 30  # the next word would not have fitted
    if line[0].islower():
        return full or not run[0][0].islower() or kind_of(words[-1]) in SITE
    return full and not line[:2].istitle() and not line.lower().startswith("no ") if line[0].isalpha() else full


def _sentences(line: str) -> Iterator[str]:
    line = _CAPITAL_SECTION.sub(r"\1: ", line)
    for part in _list_entries(line):
        start, cased = 0, not part.islower()
        for stop in _STOP.finditer(part):
            at = stop.start()
            if part[at] == "." and (
                _ABBREVIATION.search(part[max(0, at - 12) : at + 1])
                or part[max(0, at - 1) : at + 2].lower() in ("e.g", "i.e", "i.v")
                or (cased and _ORDINAL.match(part, at))
                or any(_UNIT_STOP.match(part, at - back) for back in (2, 3) if at >= back)
            ):
                continue
            yield from _before_headings(part[start : stop.end()])
            start = stop.end()
        yield from _before_headings(part[start:])


def _before_headings(text: str) -> list[str]:
    cuts = [heading.start() for heading in _INLINE_HEADING.finditer(text)] if ":" in text else []
    return [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]


def _list_entries(line: str) -> Iterator[str]:
    """Split "1. A 2. B". Counting tells these numbers from those of "grade 2. Next"."""
    start, expected = 0, 1
    for mark in _NUMBERED.finditer(line):
        before = line[max(0, mark.start() - 12) : mark.start()].rstrip().lower()
        opens = mark.start() == 0 or (
            before.endswith((":", ".")) and int(mark[1]) == 1 and line[mark.end() :][:1] != ""
        )
        if before.endswith(("rads", "rads:", "category", "category:", "grade", "type", "segment", "level", " x")):
            continue
        if opens or (expected > 1 and int(mark[1]) == expected):
            yield line[start : mark.start()]
            start, expected = mark.end(), int(mark[1]) + 1
    yield line[start:]


@lru_cache(maxsize=1024)
def _subheading(text: str) -> tuple[str, str]:
    """A leading name of a site and what follows it, or "" and the whole text."""
    match = _SUBHEADING.match(text)
    if match:
        words = [word for word in words_of(match[1]) if word not in ("and", "the", "of", "nodes", "findings", "l", "r")]
        kinds = set(map(kind_of, words))
        if (words and kinds <= SITE) or (not words and match[1] in ("L", "R")):
            return match[1], text[match.end() :]
        if ":" in match[0] and kinds <= SITE | {Kind.PLAIN} and kinds & {Kind.SIDE, Kind.ORGAN} and len(words) < 6:
            states = {"no", "not", "normal", "flow", "activity"} & set(words)
            return ("", text) if states else (match[1], text[match.end() :])
    return "", text


class _Headings:
    """The headings in force: at most an organ, a side, and something within them."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.inline = False  # the last one shares its line with text
        self.fresh = False  # no line has ended since its text began

    def enter(self, name: str, *, inline: bool) -> None:
        words, sided = set(words_of(name)), [place for place, above in enumerate(self.names) if sides_of(above)]
        if sides_of(name):
            above = self.names[: sided[0]] if sided else self.names
            if not above and sided and not kinds_of(name) & {Kind.ORGAN, Kind.PART}:
                above = [" ".join(word for word in self.names[sided[0]].split() if not sides_of(word))]
            self.names = [] if Kind.ORGAN in kinds_of(name) else list(filter(None, above[:1]))
        elif (
            sided
            and not words & UNSIDED
            and not (self.inline and len(self.names) == sided[0] + 1 and Kind.ORGAN in kinds_of(name))
        ):
            self.names = self.names[: sided[0] + 1]
        else:
            self.names = []
        self.names.append(name)
        self.inline, self.fresh = inline, True

    def over(self, text: str) -> str:
        if not self.names:
            return ""
        sides, own = sides_of(" ".join(self.names)), sides_of(text)
        if sides and own and not sides & own:
            return ""
        elsewhere = (set(words_of(text)) & UNSIDED) - set(words_of(" ".join(self.names))) - {"other"}
        if not self.fresh and (elsewhere or (self.inline and Kind.ORGAN in kinds_of(text) and not sides)):
            return ""
        return ", ".join(self.names)


def split_report(text: str) -> Iterator[Sentence]:
    """The sentences of a report, without its history, technique and other preamble."""
    lines = [[part for found in _sentences(line) if (part := _trimmed(found))] for line in _lines(text)]
    starts = [
        (row, place)
        for row, line in enumerate(lines)
        for place, part in enumerate(line)
        if (match := _SECTION.match(part))
        and match.lastgroup == "findings"
        and not match[0].lower().startswith("report")
    ]
    body = starts[0] if starts else (-1, 0)
    section, resumed, headings, said, opens = "findings", "findings", _Headings(), 0, True
    for row, line in enumerate(lines):
        opens = opens or not line
        for place, part in enumerate(line):
            while (match := _SECTION.match(part)) and (":" in match[0] or len(line) == 1 or match.end() < len(part)):
                resumed = section if section in ("findings", "impression") else resumed
                section, part, said, opens = match.lastgroup or "", _trimmed(part[match.end() :]), 0, True
                section = "findings" if section == "addendum" else section
                if section == "preamble" and starts and (row, place) > body and _MAY_TELL.match(match[0].lower()):
                    section = resumed
                if section in ("findings", "impression"):
                    headings = _Headings()
            if not part:
                continue
            aside = section in ("preamble", "title")
            # Without a FINDINGS heading ahead, nothing marks where the preamble ends, so it ends early.
            if aside and said and (row, place) > body and _ends_preamble(part, place, row + 1 == len(lines)):
                section, aside = resumed, False
            name, rest = _subheading(part)
            if name and (not aside or (said and ":" in part and not starts)):
                section = resumed if aside else section
                while name:
                    headings.enter(name, inline=bool(rest))
                    part, opens = _trimmed(rest), True
                    name, rest = _subheading(part) if ":" in part[:62] else ("", part)
            said += 1
            if part and section != "preamble":
                yield Sentence(part, section, headings.over(part), opens)
                opens = False
        if line and (headings.inline or not _subheading(line[-1])[0]):
            headings.fresh = False


def _ends_preamble(text: str, place: int, last_line: bool) -> bool:
    lower = text.lower()
    observed = CUE.observed.search(lower) or SIZE.search(lower)
    return bool(place == 0 or observed or (last_line and not kinds_of(text) <= NEUTRAL))


def _trimmed(text: str) -> str:
    text = text.strip(' "\u201c\u201d•·●▪◦\uf0b7,;')
    if bullet := _BULLET.match(text):
        text = text[bullet.end() :]
    return text if any(map(str.isalnum, text)) else ""
