"""Guess the language of a short text, by its script and by its commonest words."""

import re

_SCRIPTS = {  # the first that occurs decides, since Japanese also uses Chinese characters
    "ja": "[\u3041-\u30ff]",
    "ko": "[\uac00-\ud7a3]",
    "zh": "[\u4e00-\u9fff]",
    "uk": "[іїєґ]",
    "ru": "[\u0400-\u04ff]",
    "el": "[\u0370-\u03ff]{3}",
    "he": "[\u05d0-\u05ea]",
    "ar": "[\u0620-\u064a]",
    "hi": "[\u0900-\u097f]",
    "th": "[\u0e01-\u0e4e]",
}
_WORDS = {
    "en": "a and are can do does for how i in is it my not of on the this to was we what when where why with you",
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


def language_of(text: str) -> str | None:
    """Return an ISO 639-1 code, or None if the text does not tell."""
    text = text[:5000].lower()
    for language, script in _SCRIPTS.items():
        if re.search(script, text):
            return language
    words = set(re.findall(r"\w+", text))
    counts = {language: len(words.intersection(common.split())) for language, common in _WORDS.items()}
    most = max(counts.values())
    best = [language for language, count in counts.items() if count == most]
    return best[0] if len(best) == 1 or (most and "en" in best) else None
