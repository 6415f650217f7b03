"""Find the passage that explains an error or answers a question, and cut a quotation from it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher

from inbounds_client.model.playbook.request import content, language_of, says, without
from inbounds_common.contract.tools import Audience, Json
from inbounds_common.drafts import mentions
from inbounds_common.drafts.evidence import Evidence, contains

MIN_SIMILARITY, _UNRELATED = 0.65, 0.4
MIN_LEAD = 0.3  # by which the second page's score must fall short of the first's
_ANSWER, _EXPLANATION = 400, 800  # bytes that are enough: the remedy for an error often comes last
_BEFORE_A_NUMBER = r"(?im)(^\W*|(error|code|status|http|exit|ошибк\w*|код\w*|错误|代码)\W{0,4})"
MAX_QUOTE = 1200  # characters
_ADDRESS = re.compile(r" \((?:https?://|mailto:)[^\s)]{1,500}\)")  # as search keeps a link: `words (address)`
_BLOCK = re.compile(r"(?ms)^ {0,8}```.*?(?:^ {0,8}```|\Z)|\S[^\n]*(?:\n(?! {0,8}```)[^\n]*?\S[^\n]*)*")


@dataclass(frozen=True)
class Quotation:
    quote: str  # the passage's own words
    url: str
    evidence: str = field(compare=False)

    @property
    def text(self) -> str:
        return _as_read(self.quote)


def about_message(searches: Sequence[Evidence], message: str, language: str) -> Quotation | None:
    """Find a passage that has nearly all of the error's message, or whose heading is part of it."""
    wanted = _words(message)
    for search, hit in _readable(searches, language) if len(wanted) >= 3 else ():
        heading = _words(_section(hit))
        in_heading, in_text = _shared_run(wanted, heading), _shared_run(wanted, _words(hit["text"]))
        is_its_heading = len(in_heading) >= max(3, 0.75 * len(heading))
        if len(content(" ".join(in_heading if is_its_heading else in_text))) < 2:
            continue
        if is_its_heading or (len(in_text) >= max(4, 0.7 * len(wanted)) and says("failure", hit["text"])):
            naming = [] if is_its_heading else list(_openings(hit["text"], " ".join(in_text)))
            if found := _quoted(search, hit, naming[0] if naming else _past_the_symptom(hit["text"], wanted)):
                return found
    return None


def about_heading(search: Evidence, said: str, language: str) -> Quotation | None:
    """Quote the first hit if it diagnoses a fault and the customer pasted its whole heading."""
    for hit in search.data["results"][:1]:
        heading = _words(_section(hit))
        is_telling = len(heading) >= 4 and len(content(_section(hit))) >= 3 and _section(hit) != hit["title"]
        is_pasted = is_telling and f" {' '.join(heading)} " in f" {' '.join(_words(said))} "
        is_a_fault = says("diagnoses", f"{hit['title']}\n{hit.get('section')}\n{hit['text']}")
        if is_pasted and is_a_fault and _is_readable(hit, language):
            return _quoted(search, hit, _past_the_symptom(hit["text"], heading))
    return None


def about_code(searches: Sequence[Evidence], code: str, language: str, is_sure: bool) -> Quotation | None:
    """Find a passage whose heading is the code, or a paragraph that opens with it. A passing mention is
    not enough. Unless it `is_sure` to be an error, and not a setting's name, the passage must speak of it
    as one."""
    parts = mentions.stems(code.replace("_", " "))
    hits = sorted(
        _readable(searches, language),
        key=lambda found: (
            language_of(found[1]["text"]) != language,
            -len(parts & mentions.stems(_section(found[1]))),
        ),
    )
    for search, hit in hits:
        text = hit["text"]
        start = (
            _past_the_symptom(text, _words(code))
            if _names(_section(hit), code)
            else next(_openings(text, code), None)
        )
        found = None if start is None else _quoted(search, hit, start, code)
        if found and (
            is_sure or says("explains", found.text) or says("failure", f"{_section(hit)} {found.text}")
        ):
            return found
    return None


def about_words(search: Evidence, language: str) -> Quotation | None:
    """Quote the first hit if it is well ahead of the second and close to the question in meaning or words."""
    question, hits = search.arguments["query"], search.data["results"]
    if not hits or not _is_readable(hit := hits[0], language):
        return None
    asked, text, heading = content(question), hit["text"], _section(hit)
    others = (other for other in hits if other["source"] != hit["source"])
    rivals = [other["score"] for other in others if language_of(other["text"]) == language_of(text)]
    lead = 1 - max(rivals, default=0) / hit["score"] if hit["score"] else 0
    in_heading = asked & content(heading)
    paragraphs = [block for block in _blocks(text) if not _is_code(block[0])]
    if lead < MIN_LEAD or hit.get("similarity", 1) < _UNRELATED or not paragraphs:
        return None
    best = max(paragraphs, key=lambda block: len(asked & content(block[0]) - in_heading))
    from_the_top = best.end() <= _ANSWER or says("how_to", heading)  # steps make sense only from the first
    found = _quoted(search, hit, 0 if from_the_top else best.start(), enough=_ANSWER)
    if found is None or (says("asks_limit", question) and not says("gives_limit", found.text)):
        return None
    if any(_is_table_row(block[0]) for block in _blocks(found.quote)):
        return None  # which row applies depends on the customer's plan, or on more than the question says
    if heading == hit["title"] and len(text) > len(found.quote) + 50:
        return None  # what opens a page says what the page is about, and seldom answers anything
    if _does_something_else(question, hit["title"], heading if in_heading else None, found.text):
        return None
    if not in_heading:
        in_a_sentence = max(len(asked & content(sentence)) for sentence in mentions.sentences(found.text))
        return found if in_a_sentence >= max(3, 0.75 * len(asked)) else None
    share = len(in_heading | asked & content(found.text)) / len(asked)
    is_close = hit.get("similarity", 0) >= MIN_SIMILARITY or share >= (0.5 if lead >= 2 * MIN_LEAD else 2 / 3)
    return found if is_close else None


def _does_something_else(question: str, title: str, heading: str | None, quoted: str) -> bool:
    """Whether a passage is about another action, such as turning a thing off and not on."""
    named = content(without(heading or "", "either_way"))
    is_opposite = says("undoes", question) != says("undoes", heading or quoted)
    is_mostly_unasked = 2 * len(named - content(f"{question} {title}")) > len(named)
    return (is_opposite and not says("either_way", heading or "")) or (
        is_mostly_unasked and says("how_to", question)
    )


def _readable(searches: Sequence[Evidence], language: str) -> Iterator[tuple[Evidence, Json]]:
    for search in searches:
        for hit in search.data["results"]:
            if _is_readable(hit, language):
                yield search, hit


def _is_readable(hit: Json, language: str) -> bool:
    """Whether this customer may be shown it, and can be expected to read it."""
    return hit["audience"] == Audience.CUSTOMER and language_of(hit["text"]) in (language, "en")


def _quoted(
    search: Evidence, hit: Json, start: int, code: str | None = None, enough: int = _EXPLANATION
) -> Quotation | None:
    quote = _quote_from(hit["text"], start, enough, code)
    says_something = len(content(_as_read(quote)) - content(code or "")) >= 2 and not _is_code(quote)
    return Quotation(quote, hit["url"], search.id) if says_something else None


def _openings(text: str, words: str) -> Iterator[int]:
    """Yield the start of each line of prose whose first sentence names `words`."""
    for block in _blocks(text):
        for line in () if _is_code(block[0]) else re.finditer(r"[^\n]+", block[0]):
            first = next((s for s in mentions.sentences(line[0]) if len(s) > 3), "")
            if _names(first, words) or (" " in words and words in " ".join(_words(first))):
                yield block.start() + line.start()


def _past_the_symptom(text: str, error: list[str]) -> int:
    """Skip an opening such as "If you see this error:" and the error below it, which the customer knows."""
    first = _blocks(text)[:3]
    restates = (
        len(first) == 3 and _is_code(first[1][0]) and first[0][0].endswith(":") and len(first[0][0]) < 80
    )
    return first[2].start() if restates and _shared_run(error, _words(first[1][0])) else 0


def _section(hit: Json) -> str:
    return str(re.split(" [>›] ", hit.get("section") or hit["title"])[-1])


def _names(text: str, code: str) -> bool:
    """Whether a text names an error code. A bare number, as in “up to 500 rows”, is not the error 500."""
    if code.isdecimal():
        return re.search(rf"{_BEFORE_A_NUMBER}{code}(?![0-9A-Za-z]|[.,][0-9])", text) is not None
    return contains(text, code)


def _words(text: str) -> list[str]:
    words = re.findall(r"[\u4e00-\u9fff]|[^\W\u4e00-\u9fff]+", text.casefold())
    return words[words[:1] == ["error"] :]


def _shared_run(some: list[str], others: list[str]) -> list[str]:
    run = SequenceMatcher(None, some, others, autojunk=False).find_longest_match()
    return some[run.a : run.a + run.size]


def _blocks(text: str) -> list[re.Match[str]]:
    """Split a text into paragraphs and blocks of code."""
    return list(_BLOCK.finditer(text))


def _is_code(block: str) -> bool:
    return block.lstrip().startswith("```")


def _is_table_row(block: str) -> bool:
    """Whether a block is a table row as search writes one: `heading: cell; heading: cell`."""
    return re.match(r"[^:;\n]{1,60}: [^;\n]{0,500}; [^:;\n]{1,60}: ", block) is not None


def _quote_from(text: str, start: int, enough: int, code: str | None = None) -> str:
    """Quote whole sentences and short blocks of code from `start`. The quote never ends on "do the
    following:". No paragraph is begun once it has `enough` bytes."""
    end = good_end = start
    first = None
    for piece_end, piece, begins_block in _pieces(text, start):
        is_done = begins_block and end == good_end and len(text[start:end].encode()) >= enough
        if is_done or piece_end - start > MAX_QUOTE or mentions.links(_as_read(piece)):
            break
        if first and not _is_code(piece) and _is_next_entry(piece, first, code):
            break
        first, end = first or piece, piece_end
        if not re.search(r"([:：]|^\W*\d+\.)\W{0,2}$", piece):
            good_end = end
    return text[start:good_end].strip()


def _as_read(quote: str) -> str:
    """Remove the addresses of a quotation's links, which may lead anywhere."""
    return _ADDRESS.sub("", quote)


def _pieces(text: str, start: int) -> Iterator[tuple[int, str, bool]]:
    for block in _blocks(text):
        at = max(block.start(), start)
        rest = text[at : block.end()]
        for number, piece in enumerate([rest] if _is_code(rest) else mentions.sentences(rest)):
            at = text.index(piece, at) + len(piece)
            yield at, piece.strip(), number == 0


def _is_next_entry(sentence: str, first: str, code: str | None) -> bool:
    """Whether a table or a list has gone on to another row or another error."""
    label = re.match(r"[^:：.]{1,40}[:：]", first)
    if label and sentence.startswith(label[0]):
        return True
    if code is None or contains(sentence, code):
        return False
    shape = re.sub("[0-9]+", "[0-9]+", re.sub("[A-Za-z]+", "[A-Za-z]+", re.escape(code)))
    shape += "[:：]" if code.isalpha() else r"\b"  # or else every word would look like such a code
    others = [other for other in mentions.error_codes(sentence[:60]) if "_" in other and "_" in code]
    return bool(re.match(rf"(?i)\W*((error|code) )?{shape}", sentence) or others)
