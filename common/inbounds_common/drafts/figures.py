"""Compare numbers, dates and times by value, so that `1,000,000` matches `a million`."""

import re
from collections.abc import Hashable, Iterable, Iterator, Set
from itertools import combinations

from inbounds_common.drafts import mentions

_MONTHS = (
    *("jan(?:uary)?|январ[яь]", "feb(?:ruary)?|феврал[яь]", "mar(?:ch)?|марта?", "apr(?:il)?|апрел[яь]"),
    *("may|ма[яй]", "june?|июн[яь]", "july?|июл[яь]", "aug(?:ust)?|августа?", "sep(?:t|tember)?|сентябр[яь]"),
    *("oct(?:ober)?|октябр[яь]", "nov(?:ember)?|ноябр[яь]", "dec(?:ember)?|декабр[яь]"),
)
_COUNTED = "zero one two three four five six seven eight nine ten eleven twelve"
_SPELLED = {word: value for value, word in enumerate(_COUNTED.split())}
_SPELLED |= {"a": 1, "an": 1, "once": 1, "single": 1, "twice": 2, "both": 2, "fifteen": 15, "twenty": 20}
_SPELLED |= {"thirty": 30, "fifty": 50, "sixty": 60, "ninety": 90, "hundred": 100, "thousand": 1000}
_SPELLED |= {"million": 10**6}
_SCALES = {"thousand|тыс|k\\b": 1e3, "万": 1e4, "million|млн|миллион|m\\b": 1e6}
# The hours by which a zone is ahead of UTC. A name that leaves the season open, or that zones share, has several.
_ZONES = {
    "Z|UTC|GMT|WET": (0,), "BST|WEST|CET": (1,), "CEST|EET": (2,), "EEST|MSK|МСК|по Москве|Moscow time": (3,),
    "IST|India time": (1, 5.5), "SGT|HKT|北京时间|Beijing time": (8,), "JST|KST|Tokyo time": (9,),
    "AEST": (10,), "AEDT": (11,), "EST|CDT": (-5,), "EDT": (-4,), "CST": (-6, 8), "MDT": (-6,),
    "MST|PDT": (-7,), "PST": (-8,),
    "PT|Pacific": (-8, -7), "MT|Mountain": (-7, -6), "CT|Central Time": (-6, -5), "ET|Eastern": (-5, -4),
    "Central European|Berlin time|Paris time": (1, 2), "UK time|London time": (0, 1),
}  # fmt: skip
_SECOND, _MINUTE, _HOUR, _CENT = "sec|s\\b|сек|秒", "min|мин|分", "hour|h\\b|час|小时", "cents"
# The words for each unit, and how many of a smaller unit a source may have counted instead.
_UNITS = {
    _SECOND: (1000,),
    _MINUTE: (60, 60_000),
    _HOUR: (60, 3600, 3_600_000),
    _CENT: (),
    "day|дн|ден|天": (24, 86_400),
    "week|недел|周": (7,),
    "year|год|年": (12, 365),
    "[kmg]i?b": tuple(base**power for base in (1000, 1024) for power in (1, 2, 3)),
}
_DAY_MINUTES = 24 * 60
_MOST_TIMES = 12  # between any two of a source's first times, a reply may count the time that passed
_CENTS = re.compile(r"(?i)(?:cents|pence|_minor)\W{1,4}(\d{1,15})")
_MILLISECONDS = re.compile(r"(?:_ms|Ms)\W{1,4}(\d{1,12})")
_MONTH, _DAY = rf"\b(?:{'|'.join(_MONTHS)})\b\.?", r"\d\d?(?!\d|:\d)"
_FIGURE = re.compile(
    r"(?<![\d])(?P<year>\d{4})-(?P<month>\d\d)-(?P<day>\d\d)T?"
    r"|(?<![\d.])(?P<first>\d\d?)[./](?P<second>\d\d?)[./](?P<year2>20\d\d)(?!\d)"
    r"|(?<!\d)(?P<month2>\d\d?) ?月 ?(?P<day2>\d\d?) ?[日号]"
    rf"|(?<![\d:-])(?P<day3>{_DAY})(?:st|nd|rd|th)? (?:of )?(?!(?-i:may))(?P<name>{_MONTH})"
    rf"|(?P<name2>{_MONTH}) (?P<day4>{_DAY})(?:st|nd|rd|th)?"
    r"|(?<!\d)(?P<hour>[012]?\d)(?::(?P<minute>[0-5]\d)(?::(?P<seconds>\d\d)(?:[.,]\d{1,9})?)?(?!\d)|(?= ?[ap]\.?m\b))"
    r"(?: ?(?P<half>[ap])\.?m\b\.?)?"
    r"(?:(?: ?\(?(?:UTC|GMT)|(?(seconds) ?|(?!)))(?P<offset>[+-]\d\d?)(?::?(?P<offset_minutes>\d\d))?(?![\d:])"
    rf"| ?[(（]?(?P<zone>(?-i:{'|'.join(_ZONES)}))(?![a-z]))?"
    r"|(?<![\d.])(?P<version>\d{1,9}(?:\.\d{1,9}){2,8})"
    r"|(?<!\d)(?P<digits>\d{1,3}(?:[, _]\d{3}(?!\d)){1,6}|\d{1,30})(?:[.,](?P<fraction>\d{1,9}))?"
    rf"(?: ?(?P<scale>{'|'.join(_SCALES)}))?"
    rf"|\b(?P<word>{'|'.join(_SPELLED)})\b(?: (?P<scale2>thousand|million))?",
    re.I,
)
_PART_OF_A_NAME = re.compile(r"(?i)(?:[a-z][-_]?|\b(?:step|шаг|option) |第)\d*$")


def known_figures(text: str) -> set[Hashable]:
    """Every value that a text could fairly be said to give."""
    known: set[Hashable] = {(_CENT, float(amount)) for amount in _CENTS.findall(text)}
    text = _CENTS.sub(lambda found: f" {int(found[1]) / 100:.2f}", text)
    times: dict[int, None] = {}
    for found in _FIGURE.finditer(text):
        known |= _values(found)
        if found["hour"]:
            known |= {("clock", minutes) for minutes in _clock(found)}
            times[_clock(found)[0] * 60 + int(found["seconds"] or 0)] = None
        if year := found["year"] or found["year2"]:
            known.add(float(year))
        if version := found["version"]:
            known |= {float(version.partition(".")[0]), float(".".join(version.split(".")[:2]))}
        if found["digits"]:
            known |= {int(part) for part in re.findall(r"\d+", found[0])}  # "200, 404" is not one number
    spans = [abs(one - other) for one, other in combinations(list(times)[:_MOST_TIMES], 2)]
    spans += [60 * _DAY_MINUTES - span for span in spans if span > 30 * _DAY_MINUTES]  # across midnight
    for span in [*spans, *(int(ms) / 1000 for ms in _MILLISECONDS.findall(text))]:
        for unit, seconds in ((_SECOND, 1), (_MINUTE, 60), (_HOUR, 3600)):
            counts = round(span / seconds), round(span / seconds, 1), span // seconds % 60
            known |= {(unit, count) for count in counts}
    return known


def unknown_figures(text: str, known: Set[Hashable], spelled: bool = False) -> Iterator[str]:
    """Yield the figures not in `known`. `spelled` adds words from "three" up, which are seldom idioms."""
    text = re.sub(r"(?m)^ {0,8}\d\d?[.)] |24/7", " ", mentions.without_links(text))
    for found in _FIGURE.finditer(text):
        if word := found["word"]:
            if not spelled or (_SPELLED.get(word.lower(), 0) < 3 and not found["scale2"]):
                continue
        elif _PART_OF_A_NAME.search(text[max(0, found.start() - 12) : found.start()]):
            continue
        values = _values(found) | _other_forms(found, known)
        year = found["year"] or found["year2"]
        if not values & known or (year and float(year) not in known):
            yield found[0].rstrip(".T")


def _other_forms(found: re.Match[str], known: Set[Hashable]) -> set[Hashable]:
    """The other ways in which a source may give a time of day, or an amount that has a unit."""
    if found["hour"] and not _hours_ahead(found):
        return {("clock", clock) for clock in _clock(found)}
    if found["hour"]:  # a log's time may be given its zone, unless a source has already said that it is UTC
        return {("unzoned", clock) for clock in _clock(found) if ("utc", clock) not in known}
    unit = _named(_UNITS, found.string[found.end() : found.end() + 8].lstrip(" -"))
    amounts = [value for value in _values(found) if isinstance(value, int | float)]
    return {*((unit, n) for n in amounts), *(n * factor for n in amounts for factor in _UNITS.get(unit, ()))}


def _named(table: Iterable[str], word: str) -> str:
    """Return the first of a table's patterns that a word begins with, or ""."""
    return next((pattern for pattern in table if re.match(pattern, word, re.I)), "")


def _clock(found: re.Match[str]) -> list[int]:
    """Return a time's possible values in minutes. `9:40` may be morning or evening, unlike `09:40`."""
    hour, minute = int(found["hour"]), int(found["minute"] or 0)
    if found["half"]:
        return [(hour % 12 + 12 * (found["half"].lower() == "p")) * 60 + minute]
    is_open = hour < 12 and found["hour"][0] != "0" and not (found["seconds"] or _hours_ahead(found))
    return [hour * 60 + minute, *[(hour + 12) * 60 + minute] * is_open]


def _hours_ahead(found: re.Match[str]) -> tuple[float, ...]:
    if offset := found["offset"]:
        return (int(offset) + int(offset[0] + (found["offset_minutes"] or "0")) / 60,)
    return next((hours for names, hours in _ZONES.items() if found["zone"] in names.split("|")), ())


def _values(found: re.Match[str]) -> set[Hashable]:
    """Return a figure's possible values: several if it is ambiguous, as 03/12/2026 is."""
    if day := found["day"] or found["day2"] or found["day3"] or found["day4"]:
        name = found["name"] or found["name2"]
        month = _MONTHS.index(_named(_MONTHS, name)) + 1 if name else int(found["month"] or found["month2"])
        return {("date", month, int(day))}
    if found["first"]:
        first, second = int(found["first"]), int(found["second"])
        return {("date", first, second), ("date", second, first)}
    if found["hour"]:
        ahead = _hours_ahead(found)
        in_utc = {
            ("utc", (clock - round(hours * 60)) % _DAY_MINUTES) for clock in _clock(found) for hours in ahead
        }
        return {*in_utc} or {("unzoned", clock) for clock in _clock(found)}
    if found["version"]:
        return {found["version"]}
    if found["word"]:
        value = float(_SPELLED.get(found["word"].lower(), 0))
    else:
        value = int(re.sub(r"\D", "", found["digits"]))  # a float would round a long id
        value = float(f"{value}.{found['fraction']}") if found["fraction"] else value
    scale = (found["scale"] or found["scale2"] or "").lower()
    scaled = round(value * _SCALES.get(_named(_SCALES, scale), 1), 6)
    return {scaled, value} if scale == "m" else {scaled}  # 5m may be minutes
