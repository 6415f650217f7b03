"""A reply cut into the claims that it still holds and the words around them, and what an edit changed."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import islice

from inbounds_common.drafts.checks import CheckedClaim

_MOST_COMPARED = 4000  # words; comparing takes quadratic time
_WORDS = re.compile(r"\s+|[\u3000-\u9fff]|[^\W\u3000-\u9fff]+|.", re.DOTALL)
_BETWEEN_SENTENCES = re.compile(r"((?<=[.!?])\s+|(?<=[。！？])|\n+)")
_ENDS_SENTENCE = re.compile(r"(?:^|[.!?。！？\n][”»\"')]?) *\Z")


@dataclass(frozen=True)
class Part:
    sentences: list[tuple[str, bool]]  # each with whether a person wrote or changed it
    claim: CheckedClaim | None = None

    @property
    def is_edited(self) -> bool:
        return any(is_new for _, is_new in self.sentences)


def parts_of(reply: str, draft: str, claims: Sequence[CheckedClaim]) -> list[Part]:
    """In order. A claim keeps its quotation only while it stands word for word, as a sentence of its own."""
    drafted = {sentence.strip() for sentence in _BETWEEN_SENTENCES.split(draft)} | {""}

    def unbacked(text: str) -> list[Part]:
        sentences = [(s, s.strip() not in drafted) for s in _BETWEEN_SENTENCES.split(text.strip()) if s]
        return [Part(sentences)] if sentences else []

    parts, shown = [], 0
    for (start, end), claim in sorted(_places(reply, claims, anywhere=reply == draft).items()):
        parts += [*unbacked(reply[shown:start]), Part([(reply[start:end], False)], claim)]
        shown = end
    return parts + unbacked(reply[shown:])


def changes(draft: str, edit: str) -> Iterator[tuple[str, str]]:
    """Each stretch is `same`, `del` or `ins`."""
    old, new = _WORDS.findall(draft), _WORDS.findall(edit)
    if len(old) + len(new) > _MOST_COMPARED:
        yield from (("del", draft), ("ins", edit))
        return
    for change, old_start, old_end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        if old_end > old_start:
            yield "same" if change == "equal" else "del", "".join(old[old_start:old_end])
        if change in ("replace", "insert"):
            yield "ins", "".join(new[new_start:new_end])


def _places(
    reply: str, claims: Sequence[CheckedClaim], anywhere: bool
) -> dict[tuple[int, int], CheckedClaim]:
    places: dict[tuple[int, int], CheckedClaim] = {}
    for claim in claims:
        text = claim.text.strip()
        ending = r"(?:[.。]|(?=\n)|\Z)" if text[-1:].isalnum() and not anywhere else "[.。]?"
        found = [match.span() for match in islice(re.finditer(re.escape(text) + ending, reply), 100)]
        free = [(start, end) for start, end in found if all(end <= s or e <= start for s, e in places)]
        whole = [span for span in free if _ENDS_SENTENCE.search(reply[max(0, span[0] - 20) : span[0]])]
        if spans := whole or (free if anywhere else []):
            places[spans[0]] = claim
    return places
