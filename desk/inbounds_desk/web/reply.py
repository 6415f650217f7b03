"""A reply as the page shows it: cut into its claims and the words around them, with what an edit changed."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import islice
from urllib.parse import unquote

from markupsafe import Markup

from inbounds_common.drafts.checks import CheckedClaim
from inbounds_common.drafts.reply import as_html

Span = tuple[int, int]

_MOST_COMPARED = 4000  # words; comparing takes quadratic time
_WORDS = re.compile(r"\s+|[\u3000-\u9fff]|[^\W\u3000-\u9fff]+|.", re.DOTALL)
_BETWEEN_SENTENCES = re.compile(r"((?<=[.!?])\s+|(?<=[。！？])|\n+)")
_ENDS_SENTENCE = re.compile(r"(?:^|[.!?。！？\n][”»\"')]?) *\Z")

_FENCE = r"[ \t]*(?P<fence>`{3,}|~{3,})(?s:.*?)(?:\n[ \t]*(?P=fence)[`~]*[ \t]*$|\Z)"
_CODE, _FOLLOWING_CODE = re.compile(f"(?m)^{_FENCE}"), re.compile(f"(?m)\n+{_FENCE}")
_STEP_NUMBER = re.compile(r"(?m)^ *\d+[.)] +\Z")
_LINK = re.compile(r'<a href=("[^"]*")[^>]*>')
_TEXT_IN_HTML = re.compile(r"(?<=>)[^<]+")


@dataclass(frozen=True)
class Part:
    html: Markup
    claim: CheckedClaim | None
    is_edited: bool


def parts_of(reply: str, draft: str, claims: Sequence[CheckedClaim]) -> list[Part]:
    """Render a reply's Markdown in parts, so that each claim can stand beside its quotation."""
    drafted = {
        s.strip() for text in _TEXT_IN_HTML.findall(as_html(draft)) for s in _BETWEEN_SENTENCES.split(text)
    }

    def part(markdown: str, claim: CheckedClaim | None = None) -> Part:
        def marked(sentence: str) -> str:
            is_new = reply != draft and not claim and sentence.strip() and sentence.strip() not in drafted
            return f'<span class="unchecked">{sentence}</span>' if is_new else sentence

        plain = as_html(markdown.strip())
        html = _TEXT_IN_HTML.sub(lambda text: "".join(map(marked, _BETWEEN_SENTENCES.split(text[0]))), plain)
        readable = _TEXT_IN_HTML.sub(lambda text: _readable_links(text[0]), html)
        readable = _LINK.sub(r'<a href=\1 title=\1 target="_blank" rel="noopener noreferrer">', readable)
        return Part(Markup(readable), claim, html != plain)

    parts, shown = [], 0
    for (start, end), claim in sorted(places_of_claims(reply, draft, claims).items()):
        # A step takes its number and its code with it.
        if number := _STEP_NUMBER.search(reply, max(shown, start - 20), start):
            start = number.start()
        if code := _FOLLOWING_CODE.match(reply, end):
            end = code.end()
        parts += [part(reply[shown:start]), part(reply[start:end], claim)]
        shown = end
    return [one for one in (*parts, part(reply[shown:])) if one.html]


def changes(draft: str, edit: str) -> Iterator[tuple[str, str]]:
    """Compare two texts by word, and yield each stretch as `same`, `del` or `ins`."""
    old, new = _WORDS.findall(draft), _WORDS.findall(edit)
    if len(old) + len(new) > _MOST_COMPARED:
        yield from (("del", draft), ("ins", edit))
        return
    for change, old_start, old_end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        if old_end > old_start:
            yield "same" if change == "equal" else "del", "".join(old[old_start:old_end])
        if change in ("replace", "insert"):
            yield "ins", "".join(new[new_start:new_end])


def places_of_claims(reply: str, draft: str, claims: Sequence[CheckedClaim]) -> dict[Span, CheckedClaim]:
    """Find the claims in a reply. After an edit, one counts only word for word, as a sentence of its own."""
    places: dict[Span, CheckedClaim] = {}
    anywhere, code = reply == draft, [block.span() for block in _CODE.finditer(reply)]
    for claim in claims:
        text = claim.text.strip()
        ending = r"(?:[.。]|(?=\n)|\Z)" if text[-1:].isalnum() and not anywhere else "[.。]?"
        found = [match.span() for match in islice(re.finditer(re.escape(text) + ending, reply), 100)]
        free = [
            (start, end) for start, end in found if all(end <= s or e <= start for s, e in (*places, *code))
        ]
        whole = [span for span in free if _ENDS_SENTENCE.search(reply[max(0, span[0] - 20) : span[0]])]
        if spans := whole or (free if anywhere else []):
            places[spans[0]] = claim
    return places


def _readable_links(text: str) -> str:
    """Show a link's encoded Russian or Chinese letters as letters, as an address bar does."""

    def decoded(run: re.Match[str]) -> str:
        letters = unquote(run[0])
        return letters if letters.isalnum() else run[0]

    return re.sub(r"(?:%[89A-F][0-9A-F])+", decoded, text)
