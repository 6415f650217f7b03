"""Find the passage that explains an error or answers a question, and cut a quotation from it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher

from inbounds_client.model.playbook.request import content, says, without
from inbounds_common.contract.tools import Audience, Json
from inbounds_common.drafts import mentions
from inbounds_common.drafts.evidence import contains
from inbounds_common.languages import script_of

MIN_SIMILARITY, _UNRELATED = 0.65, 0.4
MIN_LEAD = 0.3  # by which the second page's score must fall short of the first's
MAX_QUOTE = 1200  # characters
_ANSWER, _EXPLANATION = 400, 800  # bytes that are enough: the remedy for an error often comes last
_BEFORE_A_NUMBER = r"(?im)(^\W*|(error|code|status|http|exit|ошибк\w*|код\w*|错误|代码)\W{0,4})"
_ADDRESS = re.compile(r" \((?:https?://|mailto:)[^\s)]{1,500}\)")  # as search keeps a link: `words (address)`
_TABLE_ROW = re.compile(r"(?m)^[^:;\n]{1,60}: [^;\n]{0,500}; [^:;\n]{1,60}: ")  # as search writes one
_PARAGRAPH = re.compile(
    rf"{mentions.FENCED.pattern}|(?P<prose>\S[^\n]*(?:\n(?! {{0,8}}```)[^\n]*?\S[^\n]*)*)"
)
_INTRODUCED_CODE = re.compile(r"(?s)\s*[^\n]{1,78}:\s*\n {0,8}```((?:(?!```).)*)```\s+(?=\S)")


@dataclass(frozen=True)
class Quotation:
    quote: str  # the passage's own words
    url: str
    evidence: str = field(compare=False)

    @property
    def text(self) -> str:
        """The words without their links' addresses, which may lead anywhere."""
        return _ADDRESS.sub("", self.quote)


class Hit:
    """A passage that a search found for a customer who writes in `language`."""

    def __init__(self, found: Json, evidence: str, language: str) -> None:
        self.found, self.evidence = found, evidence
        self.text: str = found["text"]
        self.title: str = found["title"]
        self.heading: str = re.split(" [>›] ", found.get("section") or self.title)[-1]
        self.language = script_of(self.text)
        self.is_foreign = self.language != language
        self.is_readable = found["audience"] == Audience.CUSTOMER and self.language in (language, "en")

    def quote(self, start: int, code: str = "", enough: int = _EXPLANATION) -> Quotation | None:
        """Quote whole sentences and short blocks of code from `start`. No paragraph is begun once there are
        `enough` bytes, and the quotation never ends on "do the following:"."""
        text, first = self.text, ""
        end = good_end = start
        for gap, at, piece in _pieces(text, start):
            is_done = "\n\n" in gap and end == good_end and len(text[start:end].encode()) >= enough
            if is_done or at + len(piece) - start > MAX_QUOTE or mentions.links(_ADDRESS.sub("", piece)):
                break
            if first and not piece.startswith("```") and _is_next_entry(piece, first, code):
                break
            first, end = first or piece, at + len(piece)
            if not re.search(r"([:：]|^\W*\d+\.)\W{0,2}$", piece):
                good_end = end
        found = Quotation(text[start:good_end].strip(), self.found["url"], self.evidence)
        says_something = len(content(found.text) - content(code)) >= 2 and not first.startswith("```")
        return found if says_something else None

    def opening(self, words: str) -> int | None:
        """Find the first line of prose whose first sentence names `words`."""
        for gap, at, piece in _pieces(self.text, 0):
            begins_a_line = ("\n" in gap or at == len(gap)) and not piece.startswith("```")
            if begins_a_line and (
                _names(piece, words) or (" " in words and words in " ".join(_words(piece)))
            ):
                return self.text.rfind("\n", 0, at) + 1
        return None

    def past_the_symptom(self, error: list[str]) -> int:
        """Skip an opening such as "If you see this error:" and the error below it, which the customer knows."""
        shown = _INTRODUCED_CODE.match(self.text)
        return shown.end() if shown and set(error) & set(_words(shown[1])) else 0


def about_message(hits: Sequence[Hit], message: str) -> Iterator[Quotation | None]:
    """Quote the passages that have nearly all of the error's message, or whose heading is part of it."""
    wanted = _words(message)
    for hit in hits if len(wanted) >= 3 else ():
        heading = _words(hit.heading)
        in_heading, in_text = _shared_run(wanted, heading), _shared_run(wanted, _words(hit.text))
        is_its_heading = len(in_heading) >= max(3, 0.75 * len(heading))
        is_in_text = len(in_text) >= max(4, 0.7 * len(wanted)) and says("failure", hit.text)
        shared = " ".join(in_heading if is_its_heading else in_text)
        if (is_its_heading or is_in_text) and len(content(shared)) >= 2:
            start = None if is_its_heading else hit.opening(shared)
            yield hit.quote(hit.past_the_symptom(wanted) if start is None else start)


def about_code(hits: Sequence[Hit], code: str, is_sure: bool) -> Iterator[Quotation]:
    """Quote the passages whose heading is the code, or that have a line that opens with it, the best first.

    Unless the code `is_sure` to be an error, and not a setting's name, the passage must speak of it as one.
    """
    parts = mentions.stems(code.replace("_", " "))
    for hit in sorted(hits, key=lambda hit: (hit.is_foreign, -len(parts & mentions.stems(hit.heading)))):
        start = hit.past_the_symptom(_words(code)) if _names(hit.heading, code) else hit.opening(code)
        found = None if start is None else hit.quote(start, code)
        if found and (
            is_sure or says("explains", found.text) or says("failure", f"{hit.heading} {found.text}")
        ):
            yield found


def about_heading(hit: Hit, said: str) -> Quotation | None:
    """Quote a passage if it diagnoses a fault and the customer pasted its whole heading."""
    heading = _words(hit.heading)
    is_telling = len(heading) >= 4 and len(content(hit.heading)) >= 3 and hit.heading != hit.title
    is_pasted = is_telling and f" {' '.join(heading)} " in f" {' '.join(_words(said))} "
    is_a_fault = says("diagnoses", f"{hit.title}\n{hit.found.get('section')}\n{hit.text}")
    return hit.quote(hit.past_the_symptom(heading)) if is_pasted and is_a_fault and hit.is_readable else None


def about_question(hits: Sequence[Hit], question: str) -> Quotation | None:
    """Quote the first hit if it is well ahead of the second and close to the question in meaning or words."""
    hit, asked = hits[0], content(question)
    rivals = [
        h.found["score"]
        for h in hits
        if h.found["source"] != hit.found["source"] and h.language == hit.language
    ]
    lead = 1 - max(rivals, default=0) / hit.found["score"] if hit.found["score"] else 0
    paragraphs = [block for block in _PARAGRAPH.finditer(hit.text) if block["prose"]]
    if not (hit.is_readable and paragraphs) or lead < MIN_LEAD or hit.found.get("similarity", 1) < _UNRELATED:
        return None
    in_heading = asked & content(hit.heading)
    best = max(paragraphs, key=lambda block: len(asked & content(block[0]) - in_heading))
    from_the_top = best.end() <= _ANSWER or says(
        "how_to", hit.heading
    )  # steps make sense only from the first
    found = hit.quote(0 if from_the_top else best.start(), enough=_ANSWER)
    if found is None or _is_a_near_miss(question, hit, found):
        return None
    if not in_heading:
        in_a_sentence = max(len(asked & content(sentence)) for sentence in mentions.sentences(found.text))
        return found if in_a_sentence >= max(3, 0.75 * len(asked)) else None
    share = len(in_heading | asked & content(found.text)) / len(asked)
    is_similar = hit.found.get("similarity", 0) >= MIN_SIMILARITY
    return found if is_similar or share >= (0.5 if lead >= 2 * MIN_LEAD else 2 / 3) else None


def _is_a_near_miss(question: str, hit: Hit, found: Quotation) -> bool:
    """Whether a quotation shares the question's words, and still does not answer it."""
    heading = hit.heading if content(question) & content(hit.heading) else ""
    named = content(without(heading, "either_way"))
    return (
        (says("asks_limit", question) and not says("gives_limit", found.text))
        # Which row applies depends on the customer's plan, or on more than the question says.
        or bool(_TABLE_ROW.search(mentions.FENCED.sub("", found.quote)))
        # What opens a page says what the page is about, and seldom answers anything.
        or (hit.heading == hit.title and len(hit.text) > len(found.quote) + 50)
        # It turns off what is to be turned on, or its heading is mostly about another action.
        or (
            says("undoes", question) != says("undoes", heading or found.text)
            and not says("either_way", heading)
        )
        or (says("how_to", question) and 2 * len(named - content(f"{question} {hit.title}")) > len(named))
    )


def _pieces(text: str, start: int) -> Iterator[tuple[str, int, str]]:
    """Yield each sentence or block of code from `start` on, after what precedes it and where it begins."""
    for piece in mentions.pieces(text[start:]):
        at = text.index(piece, start)
        yield text[start:at], at, piece
        start = at + len(piece)


def _names(text: str, code: str) -> bool:
    """Whether a text names an error code. A bare number, as in “up to 500 rows”, is not the error 500."""
    if code.isdecimal():
        return re.search(rf"{_BEFORE_A_NUMBER}{code}(?![0-9A-Za-z]|[.,][0-9])", text) is not None
    return contains(text, code)


def _words(text: str) -> list[str]:
    words = mentions.words(text)
    return words[1:] if words[:1] == ["error"] else words


def _shared_run(some: list[str], others: list[str]) -> list[str]:
    run = SequenceMatcher(None, some, others, autojunk=False).find_longest_match()
    return some[run.a : run.a + run.size]


def _is_next_entry(sentence: str, first: str, code: str) -> bool:
    """Whether a table or a list has gone on to another row or another error."""
    label = re.match(r"[^:：.]{1,40}[:：]", first)
    if label and sentence.startswith(label[0]):
        return True
    if not code or contains(sentence, code):
        return False
    shape = re.sub("[0-9]+", "[0-9]+", re.sub("[A-Za-z]+", "[A-Za-z]+", re.escape(code)))
    shape += "[:：]" if code.isalpha() else r"\b"  # or else every word would look like such a code
    others = [other for other in mentions.error_codes(sentence[:60]) if "_" in other and "_" in code]
    return bool(re.match(rf"(?i)\W*((error|code) )?{shape}", sentence) or others)
