"""Recognise error codes, which search ranks by and drafts are checked for."""

import re

MAX_CODE = 100

_CODE = re.compile(
    r"""\w+_\w+                                 # EXPORT_ROLE_REQUIRED, resource_exhausted
    | [A-Za-z][A-Za-z-]*[0-9]{3}[\w-]*          # E1042, ORA-00942
    | [A-Z0-9]{2,}(?:-[A-Z0-9]+)+               # AUTH-TOKEN-EXPIRED
    | 0[xX][0-9A-Fa-f]{4,}                      # 0x80070005
    | E[A-Z]{4,} | SIG[A-Z]{3,}                 # EACCES, SIGKILL
    | (?:[A-Z][a-z]+){3,} | \w+[a-z](?:Error|Exception)""",
    re.VERBOSE,
)
# These have one of the shapes: a date or a range, and words in capitals that begin like EACCES or SIGKILL.
_NO_CODE = re.compile(
    r"[0-9_-]+|UTF-?[0-9]+|(?:ERROR|EX(?!DEV)|EV|EMAIL|EMPTY|EMERG|EMPLOY|EDIT|EITHER|EARL|EAS|EFFE|ENOUGH"
    r"|EN[ACDGJQSTV](?!METOO)|ESC|ESP|ESS|EURO|SIGN)[A-Z]*"
)
# As search splits words: only capitals and numbers run on over a hyphen.
_WORD = re.compile(
    r"(?<![A-Za-z0-9])(?:[A-Z][A-Z0-9]*+(?:-[A-Z0-9]++){1,20}+(?![a-z]|_[A-Za-z0-9])"
    r"|[A-Za-z0-9]++(?:(?:_++[A-Za-z0-9]++)++|-[0-9]++(?![a-z]|_[A-Za-z0-9]))?)"
)


def is_error_code(word: str) -> bool:
    return len(word) <= MAX_CODE and bool(_CODE.fullmatch(word)) and not _NO_CODE.fullmatch(word)


def error_codes(text: str) -> list[str]:
    """Return each word shaped like an error code, once and in order. Ids and field names can match too."""
    return [word for word in dict.fromkeys(_WORD.findall(text)) if is_error_code(word)]
