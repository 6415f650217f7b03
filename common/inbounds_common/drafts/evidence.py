"""The evidence behind a draft, and the passages of it that a claim can quote."""

import json
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Literal

from inbounds_common.contract.tools import Audience, Json, Record
from inbounds_common.text import normalize
from inbounds_common.times import to_iso

ELLIPSIS = re.compile(r"\[(?:\.\.\.|…)\]|\.{3,}|…+|\. \. \.")
_QUOTE_MARKS = dict.fromkeys(map(ord, '"`“”„«»「」*')) | {ord("’"): "'", ord("‘"): "'"}
# As Markdown writes a link, and as search does: `words (address)`.
_LINK = re.compile(r"\[([^][\n]{1,200})\]\([^()\s]{1,500}\)| \((?:https?://|mailto:)[^()\s]{1,500}\)")
_LETTER = "[0-9_a-zà-ɏа-ё]"

COMMAND_TOOL, REREAD_TOOL = "run_command", "reread"

TICKET, SEARCHES = "ticket", "searches"  # a claim can cite these, though no call returned them
_ALL_SEARCHES = "all searches"  # no tool can have this name
_FOR_THE_CUSTOMER = re.compile(r"(?i)(^| [>›] )\W*tell the customer\W*$")
_PART, _OVERLAP = 12_000, 2000  # characters. The overlap is the longest quotation, so none is cut in two
_READ_OF_A_FILE = 20_000  # characters at each end, in which names and figures are looked for

Kind = Literal["computed", "attachment", "searches", "job", "pages", "rows", "status", "other"]
_KIND_BY_TOOL: dict[str, Kind] = {
    COMMAND_TOOL: "computed",
    REREAD_TOOL: "attachment",
    _ALL_SEARCHES: "searches",
}
# A job's other fields are the operator's to name, so a job is told first.
_KIND_BY_FIELD: dict[str, Kind] = {"job_id": "job", "results": "pages", "rows": "rows", "incidents": "status"}


class Evidence(Record):
    """A successful, on-time result, kept whole."""

    id: str
    tool: str
    arguments: Json
    observed_at: str
    data: Json

    @property
    def kind(self) -> Kind:
        """Tell the kind from the data's shape, so that a server can add a tool without a change here."""
        by_field = (kind for field, kind in _KIND_BY_FIELD.items() if field in self.data)
        return _KIND_BY_TOOL.get(self.tool) or next(by_field, "other")

    @property
    def is_from_firm(self) -> bool:
        """Whether it comes from the firm's systems, and not from a command, the ticket or its files."""
        return self.tool not in _KIND_BY_TOOL

    @property
    def is_unseen(self) -> bool:
        """Whether only the model has seen it: a picture, or a ticket that a server was not given."""
        return self.kind == "attachment" and not self.data["text"]


@dataclass(frozen=True)
class Passage:
    text: str
    title: str | None = None
    url: str | None = None  # set by the server, never taken from the text
    staff_only: bool = False
    record: Json = field(default_factory=dict)  # a job, row or incident, whose fields may come in any order
    is_list: bool = False  # of several records, which an ellipsis could mix

    @property
    def job_id(self) -> str:
        return str(self.record.get("job_id") or "")

    def holds(self, quote: str) -> bool:
        """Whether a quotation is in this passage: whole, in parts around `…`, or as fields copied from JSON."""
        quote = without_full_stop(quote)
        parts = [quote] if self.is_list else ELLIPSIS.split(quote)
        forms = {self.text, without_markup(self.text)}
        return any(contains(text, quote) or self._holds_parts(text, parts) for text in forms)

    def _holds_parts(self, text: str, parts: list[str]) -> bool:
        parts = [part.strip(" ,") for part in parts if any(map(str.isalnum, part))]
        if self.record:
            return bool(parts) and all(contains(text, pair) for part in parts for pair in _quoted_pairs(part))
        return _in_order(text, parts) or _in_order(text, [", ".join(_quoted_pairs(part)) for part in parts])


@dataclass(frozen=True)
class Grounds:
    """All that a draft is checked against."""

    evidence: Mapping[str, Evidence]
    customer_text: str = ""  # the subject, the newest message and the earlier ones
    newest_message: str = ""
    staff_notes: Sequence[str] = ()
    skill_texts: Sequence[str] = ()  # of the loaded skills' files, which the firm wrote
    customer_address: str = ""
    hint: str = ""  # the employee's, which is meant for the reply
    attached_texts: Mapping[str, str] = field(default_factory=dict)  # by the file's name
    pictures: Sequence[str] = ()  # the names of those that the model was shown

    def source(self, name: str) -> Evidence | None:
        """Find what a claim cites. A search that found nothing stands for all the searches."""
        found, file = self.evidence.get(name), re.sub("^attachments?/", "", name)
        if found and (found.kind != "pages" or found.data["results"]):
            return found
        if name.lower() == TICKET:
            return _made_evidence(TICKET, REREAD_TOOL, "The ticket", self.customer_text)
        if file in self.attached_texts or file in self.pictures:
            return _made_evidence(file, REREAD_TOOL, file, self.attached_texts.get(file, ""))
        searched = [_searched(search) for search in self.evidence.values() if search.kind == "pages"]
        if searched and (found or name.lower() == SEARCHES):
            return _made_evidence(SEARCHES, _ALL_SEARCHES, "The searches that were made", "\n".join(searched))
        return None

    @cached_property
    def customers_words(self) -> str:
        """The ticket, and both ends of each attached text."""
        ends = (
            f"{text[:_READ_OF_A_FILE]}\n{text[-_READ_OF_A_FILE:]}" if text[2 * _READ_OF_A_FILE :] else text
            for text in self.attached_texts.values()
        )
        return "\n".join([self.customer_text, *ends])

    @cached_property
    def public(self) -> list[Passage]:
        """Return the passages from the firm's sources that the customer may see, cited or not."""
        found = (evidence for evidence in self.evidence.values() if evidence.is_from_firm)
        return [passage for evidence in found for passage in passages(evidence) if not passage.staff_only]

    @cached_property
    def public_text(self) -> str:
        return "\n".join([*(passage.text for passage in self.public), *self.skill_texts, self.hint])


def passages(evidence: Evidence) -> list[Passage]:
    data = evidence.data
    match evidence.kind:
        case "pages":
            return [_from_search(hit) for hit in data["results"]]
        case "status":
            notices = [*data.get("incidents", ()), *data.get("maintenance", ())]
            notices += (data.get("around") or {}).get("incidents", ())
            return [
                *(Passage(_fields(n), n.get("name"), n.get("url"), record=n) for n in notices),
                Passage(_fields(data), url=data.get("page_url"), is_list=True),
            ]
        case "rows" if data["rows"]:
            return [Passage(_fields(row), record=row) for row in data["rows"]]
        case "attachment" | "searches":
            starts = range(0, max(1, len(data["text"]) - _OVERLAP), _PART)
            return [Passage(data["text"][start : start + _PART + _OVERLAP], data["name"]) for start in starts]
        case "computed":
            return [Passage(data["output"])]  # not the command, whose words are the model's own
    return [Passage(_fields(data), record=data)]


def is_for_customer(hit: Json) -> bool:
    """Whether a search's hit may go into a reply. Of a staff page, only "Tell the customer" may."""
    return hit["audience"] == Audience.CUSTOMER or bool(_FOR_THE_CUSTOMER.search(hit.get("section") or ""))


def staff_texts(grounds: Grounds) -> list[str]:
    searches = [evidence for evidence in grounds.evidence.values() if evidence.kind == "pages"]
    found = [p.text for evidence in searches for p in passages(evidence) if p.staff_only]
    return [*grounds.staff_notes, *found]


@lru_cache(maxsize=8)  # a draft looks for many things in the same few texts
def comparable(text: str) -> str:
    """Remove what honest copying changes: spacing, case, quotation marks, character width and ё."""
    spaced = " ".join(normalize("NFKC", text).translate(_QUOTE_MARKS).casefold().split())
    return re.sub("(?<=[\u3000-\u9fff]) | (?=[\u3000-\u9fff])", "", spaced.replace("ё", "е"))


def without_markup(text: str) -> str:
    """Return the text as a reader sees it, with each link's words and not its address."""
    return _LINK.sub(r"\1", text)


def without_full_stop(quote: str) -> str:
    """Drop a final full stop, which is often added to a quotation that ends mid-sentence."""
    return quote.rstrip().rstrip(".。")


def contains(text: str, wanted: str, any_ending: bool = False) -> bool:
    """Whether the text has these whole words, so `J-4` is not found in `J-42`. Chinese needs no spaces."""
    return _in_order(text, [wanted], any_ending)


def _in_order(text: str, parts: Sequence[str], any_ending: bool = False) -> bool:
    searched, position = comparable(text), 0
    for wanted in map(comparable, parts):
        if not any(map(str.isalnum, wanted)) or searched.find(wanted, position) < 0:
            return False
        # With the words first, the search never goes back over the text.
        before = f"(?<!{_LETTER}.{{{len(wanted)}}})" if re.match(_LETTER, wanted[0]) else ""
        after = f"(?!{_LETTER})" if re.match(_LETTER, wanted[-1]) and not any_ending else ""
        if not (found := re.compile(re.escape(wanted) + after + before).search(searched, position)):
            return False
        position = found.end()
    return bool(parts)


def _from_search(hit: Json) -> Passage:
    if hit["audience"] != Audience.CUSTOMER and is_for_customer(hit):
        return Passage(hit["text"], "Tell the customer")  # the page's own title and address are for staff
    title = " › ".join(dict.fromkeys(filter(None, (hit["title"], hit.get("section")))))
    return Passage(f"{title}\n\n{hit['text']}", title, hit["url"], not is_for_customer(hit))


def _searched(search: Evidence) -> str:
    titles = dict.fromkeys(p.title or "" for p in passages(search) if not p.staff_only)
    return f"“{search.arguments.get('query', '')}” found: {'; '.join(titles) or 'nothing'}"


def _made_evidence(id: str, tool: str, title: str, text: str) -> Evidence:
    data = {"name": title, "text": text}
    return Evidence(id=id, tool=tool, arguments={}, observed_at=to_iso(time.time()), data=data)


def _fields(data: object) -> str:
    """Write data as `name: value, …`, which is the JSON that the model saw without its quotation marks."""
    return ", ".join(_pairs("", data))


@lru_cache(maxsize=8)
def _quoted_pairs(quote: str) -> tuple[str, ...]:
    """Rewrite copied JSON in the form that `_fields` gives."""
    flat = re.sub(r"\b\w+ ?: ?\[? ?\{|[][{}]", "", comparable(quote))
    return tuple(re.sub(r"^(\w+) ?: ?", r"\1: ", pair.strip()) for pair in re.split(r", ?(?=\w+ ?:)", flat))


def _pairs(name: str, value: object) -> Iterator[str]:
    if isinstance(value, dict):
        for inner_name, inner in value.items():
            yield from _pairs(inner_name, inner)
    elif isinstance(value, list) and value:
        for inner in value:
            yield from _pairs(name, inner)
    else:
        yield f"{name}: {value if isinstance(value, str) else json.dumps(value)}"
