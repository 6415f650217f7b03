"""Tell the language of a short text, and recognise wording that is listed for several languages."""

import re
import tomllib
from functools import cache
from pathlib import Path

# Each script's letters, and how much one letter counts. Other scripts are often mixed with English terms,
# and Japanese with Chinese characters.
_SCRIPTS = {
    "ja": ("[\u3041-\u30ff]", 8),
    "ko": ("[\uac00-\ud7a3]", 1),
    "zh": ("[\u4e00-\u9fff]", 2),
    "ru": ("[\u0400-\u04ff]", 1),
    "el": ("[\u0370-\u03ff]{3}", 3),  # fewer in a row are symbols
    "he": ("[\u05d0-\u05ea]", 1),
    "ar": ("[\u0620-\u064a]", 1),
    "hi": ("[\u0900-\u097f]", 1),
    "th": ("[\u0e01-\u0e4e]", 1),
    "other": ("[\u0980-\u0dff]", 1),
    "en": ("[A-Za-z]", 1 / 3),
}
# Letters and words of Ukrainian, Belarusian, Serbian, Kazakh and Bulgarian that Russian does not have.
_NOT_RUSSIAN = re.compile(
    r"(?i)[іїєґўјљњћђџәғқңөұүһ]|ъ[^еёюя\W]|\b(що|чому|дякую|будь ласка|помилк\w*|моля|грешка)\b"
)
_ONLY_RUSSIAN = re.compile(r"(?i)\b(что|это|если|почему|ошибк|работа[ею]т|пожалуйста|спасибо|здравствуйте)")
_WORDS = {
    "en": "a and are by can do does for has how i in is it my not of on the there this to was we what when where "
    "why with you your",
    "de": "das dem den der die ein eine für ich in ist kann mein meine mit nicht und warum was wie wir wo zu",
    "fr": "avec ce comment dans de des du est et je la le les mon ne où pas pour pourquoi que quel qu un une",
    "es": "como cómo con de del dónde el en es la las los mi no para por puedo que qué se un una y",
    "it": "che come con cos cosa del della di dove è e il in la le mio non per perché posso un una",
    "pt": "a com como da de do é e em eu meu não o onde os para por posso que um uma",
    "nl": "de een en het hoe ik in is kan met mijn niet van voor waar waarom wat",
    "pl": "co czy dla dlaczego do gdzie i jak jest mogę na nie się to w z",
    "tr": "bir bu için ile mi nasıl ne neden nedir nerede ve",
    "sv": "att det en ett för hur inte jag kan med och på vad var varför är",
}
_SIGNS_OF_A_SENTENCE = {
    "en": r"(?i)\b(the|is|are|was|my|our|we|i|it|you|why|how|what|can|please|failed|not)\b",
    "ru": r"(?i)\b(не|что|как|почему|мы|я|у|в|на|с|это|ваш\w*|пожалуйста|здравствуйте)\b|ошибк|упал",
    "zh": "[的了吗呢请我您你是不在没么何]|失败|错误|报错|无法",
}
# Code, links and constants are in no language.
_NO_PROSE = re.compile(
    r"(?s)```.*?(?:```|\Z)|`[^`\n]{1,500}`|(?<![!-~])[!-~]*?(?:://|@|[A-Z0-9]_[A-Z0-9])[!-~]*+"
)
# Files' names and quoted words are often in another language than the sentence around them.
_NAMED = re.compile(
    r"[^\s，。；：、]{1,100}\.[A-Za-z]\w{1,4}(?![A-Za-z])|[“\"«「][^“”\"«»「」\n]{1,100}[”\"»」]"
)


def language_of(query: str) -> str | None:
    """Return an ISO 639-1 code, or None if the words do not tell. One word in another script than Latin decides."""
    query = query[:5000].lower()
    for script, (letters, _) in _SCRIPTS.items():
        if script not in ("other", "en") and re.search(letters, query):
            return "uk" if script == "ru" and re.search("[іїєґ]", query) else script
    words = set(re.findall(r"\w+", query))
    counts = {language: len(words.intersection(common.split())) for language, common in _WORDS.items()}
    most = max(counts.values())
    best = [language for language, count in counts.items() if count == most]
    return best[0] if len(best) == 1 or (most and "en" in best) else None


def script_of(message: str) -> str:
    """Tell a message's language by most of its letters, or return `other`. Latin letters count as English."""
    prose = _NO_PROSE.sub(" ", message[:5000])
    unnamed = _NAMED.sub(" ", prose)
    words = unnamed if re.search(r"[^\W\d_]{2}", unnamed) else prose
    counts = {name: len(re.findall(letters, words)) * weight for name, (letters, weight) in _SCRIPTS.items()}
    script = max(reversed(counts), key=lambda name: counts[name])
    # A person's or a workspace's name has letters, but none of its language's common words.
    is_a_name = counts[script] <= 60 and not re.search(_SIGNS_OF_A_SENTENCE.get(script, ""), words)
    if is_a_name and re.search(_SIGNS_OF_A_SENTENCE["en"], words):
        return "en"
    is_a_neighbour = script == "ru" and len(_NOT_RUSSIAN.findall(words)) > len(_ONLY_RUSSIAN.findall(words))
    return "other" if is_a_neighbour else script


class Wording:
    """A TOML file that lists regular expressions under the name of what they mean."""

    def __init__(self, path: Path) -> None:
        # Compiling them all would slow every command's start.
        listed = cache(lambda: tomllib.loads(path.read_text("utf-8")))
        self.pattern = cache(lambda meaning: re.compile("|".join(listed()[meaning]), re.I | re.M))

    def says(self, meaning: str, text: str) -> bool:
        return bool(self.pattern(meaning).search(text.replace("’", "'")))

    def without(self, text: str, *meanings: str) -> str:
        for meaning in meanings:
            text = self.pattern(meaning).sub(" ", text.replace("’", "'"))
        return text
