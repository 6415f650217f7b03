"""Take credentials and payment details out of a text, and contact details if asked.

Masking takes linear time: each pattern has a bounded length, or cannot fail after a long run of characters.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from inbounds_common.languages import Wording

Contact = Literal["mail", "phone"]
Span = tuple[int, int, str]

_NUMBERS = {"card number", "social security number"}  # which an id can match by chance
_REST = r"(?:\.?[\w+/=~-])*+"  # of a token whose beginning was recognised
_ISSUED = (  # how the keys of well-known services begin
    r"(?:A3T[A-Z0-9]|A[KS]IA|ABIA|ACCA)[A-Z0-9]{16}",
    r"(?:gh[opusr]_|github_pat_|gl(?:pat|dt|ft|soat|rt|cbt|imt|ptt|agent|oas)-|GR1348941|npm_|pypi-Ag)[\w-]{20}",
    r"(?:[rs]k_(?:live|test)_|whsec_|sq0(?:csp|atp)-|shp(?:at|ss|ca)_|AIza|GOCSPX-|ya29\.|SG\.)[\w-]{20}",
    r"(?:sk-(?:ant|proj|svcacct|admin|or)-|inb_[a-z]{1,12}_|dop_v1_|hvs\.)[\w-]{20}",
    r"(?:sk-|hf_|pn[ub]_)[A-Za-z0-9]{32}|(?:SK|dapi)[0-9a-f]{32}|[0-9a-f]{32}-us\d|(?:xox[abeoprs]|xapp)-\d{1,20}-\w",
    r"\d{8,10}:AA[\w-]{33}|[MNO][\w-]{23,25}\.[\w-]{6}\.[\w-]{27}",  # Telegram's and Discord's bots
)
_WORDING = Wording(Path(__file__).with_name("masking.toml"))
_PASSWORD = (
    r"pass? ?(?:wor[dt]|phrase|code)|passwd|\bp/?wd?\b|(?:secret|seed|recovery) phrase|mnemonic|kennwort"
    r"|contrase[ñn]a|mot de passe|пароль|密码"
)
_PASSWORD_IS = re.compile(
    rf"(?i)(?:(?:{_PASSWORD})"
    r"(?:(?: (?:for|on|of|I) [\w@.' -]{1,40}?)? (?:is|was|ist|lautet|est?)(?: now| still| just)?:?\s"
    r"|[* ]{0,2}[:：是为=](?:\*\*)? {0,9}(?:\r?\n {0,9})?| [—-] |'s )"
    r"""|(?:changed|set) (?:my |our |the |their |his |her )?pass(?:word|phrase) to |мой пароль )["'“‘«„`*]{0,2}"""
)
_OF_A_LOGIN = re.compile(
    rf"(?i)(?:{_PASSWORD})(?!_)|cred(?:ential)?s|\bpass\b|\blog ?in(?: is| details|:)"
    r"|wachtwoord|\bsenha|hasło|パスワード|비밀번호"
)
_UNQUOTED = re.compile(r"""(?a)(?:(?![,;:<>|"'`])[!-~])++""")
# Small letters and digits together, as people make passwords. Not an id, an amount, an address or a product.
_MADE_UP = re.compile(
    r"(?=.*\d)(?=.*[a-z].*[a-z])(?![a-z]+\d*[._-]|[\d.]+[a-z]{1,4}$|[\da-f-]+$|\W|.*[/=\[]|.*\.[a-z]{2,7}$)"
    r"(?!(?i:office|microsoft|windows|ubuntu|android|iphone|ipad|macos|argon|1password|auth0)).{6,60}"
)
_BEFORE_A_USER = re.compile(r"(?i)\b(?:for|as|account|user(?: ?name)?(?: is)?):? $")
_SENTENCE = re.compile(r"(?:[^.?\n。]|\.(?=\S))++")
_TOKEN = (
    r"""[^\s,;.:=()\[\]{}<>|"“”»`*，。—–-](?:[^\s,;=()\[\]{}<>"“”»`，。]{0,200}(?<![.:*?'’]))?+(?![=(\[:])"""
)
_CLAUSE = re.compile(  # a list of single words, or else words up to a stop. A long line may have been wrapped
    rf"\w++(?:, \w++){{2,40}}(?! \w)|{_TOKEN}(?:(?:[ \t\xa0]{{1,3}}|(?<=.{{60}}) ?\r?\n(?=[a-z])){_TOKEN}){{0,40}}"
)
_LOGGED = re.compile(r"(?=[A-Za-z]*[\d!#$%^&@_])\S{6,}(?= [a-z])")  # as in `hunter2 timed out`
_ADDRESS_OR_ID = re.compile(r"\S+@\S+\.[a-z]+|[a-z]+_\d+")
_WORD = re.compile(r"(?:[^\s,!-]|-(?![^\W\d]))+")  # a hyphen before a letter parts two words
# In each of these, the first group is what is masked.
_SHAPES = [
    (kind, re.compile(pattern, re.ASCII))
    for kind, pattern in (
        ("private key", r"(?s)(-----BEGIN [A-Z0-9 ]{0,40}PRIVATE KEY.*?(?:-----END [A-Z0-9 ]{1,40}-----|$))"),
        ("access token", rf"(?i)\b(?:bearer|authorization\W{{1,9}}token) ([\w+/=~.-]{{16}}{_REST})"),
        ("access token", rf"(eyJ(?<![\w-]eyJ)[\w-]{{8,}}+={{0,2}}\.[\w-]{_REST})"),
        ("access token", r"(?i)[?&][\w-]{0,20}(?:sig|signature)=([\w%+/=~-]{16,})"),
        ("access token", r"(?i)\bauthorization\W{1,9}basic ([\w+/=]{8,})"),
        ("access token", r"hooks\.slack\.com/services/([\w/]{20,})"),
        ("API key", rf"(?<![A-Za-z0-9])((?:{'|'.join(_ISSUED)}){_REST})"),
        ("password or key", r"""://[^\s/:@\[]{0,100}:([^\s/"']{1,200}|(?!\d{1,5}/)[^\s"'@]{1,200})@"""),
        ("password or key", r"""\bcurl\b[^\n]{0,200}? (?:-u|--user) ["']?[^\s:]{1,100}:([^\s"'\[]+)"""),
        ("password or key", r"""\b(?:mysql\w{0,5} [^\n]{0,200}?(?<= )-p|sshpass -p ?)["']?([^\s"'\[]+)"""),
        ("access token", r"(?i)(?<![a-z])(?:session|sid)=([\w%.+/=-]{20,})"),
        (
            "PIN",
            r"(?i)(?<![a-z])(?:pin|cv[cv]2?|otp|(?:security|one-time|verification|2fa|login) code)"
            r"""(?:[ _-]?(?:code|number))?(?: is| was)?[\\"' :=(]{1,7}(\d{3,8})(?![\w-]|[.,:]\d)""",
        ),
        ("social security number", r"(?<![\w./=#-])(\d{3}-\d\d-\d{4})(?!\w|-\w)"),
        (
            "social security number",
            r"(?i)\b(?:ssn|social security)\D{0,20}(\d{3}[ .-]?\d\d[ .-]?\d{4})(?!\d)",
        ),
    )
]

# No pattern matches these, and most fields of a result are one: a short word or id, an error code, or a time.
_HARMLESS = re.compile(
    r"[A-Za-z_-]{0,19}|[\w-]{0,8}|(?:[A-Z]{1,19}_)++[A-Z]{1,19}|\d{4}-\d\d-\d\dT[\d:]{5,8}(?:\.\d{1,6})?(?:Z|\+00:00)?",
    re.ASCII,
)
_SECRET_NAME = (
    r"pass(?:wor[dt]|wd|phrase|code)|pwd|secret|token(?!s|iz)|contrase[ñn]a|mot de passe|парол[ьяе]|токен|密码|密钥"
    r"|(?:api|auth|aws|access|service|account|db|database|priv|private|client|signing|ssh)[ _-]?key"
    r"|(?:db|database|key|smtp)_?pass|\b(?:pw|pass)(?= ?[:=]| is )|sess(?:ion)?id(?==)"
)
_NAMED = re.compile(rf"(?:{_SECRET_NAME})(?P<suffix>(?<![码钥])[a-zа-я\d_]{{0,40}}+|)", re.IGNORECASE)
_SECRET_FIELD = re.compile(
    rf"(?i)(?:{_SECRET_NAME}|credentials?|authorization|cookie|(?:(?<![a-z])|(?-i:(?=P)))(?:pin|cv[cv]|pw)(?:_?code)?)"
    r"(?:_?key)?(?:_?hash|_digest)?$"
)
# As in `password_changed_at` and `TokenError`, which hold no secret.
_ABOUT_A_SECRET = re.compile(
    r"(?i)(?:_at|(?-i:At)|_on|id|count|type|ur[il]|name|limit|length|policy|error|exception|file|path)$|expir"
)
_ASSIGNED = re.compile(  # as in `password=…`, `"name": "password", "value": …` or `password is …`
    r"""["'*\\]{0,2}(?:(?P<literal>=(?![> ])|,?\s{0,20}[\\"']{0,2}[Vv]alue[\\"']{0,2}[:=] ?)"""
    r"""| {0,9}(?:=>|[:=>：是为]) {0,9}| (?i:is|was):? | [—-] )(?:\*\* |\n {0,9})?"""
)
_VALUE = re.compile(
    r"""\\?(?P<quote>["'`])(?P<quoted>(?:(?!\\?(?P=quote))[^\n]){4,200})\\?(?P=quote)"""
    r"""|["'`(“«]?(?P<bare>(?:(?!&\w{1,40}=)(?!</)[^\s"'`”»\u4e00-\u9fff，。]){1,500})"""
)
_ONE_WORD_LINE = re.compile(r"(?im)(?<=password): [a-z]{6,200}(?=\r?$)")
_LONGEST = 500  # characters of a value that are examined
_UNBROKEN = re.compile(r"""[^\s"'`&]*""")
_A_FEW_WORDS = re.compile(r"(?:[ ,:]{1,3}[^\s,]{1,40}){0,4}? (?:is|was|to|ist|lautet|es):? ")
_STATE = re.compile(
    r"(?i)\b(?:expired|(?:in)?valid|active|incorrect|missing|required|revoked|none|null|true|false|redacted|must|not"
    r"|forgotten|changed|rejected|refused|failed|string)\b"
)
# An error code, an id, a date, a version, a blank, a link, a path, a standard's name, or our own marks.
_PLAIN = re.compile(
    r"[A-Z]+(?:_[A-Z\d]+)+|[A-Z]{1,5}-\d+|(?:job|run)_\w+|\d{4}-\d\d-\d\d.*|v?\d+(?:\.\d+)+|[*•x]+|https?:.*"
    r"|(?:/[a-z.]+){2}.*|(?i:oauth|sha|aes|base|argon|pbkdf|[ehr]s|http|utf)-?\d+|\[masked.*|placeholder-for-.*"
    r"|\$\{\w+\}|<\w+>"
)

# The issuers' first digits, in the groups that cards print. A lookahead, so that a miss hides no neighbour.
_CARD = re.compile(
    r"(?<![\w./=#-])(?=("
    r"(?:4\d{3}|5[1-5]\d\d|2[2-7]\d\d|35\d\d|6\d{3})([ .\xa0-]?)\d{4}\2\d{4}\2\d{4}(?:\2\d{3})?"
    r"|3[47]\d\d([ \xa0-]?)\d{6}\3\d{5}|3[068]\d\d([ \xa0-])\d{6}\4\d{4}"
    r")(?!\w|-\w))",
    re.ASCII,
)
_IBAN_COUNTRIES = {  # by the length of their IBANs
    15: "NO", 16: "BE", 18: "DK FI FK FO GL NL SD", 19: "MK SI", 20: "AT BA EE KZ LT LU MN XK",
    21: "CH HR LI LV", 22: "BG BH CR DE GB GE IE ME RS VA", 23: "AE GI IL IQ OM SO TL",
    24: "AD CZ ES MD PK RO SA SE SK TN VG", 25: "LY PT ST", 26: "IS TR", 27: "BI DJ FR GR IT MC MR SM",
    28: "AL AZ BY CY DO GT HN HU LB NI PL SV", 29: "BR EG PS QA UA", 30: "JO KW MU YE", 31: "MT SC",
    32: "LC", 33: "RU",
}  # fmt: skip
_IBAN = re.compile(
    r"\b(?=[a-z]{2}\d\d)(?=("
    + "|".join(
        rf"(?:{countries.replace(' ', '|')})\d\d(?:[ \xa0-]?[a-z\d]){{{length - 4}}}"
        for length, countries in _IBAN_COUNTRIES.items()
    )
    + r")\b)",
    re.ASCII | re.IGNORECASE,
)
_CONTACTS = {
    "mail": (
        "mail address",
        re.compile(r"(?a)(?<![\w.%+'-])'?+([\w.%+'-]++@(?:[\w-]{1,63}\.){1,8}[A-Za-z]{2,24})"),
    ),
    "phone": (
        "phone number",
        re.compile(
            r"(?i)(?:(?:\b(?:phone|tel|mobile|cell|call|fax|whatsapp)|тел|电话|手机)[^\d\n(+]{0,20}"
            r"(?!\d{4}-\d\d-\d\d)(\(?\d(?:[ ().-]{0,2}\d){6,14})"  # any form, after a word for it
            r"|(?<![a-z\d_./=#:-])(\+\d(?:[ \xa0().-]{0,2}\d){7,14}"  # international
            r"|(?:[18][ .-]?)?(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d\d[ -]?\d\d"  # North American and Russian
            r"|\(?0[1-9]\d{0,3}\)?[ /-]\d{3,4}[ -]?\d{3,4}|0\d(?:[ .]\d\d){4}|1[3-9]\d[ -]\d{4}[ -]\d{4}))"
            r"(?![a-z\d]|-\w)"
        ),
    ),
}


def mask(text: str, also: Collection[Contact] = ()) -> tuple[str, tuple[str, ...]]:
    """Replace each secret with `[masked KIND]`. Return the text, and the kinds that were found."""
    if _HARMLESS.fullmatch(text):
        return text, ()
    pieces: list[str] = []
    kinds: dict[str, None] = {}
    done = 0
    for start, end, kind in sorted(_spans(text, also), key=lambda span: span[0]):
        if start >= done:
            pieces += [text[done:start], f"[masked {kind}]"]
            kinds[kind] = None
        done = max(done, end)
    return "".join([*pieces, text[done:]]), tuple(kinds)


def mask_json(value: Any, also: Collection[Contact] = (), name: str = "") -> Any:
    """Mask each text in a JSON value, and all of a field whose `name` says that it is a secret."""
    if isinstance(value, dict):
        return {key: mask_json(item, also, name_of(key, value, name)) for key, item in value.items()}
    if isinstance(value, list):
        return [mask_json(item, also, name) for item in value]
    # A whole number may be a PIN, but beside "token" it is a count.
    may_be_secret = isinstance(value, str) or (type(value) is int and "token" not in name.lower())
    is_secret = may_be_secret and value and names_a_secret(name)
    if is_secret and not (_is_a_state(str(value)) or str(value).startswith("[masked")):
        return "[masked password or key]"
    if not isinstance(value, str) or name in ("job_id", "workspace_id", "asked_for"):
        return value
    masked, kinds = mask(value, also)
    is_an_id = kinds and set(kinds) <= _NUMBERS and re.search(r"(?:^|_)ids?$|Ids?$", name)
    return value if is_an_id else masked


def name_of(key: str, record: Mapping[Any, object], outer: str = "") -> str:
    """A field's real name. In `{"name": "PASSWORD", "value": …}`, that of `value` is PASSWORD."""
    if outer.lower().endswith(("secrets", "passwords", "credentials")):
        return "secrets" if isinstance(record.get(key), dict | list) else "secret"
    if not key.lower().endswith("value"):
        return key
    labels = (str(text) for other, text in record.items() if str(other).lower().endswith(("name", "key")))
    return next(filter(names_a_secret, (*labels, outer)), key)


@lru_cache(maxsize=1024)
def names_a_secret(field: str) -> bool:
    """Whether a field of this name holds nothing but a secret, as `api_key` and `smtpPassword` do."""
    return bool(_SECRET_FIELD.search(field[-80:]))


def _spans(text: str, also: Collection[Contact]) -> Iterator[Span]:
    for kind, pattern in (*_SHAPES, *(_CONTACTS[one] for one in also)):
        for match in pattern.finditer(text):
            group = match.lastindex or 1
            if not match[group].startswith("placeholder-for-"):  # what the sandbox shows for a secret
                yield *match.span(group), kind
    if _OF_A_LOGIN.search(text):
        yield from ((*span, "password or key") for span in _passwords(text))
    position = 0
    while name := _NAMED.search(text, position):
        span = None if _ABOUT_A_SECRET.search(name["suffix"]) else _secret_after(text, name.end())
        position = name.end()
        if span:
            start, position = span
            if position - start >= _LONGEST - 9 and (rest := _UNBROKEN.match(text, position)):
                position = rest.end()
            yield start, position, "password or key"
    for match in _CARD.finditer(text):
        # Three more digits may be the end of a long number, or the security code.
        digits = [int(digit) for digit in match[1] if digit.isdigit()]
        if _passes_luhn(digits) or _passes_luhn(digits[:16]):
            yield *match.span(1), "card number"
    for match in _IBAN.finditer(text):
        if int("".join(str(int(c, 36)) for c in match[1][4:] + match[1][:4] if c.isalnum())) % 97 == 1:
            yield *match.span(1), "IBAN"


def _passwords(text: str) -> Iterator[tuple[int, int]]:
    """Find passwords in prose: by what leads up to one, and by its shape in a sentence about logging in."""
    end = len(text)
    for opening in reversed(list(_PASSWORD_IS.finditer(text))):
        clause, end = _CLAUSE.match(text, opening.end(), end), opening.start()
        if clause and (length := _length_of_password(clause[0])):
            if opening[0].endswith("=") and (logged := _LOGGED.match(clause[0])):
                length = logged.end()  # the rest of a log's line says what went wrong
            yield clause.start(), clause.start() + length
    for sentence in _SENTENCE.finditer(text):
        if len(sentence[0]) <= _LONGEST and _OF_A_LOGIN.search(sentence[0]):
            for word in _UNQUOTED.finditer(text, *sentence.span()):
                value, start = word[0].rstrip(".?)"), word.start()
                is_a_user = value.islower() and _BEFORE_A_USER.search(text, max(0, start - 20), start)
                if _MADE_UP.fullmatch(value) and _is_candidate(value) and not is_a_user:
                    yield start, start + len(value)


def _length_of_password(clause: str) -> int:
    """Return how much of a clause is a password made of words, or 0 if it says something about one.

    Each word becomes a letter, by `_kind_of`: "blue river and it fails" is "xxlgo"."""
    words = list(_WORD.finditer(clause))
    kinds = "".join(_kind_of(word[0]) for word in words)
    phrase = re.split("c|[lg][lgon]+$|lg[lgon]", kinds)[0]  # without what follows, such as "and it fails"
    is_a_remark = re.match("l|g*[on]+[lg]|[on].*l", phrase)  # as in "not …" and "set daily by …"
    if _is_unusual(phrase) and not is_a_remark:
        return words[len(phrase) - 1].end()
    if kinds.startswith(("x", "n")) and re.fullmatch("[A-Za-z]{4,}", words[0][0]):
        is_alone = kinds[1:2] in ("", "c") or _WORDING.pattern("after_a_password").fullmatch(words[1][0])
        return words[0].end() if is_alone else 0
    return 0


def _kind_of(word: str) -> str:
    """Return the first letter of the word's list in masking.toml, or x if it is in none."""
    lists = ("clause", "link", "grammar", "ordinary", "noun")
    listed = (name[0] for name in lists if _WORDING.pattern(name).fullmatch(word))
    return next(listed, "g" if _PLAIN.fullmatch(word) or _ADDRESS_OR_ID.fullmatch(word) else "x")


def _is_unusual(kinds: str) -> bool:
    """Whether several words are in no list, and outnumber those that people use about a password."""
    return kinds.count("x") > max(1, kinds.count("o") + kinds.count("n") - kinds.startswith("x"))


def _secret_after(text: str, at: int) -> tuple[int, int] | None:
    """Find the secret after a word such as "password". The further off, the less it may look like prose."""
    if assigned := _ASSIGNED.match(text, at):
        start, end, quoted = _value_at(text, assigned.end())
        value = text[start:end]
        if _is_candidate(value) and not _is_a_state(value):
            # As in a traceback's `token=self.token`.
            is_code = not quoted and _NAMED.search(value) and not re.search(r"\d", value)
            is_literal = quoted or assigned["literal"] or _ONE_WORD_LINE.match(text, at)
            if not is_code and (is_literal or (len(value) >= 6 and not _is_word(value))):
                return start, end
    linked = _A_FEW_WORDS.match(text, at)
    near = [linked.end()] if linked else []
    is_spaced = text[at : at + 1].isspace()
    if is_spaced or text[at - 1] in "码钥":  # otherwise it goes on, as in /reset-password#step-2
        near.insert(0, at + is_spaced)
    sentence = re.split(r"[.;]\s|\n", text[at : at + 60])[0]
    further = [at + gap.end() for gap in re.finditer(" +", sentence)][:5]
    for place in (*near, *further):
        start, end, quoted = _value_at(text, place)
        value = text[start:end]
        if len(value) >= 6 and _is_candidate(value) and not re.search(r"\s|=.|@.*\.[a-z]", value):
            has_both = re.search(r"\d|[!#$%^@&]\w", value) and re.search(r"[^\W\d_]", value)
            switches = len(re.findall(r"(?<=\d)[A-Za-z]|(?<=[a-z])[A-Z]", value))
            looks_random = has_both and switches >= 2 and re.search("[a-z]", value)
            if looks_random or (place in near and (has_both or (quoted and not _is_a_state(value)))):
                return start, end
    return None


def _value_at(text: str, at: int) -> tuple[int, int, bool]:
    """The span of the word or the quotation that begins here, and whether it is a quotation."""
    if not (match := _VALUE.match(text, at)):
        return at, at, False
    if match["quoted"]:
        return *match.span("quoted"), True
    return match.start("bare"), match.start("bare") + len(match["bare"].rstrip(".,;:)}]\\")), False


def _is_candidate(value: str) -> bool:
    return len(value) >= 4 and not _PLAIN.fullmatch(value)


def _is_a_state(value: str) -> bool:
    kinds = map(_kind_of, _WORD.findall(value, 0, _LONGEST))
    return bool(_STATE.search(value)) and not re.search(r"\d", value) and not _is_unusual("".join(kinds))


def _is_word(value: str) -> bool:
    """Whether a value is an ordinary word and no secret, as in `Password: wrong`."""
    value = value.rstrip("!?")
    has_plain_case = value[1:].islower() or value.isupper() or not value.isascii()
    return has_plain_case and value.replace("-", "").isalpha()


def _passes_luhn(digits: list[int]) -> bool:
    return (sum(digits[-1::-2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[-2::-2])) % 10 == 0
