"""Turn text into index terms. Passages and queries go through the same steps."""

import re
import threading
import unicodedata
from functools import cache
from typing import NamedTuple

import Stemmer  # type: ignore[import-not-found, unused-ignore]

from inbounds_common.codes import is_error_code
from inbounds_common.text import normalize

# A sync starts afresh if this changes. Raise the first number when terms or passages are made in a new way.
ANALYSER = f"4 {Stemmer.version()} {unicodedata.unidata_version}"
MAX_WORD = 100

# Thai, kana, Han and Hangul are searched by character and by pair of characters.
_UNSPACED = "\u0e01-\u0e4e\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7a3\U00020000-\U000323af"
_PART = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+|[^\W_]+")
# Left out of a query that has other words.
_COMMON = frozenset(
    """a about am an and any are as at be been but by can could did do does for from had has have he her hi
    his how i i'd i'm i've if in into is it it's its me my of on or our please she should so some than thanks
    that the their them then there these they this those to us was we were what when where which who whom
    whose why will with would you your
    а бы был была были было в вы где для же за и из или к как какая какие каким каких какого какое какой ко
    когда кто ли мне мой моя мы на нас наш о об он она они от по пожалуйста почему с сколько со то у чем что
    это я 什么 怎么 如何 哪些 哪个 多少 为什 请问 我们""".split()  # noqa: SIM905
)
_stemmers = threading.local()  # a stemmer must stay in one thread


class Word(NamedTuple):
    text: str
    term: str  # a passage has this word if it has this term
    parts: tuple[str, ...] = ()  # these add to the score only
    code: str | None = None  # the term for an error code, exactly as spelled
    is_pair: bool = False

    @property
    def terms(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((self.term, self.code or self.term, *self.parts)))


def terms_of(text: str) -> list[str]:
    return [term for token in _tokens(text) for term in _terms(token)]


def query_words(query: str) -> list[Word]:
    words: dict[str, Word] = {}
    for word in (word for token in _tokens(query) for word in _words(token)):
        if word.term not in words or word.code:
            words[word.term] = word
    return [w for w in words.values() if not _is_common(w.text)] or list(words.values())


def _is_common(text: str) -> bool:
    return text.casefold() in _COMMON and not (len(text) > 1 and text.isupper())  # but US, IT and WHO


def _tokens(text: str) -> list[str]:
    if not text.isascii():
        text = normalize("NFKC", text).replace("’", "'").replace("\u0301", "")
    return _token_pattern(text.isascii()).findall(text)


@cache
def _token_pattern(for_ascii: bool) -> re.Pattern[str]:
    """The ranges of other scripts take milliseconds to compile, so the pattern for ASCII leaves them out."""
    letter = "[A-Za-z0-9]" if for_ascii else rf"[^\W_{_UNSPACED}]"
    return re.compile(
        r"[A-Z][A-Z0-9]*+(?:-[A-Z0-9]++)+(?![a-z_])"  # AUTH-TOKEN-EXPIRED
        rf"|{letter}++(?:(?:_++{letter}++)++|-[0-9]++(?![a-z_])|'[a-z]{{1,2}}\b)?"  # a_code, err-42, it's
        + ("" if for_ascii else rf"|[{_UNSPACED}]++")
    )


def _is_unspaced(token: str) -> bool:
    return not token.isascii() and bool(re.match(f"[{_UNSPACED}]", token))


def _terms(token: str) -> tuple[str, ...]:
    if token.isascii() and token.isalpha() and token.islower():  # as most are
        return (_stem(token[:MAX_WORD]),)
    return (*token, *_pairs(token)) if _is_unspaced(token) else _spaced_word(token[:MAX_WORD]).terms


def _words(token: str) -> list[Word]:
    if _is_unspaced(token):
        return [Word(pair, pair, tuple(pair), is_pair=True) for pair in _pairs(token)] or [Word(token, token)]
    return [_spaced_word(token[:MAX_WORD])]


def _pairs(run: str) -> list[str]:
    return [run[at : at + 2] for at in range(len(run) - 1)]


def _spaced_word(token: str) -> Word:
    is_code = is_error_code(token)
    if not is_code and "-" not in token:
        return Word(token, _stem(token))
    exact = f"={token.casefold()}"
    term = _stem(token) if token.isalpha() else exact
    return Word(token, term, tuple(map(_stem, _PART.findall(token))), exact if is_code else None)


def _stem(word: str) -> str:
    word = word.casefold()
    language = "russian" if "\u0400" <= word[0] <= "\u04ff" else "english"
    if not hasattr(_stemmers, language):
        setattr(_stemmers, language, Stemmer.Stemmer(language, 0))
    stem: str = getattr(_stemmers, language).stemWord(word.replace("ё", "е"))
    return stem
