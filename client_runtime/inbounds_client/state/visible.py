"""What a model may see of a ticket and of evidence: no secret, and no staff-only text."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate

from inbounds_client.state.attachments import Files
from inbounds_client.state.events import Started
from inbounds_client.state.ticket import Ticket
from inbounds_common.contract.tools import Audience, Json
from inbounds_common.drafts.evidence import Evidence, is_for_customer
from inbounds_common.masking import mask

SHOWN_AT_ONCE = 3000  # characters of attachments
# How a search was ranked, which a model does not need.
_RANKING = {
    "terms",
    "index",
    "score",
    "similarity",
    "coverage",
    "matched_terms",
    "partly_matched_terms",
    "audience",
}


@dataclass(frozen=True)
class Visible:
    ticket: Ticket
    texts: Mapping[str, str]  # of the attachments, by name
    pictures: Mapping[str, bytes]
    unread: Mapping[str, str]  # why each other attachment cannot be shown
    secrets: tuple[str, ...]  # the kinds that the customer pasted, and that were masked

    @property
    def short_texts(self) -> dict[str, str]:
        """The attachments that are shown with the ticket, which saves the model a turn."""
        by_length = sorted(self.texts.items(), key=lambda named: len(named[1]))
        totals = accumulate(len(text) for _, text in by_length)
        return {
            name: text
            for (name, text), total in zip(by_length, totals, strict=True)
            if total <= SHOWN_AT_ONCE
        }


def visible_part(ticket: Ticket, started: Started | None) -> Visible:
    """Read the attachments and mask everything. It can take seconds."""
    kinds: dict[str, None] = {}

    def hide(text: str) -> str:
        if not (started and started.masking):
            return text
        shown, found = mask(text)
        kinds.update(dict.fromkeys(found))
        return mask(shown, started.also_masked)[0] if started.also_masked else shown

    files = Files(with_pictures=bool(started and started.pictures), mask=hide)
    for file in ticket.attachments:
        files.add(file.name, file.content)
    theirs = {
        name: hide(getattr(ticket, name))
        for name in ("subject", "body", "history", "sender_name", "sender_address")
    }
    secrets = tuple(kinds)
    ours = {name: tuple(map(hide, getattr(ticket, name))) for name in ("notes", "earlier_findings")}
    shown = ticket.model_copy(update={**theirs, **ours, "hint": hide(ticket.hint)})
    return Visible(shown, files.texts, files.pictures, files.unread, secrets)


def without_staff_text(evidence: Evidence) -> Json:
    """Return a result as the model reads it. Of a staff page, only "Tell the customer" is left."""
    if evidence.kind != "pages":
        return evidence.data
    hits = evidence.data["results"]
    results = [
        _without_ranking(hit) if hit["audience"] == Audience.CUSTOMER else {"tell_the_customer": hit["text"]}
        for hit in hits
        if is_for_customer(hit)
    ]
    # The other fields describe the pages found, such as by their headings.
    is_public = hits and all(hit["audience"] == Audience.CUSTOMER for hit in hits)
    about = evidence.data if is_public else {"warning": evidence.data.get("warning")}
    return {**_without_ranking(about), "results": results}


def _without_ranking(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value and name not in _RANKING}
