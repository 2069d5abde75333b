"""Keep a study's known identifiers out of the texts that go into its manifest row."""

import re

from ..readers.files import stem
from .join import Match

# File names often hold a patient's name, which no rule can spot. So only words like these are kept.
_SERIES_WORD = re.compile(
    r"t[12](w|c|ce|gd|n|f|star|pre|post)?|b\d{1,4}|flair|dwi|dti|adc|trace|swi|swan|gre|tof|mra|mprage|spgr|pd|stir|tse"
    r"|fse|asl|perf(usion)?|cta?|ncct|mri?|us|pet|ax(ial)?|tra|cor(onal)?|sag(ittal)?|pre|post|(non)?contrast|gd|ce|fs"
    r"|[23]d|b|b?mode|doppler|cine|lung|bone|soft|brain|head|chest|thin|thick|arterial|venous|phase|left|right",
    re.IGNORECASE,
)
_DATES = ("{y}{m}{d}", "{y}[-/.]0?{M}[-/.]0?{D}", "0?{D}[-/.]0?{M}[-/.]{y}", "0?{M}[-/.]0?{D}[-/.]{y}")
_TITLE = r"\b(?:mr|mrs|ms|miss|patient)\.?\s+"


def series_name(path: str) -> str:
    """The words of a file's name that describe a series: "t1_post" for Doe_0012_t1_post.nii.gz."""
    return "_".join(filter(_SERIES_WORD.fullmatch, re.split(r"[\W_]+", stem(path)))) or "image"


def without_identifiers(text: str, match: Match) -> str:
    """`text` less the study's ids, and the name and birth date in its DICOM headers."""
    report, original = match.report, text
    numbers = {*report.keys.values(), report.patient or ""}
    numbers |= {number for scan in match.scans for number in (scan.accession, scan.patient, scan.uid)}
    for number in sorted(numbers, key=lambda number: (-len(number), number)):
        # A short id may as well be a measurement or a vertebra.
        if len(number) >= 5 and number.casefold() in text.casefold() and any(map(str.isdigit, number)):
            text = re.sub(rf"(?<!\w){re.escape(number)}(?!\w)", "", text, flags=re.IGNORECASE)
    for scan in match.scans:
        year, month, day = scan.birth_date[:4], scan.birth_date[4:6], scan.birth_date[6:]
        if len(day) == 2 and scan.birth_date.isdigit() and year in text:
            for date in _DATES:
                text = re.sub(rf"\b{date.format(y=year, m=month, d=day, M=int(month), D=int(day))}\b", "", text)
        words = [word for word in re.findall(r"[^\W\d_]{2,}", scan.patient_name) if word.casefold() in text.casefold()]
        if words:
            # Patients are called White, Small and Long, so a word goes only where it is written as a name.
            name = rf"\b(?:{'|'.join(words)})\b"
            text = re.sub(rf"{_TITLE}{name}(?:,? {name})*|{name}(?:[,^]? ?{name})+", "", text, flags=re.IGNORECASE)
            if not text.istitle():
                text = re.sub(rf"(?<=[a-z,] )(?:{'|'.join(word.capitalize() for word in words)})\b", "", text)
    return original if text == original else " ".join(text.split())
