"""What one phrase says, taken alone."""

import re
from enum import IntEnum, auto
from functools import lru_cache

from .lexicon import FOREIGN, NEUTRAL, SITE, SIZE, Kind, kinds_of, pattern, words_of
from .measurements import is_unusual


class Says(IntEnum):
    FINDING = auto()
    NOTHING_YET = auto()  # no cue of its own: it takes its sense from its neighbours, or else is a finding
    DENIAL = auto()  # "no effusion", which may run on to the phrases after it
    ABSENCE = auto()  # "effusion is not seen", which may reach back
    NORMAL = auto()
    DESCRIPTION = auto()  # "smooth margins": normal of an organ, but part of the finding for a lesion
    ADVICE = auto()
    HISTORY = auto()
    ASIDE = auto()  # technique, comparison, signatures


_SEEN = """seen|observed|detected|identified|visuali[sz]ed|visible|noted|found|present|evident|demonstrated|appreciated
    |shown|apparent|depicted|monitored|encountered|elicited|distinguished|suspected|considered|revealed"""
_BE = "is|are|was|were|appears?|appeared|remains?|seems?|looks?|be|been"
VERB = pattern(f"{_BE}|{_SEEN}|has|have|had|shows?|demonstrates?|measures?|contains?|reveals?|persists?")
COPULA = pattern(f"{_BE}|has|have|shows?|demonstrates?")
PLACE = pattern("in|within|at|on|along|around|near|over|under|from|involving|adjacent|behind|between")

_HEDGE = pattern("""(?:cannot|can't|not|n't|never|difficult to|unable to|impossible to)(?: [a-z]+){0,4}
    [ ](?:exclude[ds]?|ruled?[ -]out|differentiated?)|not only|no (?:doubt|less than|more than)""")
_GRADED = re.compile(r"rads\W*(?:category\W*)?(?:tr)?[02-6]|^(?=.*%)(?!no |.*\bnormal).{0,200}\d ?%(?!ile)")
_DENIAL = pattern(r"""no|without|w/o|neither|nor|nil|nothing|negative for|(?<!-)free (?:of|from)|clear of|absence of
    |lack of|absent(?= [a-z])(?! (?:in|on|at|from|within|bilaterally)\b)""")
_NOT = pattern(r"not|cannot|[a-z]+n't|no longer")
_ABSENCE = pattern(rf"""(?:not|no longer|[a-z]+n't)(?: (?:be|been|[a-z]+ly|well))* (?:{_SEEN})|absent
    |(?:is|are|was|were|been) (?:excluded|ruled out)|(?:none|nil|negative|no)(?: (?:{_SEEN}))?(?=\W*$)""")
_RESOLVED = pattern(r"""(?:has|have|is|are|was|were|now|completely|fully) (?:resolved|disappeared)|resolved(?=\W*$)
    |(?:complete|interval) resolution of""")
_PARTLY = pattern("partial(?:ly)?|near(?:ly)?|almost|incomplete(?:ly)?|largely|mostly|not|no|some|residual|most")
_EARLIER = pattern(
    r"previous(?:ly)?|prior|earlier|before|old (?:exam|stud)\w+|last|preceding|formerly|(?:19|20)\d\d"
    "|january|february|march|april|june|july|august|september|october|november|december"
)
_COURSE = pattern("""changed?|differences?|progression|regression|growth|improvement|worsening|resolution|response
    |evolution|alteration|changes(?= (?:in|of|to|was|were|are)\\b)""")
_AMOUNT = pattern("increase|decrease|reduction|enlargement|expansion|extension")
_DEFINITE = re.compile(
    pattern("""the|this|these|known|described|existing|stable|unchanged|residual|persistent|following|after
    |(?:surrounding|around|within|adjacent to|from|in) an?""").pattern
    + r"(?= ((?:[^ ]+ ?){1,7}))"
)
_PHRASE_END = pattern("to|for|or|that|which|is|are|was|were|with|suggest[a-z]*|in terms")
# To lack one of these is the finding.
_VITAL = pattern("""flow(?![ -](?:limit|signific|restrict))|flow voids?|(?:cardiac|heart|fetal|foetal)
    [ ](?:activity|motion|beat|tones?|movements?|pulsations?|pole)|heartbeat|compressibility|compressible|augmentation
    |phasicity|vascularity|perfusion|peristalsis|pulsatility|differentiation|aeration|ventilation|continuity|patency
    |normal|(?:doppler|colou?r) signal|waveforms?|filling(?![ -]defect)|opacification of the [a-z ]{0,30}(?:artery|vein)
    |yolk sac|embryo|gestational sac|intrauterine (?:pregnancy|gestation)|amniotic fluid|liquor|nasal bone|jets?
    |(?:fatty )?hilum(?=\\W*$)|visuali[sz]ation|bright spot|septum pellucidum|corpus callosum|excretion
    |recanali[sz]ation""")
_EXCESS = pattern(
    "internal|intralesional|abnormal|increased|turbulent|reversed|retrograde|significant|pathologic(?:al)?"
)

_NORMAL = pattern(r"""normal(?:ly)?|unremarkable|natural|wnl|nad|preserved|maintained|intact|physiologic(?:al)?
    |(?:age[- ])?appropriate|as expected|satisfactory|negative|(?:bi|ti)-?rads\W*(?:category\W*)?1|non-?(?:dilated
    |enlarged|distended|thickened)|undilated|within (?:the )?(?:expected |usual )?(?:limits|range)(?! of)""")
_DESCRIPTION = pattern("""clear|open|patent|smooth|regular|homogene?ous|symmetric(?:al)?|uniform|compressible|antegrade
    |anterograde|(?:tri)?phasic|hepatopetal|well[- ](?:aerated|pneumati[sz]ed|distended|expanded|defined)|aerated
    |(?:is|are) (?:in the )?(?:midline|central)|anteverted|anteflexed|cephalic|vertex presentation|closed|adequate|good
    |(?:single|singleton|live|viable) intrauterine|thin[- ]walled|placenta(?: is|:)? (?:anterior|posterior|fundal)
    |(?:anterior|posterior|fundal) placenta|(?:flow|activity|movements?|motion|augmentation|sac|voids?)
    (?: is| are)? (?:present|seen|noted|demonstrated)|three[- ]vessel cord""")
_NOT_NORMAL = pattern(r"""(?:than|above|below|beyond|exceeds?|exceeding|outside(?: of)?|over|under|twice|times
    |near(?:ly)?|almost|of(?<!^of)(?<!is of)(?<!are of)(?<!limits of)(?<!limit of)(?<!and of))
    [ -](?:the )?(?:upper limits? of )?normal|borderline
    |(?:partial(?:ly)?|poorly|less|barely|incompletely|partly|only|non)[ -](?:[a-z]+ )?(?:patent|preserved|compressible
    |aerated|maintained|clear|intact|viable)|patent (?:foramen|ductus|urachus|(?:para)?umbilical vein|processus)
    |(?:cervix|os) (?:is |appears )?open|open (?:cervix|internal os)""")
_BENIGN = pattern("non-?(?:dilated|enlarged|distended|thickened)|well[- ]distended|thin[- ]walled")
_SOUND = pattern(
    "normal(?:ly)?|patent|intact|preserved|maintained|clear|open|smooth|regular|homogene?ous|symmetric(?:al)?|natural"
)

_ADVICE = pattern("""recommend[a-z]*|advis(?:e|ed|able)|(?:is|are|be) (?:suggested|indicated|warranted|needed|required
    |helpful|useful|beneficial|of (?:value|benefit))|^suggest|^consider|^if|please|correlat(?:e|ion)
    |follow[- ]?up(?! (?:ct|exam|stud))
    |(?:should|could|can|may|would) be (?:considered|performed|obtained|evaluated|followed|correlated)|if clinically
    |as clinically|(?:appropriate|useful) to|referral|^routine (?:annual )?screening|^continue""")
_PURPOSE = pattern("exclude|rule out|in terms of|for|if|to (?:assess|evaluate|confirm|look)|regarding|in case")
_HISTORY = pattern(r"""history of|h/o|hx|year[- ]old|present(?:s|ed|ing) with|complain[a-z]+|^(?:rule out|r/o|query)
    |^(?:evaluate|assess) for|referred (?:for|with)""")
_SHOWS = pattern(f"{_SEEN}|shows?|showed|demonstrates?|reveals?|there|now|has|have")
_TECHNIQUE = pattern(r"""(?:was|were|been|is|are) (?:performed|obtained|acquired|administered|injected|given|reviewed
    |used|reconstructed|made|taken|discussed|communicated)|administration|artifacts?|artefacts?|suboptimal(?:ly)?
    |optimal(?:ly)?|non-?diagnostic|(?:limited|degraded|obscured) (?:by|due)|body habitus|(?:overlying )?bowel gas
    |reformat[a-z]*|reconstructions?|(?:lack|absence) of (?:iv |intravenous )?contrast
    |contrast (?:material |agent |medium )?(?:is|was) not
    |(?:could not|cannot) be (?:[a-z]+ly )?(?:evaluated|assessed)|(?:low|radiation)[- ]dose|dose reduction
    |false negative|(?:with|without|after|using) (?:[a-z]+ )?contrast (?:material|agent|medium)
    |^(?:compared|comparison)|was (?:compared|evaluated (?:together|by))""")
_CLERICAL = pattern(r"""signed|dictated|transcribed|(?:reported|verified|approved|read|reviewed) by|discussed with
    |communicated|notified|thank(?:s| you)|end of report|dr|m\.?d|radiologist|sonographer|attending|page \d|addendum
    |pending|to follow|see (?:above|below|[a-z ]{0,20}reports?|findings|impression|comments?|note)|as above|cancell?ed
    |not (?:available|performed|done|attend|reported|completed|applicable)|unavailable|available|n/a|refused|declined
    |^no (?:[a-z]+ )?(?:priors?|previous|comparisons?|reports?|images?|text|data|dictation|results?)
    |^(?:final|preliminary) report""")


def _abnormal(text: str) -> bool:
    return Kind.FINDING in kinds_of(text)


def _presupposes(text: str) -> bool:
    """Whether a finding is spoken of as existing, as in "... within the left frontal infarct"."""
    return any(_abnormal(_PHRASE_END.split(match[1])[0]) for match in _DEFINITE.finditer(text))


@lru_cache(maxsize=4096)
def judge(text: str) -> Says:
    """The sense of a lower-case phrase."""
    words = words_of(text)
    kinds = kinds_of(text)
    abnormal = Kind.FINDING in kinds
    if _HEDGE.search(text) or not FOREIGN.isdisjoint(words) or _GRADED.search(text) or is_unusual(text):
        return Says.FINDING
    if history := _HISTORY.search(text):
        told = _SHOWS.search(text, history.end()) or _abnormal(text[: history.start()]) or SIZE.search(text)
        return Says.FINDING if told else Says.HISTORY
    if (advice := _ADVICE.search(text)) and not _DENIAL.match(text):
        return Says.FINDING if names_finding(text) or (abnormal and _SHOWS.search(text, advice.end())) else Says.ADVICE
    if not abnormal and _CLERICAL.search(text) and not kinds & {Kind.SIDE, Kind.ORGAN}:
        return Says.ASIDE
    if _TECHNIQUE.search(text) and not _NORMAL.search(text) and not _abnormal(_TECHNIQUE.sub("", text)):
        physical = re.search(r"susceptibility|blooming|metal|comet|twinkl|ring[- ]down|extravas|leak|filling", text)
        if not physical and not (
            _SHOWS.search(text) and Kind.OPEN in kinds and not _NOT.search(text) and "arti" not in text
        ):
            return Says.ASIDE
    if resolved := _RESOLVED.search(text):
        return Says.FINDING if _PARTLY.search(text, 0, resolved.end()) else Says.ABSENCE
    absence, denial = _ABSENCE.search(text), _DENIAL.search(text)
    if absence and not (absence[0] == "absent" and _DENIAL.match(text, absence.start())):
        return _judge_absence(text[: absence.start()], absence[0], text[absence.end() :])
    if denial and not text.startswith("no longer", denial.start()):
        return _judge_denial(text[: denial.start()], denial[0], text[denial.end() :])
    if negation := _NOT.search(text):
        return _judge_not(text[: negation.start()], text[negation.end() :])
    return _judge_affirmation(text, kinds)


def names_finding(text: str) -> bool:
    """Whether advice also tells of a finding, and not only of one to look for."""
    stated = _PURPOSE.split(text)[0]
    sought = re.search(r"\b(?:exclude|rule out|in terms of|if)\b", text)
    told = text[: sought.start()] if sought else text
    placed = SIZE.search(told) or Kind.SIDE in kinds_of(told) or re.search(r"\b(?:possible|probable|suspected)", told)
    return (
        _abnormal(re.sub(r"\b(?:surgical|histopath\w+|pathology)", "", stated))
        or _presupposes(told)
        or bool(placed and _abnormal(told))
    )


def _judge_absence(subject: str, cue: str, rest: str) -> Says:
    if _EARLIER.search(rest) and not re.search(r"\b(?:current|today|present|this|now|compared)\b", rest):
        return Says.FINDING  # new since then
    if cue in ("none", "nil", "no", "negative") or cue.startswith("none"):
        return Says.FINDING if _lacks_vital(subject) else Says.NORMAL if not _abnormal(subject) else Says.ABSENCE
    if re.search(r"\b(?:that|which|who)\b", subject[-20:]) or (
        _abnormal(subject) and _abnormal(rest) and VERB.search(rest)
    ):
        return Says.FINDING
    if re.search(r"\b(?:well|clearly|fully|completely|adequately)\b", cue):
        return Says.ASIDE if kinds_of(subject) <= NEUTRAL else Says.FINDING
    if _abnormal(subject) and re.search(
        r"\bon (?:the )?(?:t1|t2|flair|dwi|ultrasound|us|mammo|ct|mri|unenh|non)", rest
    ):
        return Says.FINDING  # so it is seen by other means
    if "surgically" in subject or (kinds_of(subject) <= NEUTRAL and not re.search(r"patholog|finding|sign", subject)):
        return Says.FINDING  # an organ is missing
    head = PLACE.split(subject, maxsplit=1)
    if _lacks_vital(subject) or _still_there(subject) or (head[0] and head[1:] and _presupposes(head[1])):
        return Says.FINDING
    return Says.ABSENCE


def _lacks_vital(text: str) -> bool:
    vital = _VITAL.search(text)
    if not vital or _abnormal(text[: vital.start()]) or _EXCESS.search(text, 0, vital.start()):
        return False
    after = text[vital.end() :]
    return (
        not PLACE.search(text[: vital.start()].strip(), 1)
        and not _abnormal(" ".join(after.split()[:1]))
        and not after.startswith(" of the mid")
    )


def _still_there(denied: str) -> bool:
    """Whether it is only the course of a finding that is denied: "no change in the nodule"."""
    if course := _COURSE.search(denied):
        return not _abnormal(denied[: course.start()]) and (
            bool(kinds_of(denied[course.end() :]) & {Kind.FINDING, Kind.UNKNOWN})
            or bool(
                SIZE.search(denied)
                or re.search(r"\b(?:fluid|nodes?|air|enhancement|densit\w+)\b", denied[course.end() :])
            )
        )
    amount = _AMOUNT.search(denied)
    rest = denied[amount.end() :] if amount else ""
    sized = re.match(r" (?:was [a-z]+ )?(?:in|of) (?:the )?(?:size|number|volume|extent|amount)", rest)
    return _abnormal(_PHRASE_END.split(rest)[0] if not sized else rest) and bool(
        sized or rest.startswith((" of ", " in "))
    )


def _judge_denial(subject: str, cue: str, denied: str) -> Says:
    if _abnormal(_BENIGN.sub("", subject)) or _still_there(denied):
        return Says.FINDING
    if Kind.UNKNOWN in kinds_of(subject) and not kinds_of(subject) & SITE:
        return Says.FINDING
    if _lacks_vital(denied) and cue not in ("clear of", "free of"):
        return Says.FINDING
    if cue in ("absent", "absence of") and kinds_of(denied) <= NEUTRAL and "contrast" not in denied:
        return Says.FINDING
    if _presupposes(denied) and not re.match(r" (?:evidence|sign|trace) of the", denied):
        return Says.FINDING
    if cue in ("without", "w/o") and not COPULA.search(subject) and not kinds_of(subject) <= NEUTRAL:
        return Says.FINDING  # "free fluid without septations"
    if (
        re.search(r"\b(?:fluid|air|gas|blood|nodes?|enhancement|density)\b", subject)
        and not PLACE.match(subject)
        and not _NORMAL.search(subject)
    ):
        return Says.FINDING
    return Says.DENIAL


def _judge_not(subject: str, predicate: str) -> Says:
    if _abnormal(subject) or not kinds_of(subject) <= NEUTRAL | {Kind.OPEN} or _SOUND.search(predicate):
        return Says.FINDING
    if (
        _lacks_vital(predicate)
        or _still_there(predicate)
        or _presupposes(predicate)
        or re.search(r"\bcompress", predicate)
    ):
        return Says.FINDING
    if re.search(r"\b(?:fluid|air|gas|blood|enhancement)\b", subject) and "amniotic" not in subject:
        return Says.FINDING
    return Says.NORMAL if _abnormal(predicate) and not _SHOWS.search(subject) else Says.FINDING


def _judge_affirmation(text: str, kinds: frozenset[Kind]) -> Says:
    if _NOT_NORMAL.search(text):
        return Says.FINDING
    normal, described = _NORMAL.search(text), _DESCRIPTION.search(text)
    cue = normal or described
    if not cue:
        return Says.NOTHING_YET
    if _abnormal(_BENIGN.sub("", text)):
        return Says.FINDING
    before, after = text[: cue.start()], text[cue.end() :]
    predicate = COPULA.search(before) or COPULA.match(cue[0]) or not before.strip() or not words_of(after)
    if kinds <= NEUTRAL or (normal and (predicate or Kind.UNKNOWN not in kinds)):
        stray = (
            re.search(r"\b(?:free|pelvic|pleural|pericholecystic) (?:fluid|air|gas)\b", text)
            and "physiolog" not in text
        )
        return Says.FINDING if stray else Says.NORMAL if normal else Says.DESCRIPTION
    if (
        COPULA.search(before)
        and kinds_of(before) & SITE
        and kinds_of(after) <= NEUTRAL
        and not before.startswith("there")
    ):
        return Says.DESCRIPTION
    return Says.FINDING
