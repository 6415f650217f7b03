"""Code's verdict on a draft. Passing proves that each claim is traceable, not that it is true."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from inbounds_common.drafts import mentions
from inbounds_common.drafts.citations import Citation, Names, trace
from inbounds_common.drafts.draft import Draft, Escalation
from inbounds_common.drafts.evidence import Grounds, comparable, staff_texts, without_markup
from inbounds_common.drafts.flags import cautions, doubts
from inbounds_common.drafts.links import Links
from inbounds_common.drafts.reply import render, signed
from inbounds_common.drafts.settings import DraftSettings
from inbounds_common.records import Record

MAX_REPLY = 20_000  # characters
MAX_NAMES = 100  # each is looked for in the whole ticket
_COPIED_WORDS = 7  # this many in a row from staff-only text is a copy, not a coincidence


class CheckedClaim(Record):
    text: str
    evidence: str
    quote: str
    passage: str
    """The text around the quotation."""
    observed_at: str
    title: str | None = None
    url: str | None = None
    command: str | None = None
    """Set if the evidence is computed: the command that the model chose."""
    support: Literal["supported", "unsupported", "unchecked"] = "unchecked"
    """Whether it follows from its evidence. Only a judge can say `supported`."""
    doubt: str | None = None
    """Why it is `unsupported`, in words for the employee."""


@dataclass(frozen=True)
class CheckedDraft:
    reply: str
    claims: tuple[CheckedClaim, ...]
    warnings: tuple[str, ...]
    escalation: Escalation | None = None

    @property
    def doubts(self) -> list[str]:
        """The unsupported claims, as problems that a model can act on."""
        return [
            f"Claim {number} is not supported. {claim.doubt}\nSay only what the quote shows, or leave it out."
            for number, claim in enumerate(self.claims, 1)
            if claim.support == "unsupported"
        ]


def check_draft(draft: Draft, grounds: Grounds, settings: DraftSettings) -> CheckedDraft | list[str]:
    """The checked draft, or its problems in words that the model can act on."""
    if not draft.claims and not any(question.strip() for question in draft.questions):
        return ["A draft needs at least one claim, or a question for the customer."]
    if len(reply := render(draft)) > MAX_REPLY:
        return [f"The reply has more than {MAX_REPLY:,} characters.\nShorten it."]
    traced = [trace(claim, grounds) for claim in draft.claims]
    if problems := [f"Claim {n} {fault}" for n, fault in enumerate(traced, 1) if isinstance(fault, str)]:
        return problems
    cited = [citation for citation in traced if isinstance(citation, Citation)]
    names, links = Names(cited, grounds, settings.job_id_pattern), Links(cited, grounds, settings)
    if len([*names.within(reply), *mentions.links(reply), *mentions.bare_domains(reply)]) > MAX_NAMES:
        return [
            f"The reply has more than {MAX_NAMES} ids, codes and links.\nKeep those that the customer needs."
        ]
    if problems := [
        *names.problems(draft),
        *links.problems(reply),
        *_copied_staff_text(reply, cited, grounds),
    ]:
        return list(dict.fromkeys(problems))
    claims = tuple(map(_checked, cited, doubts(cited, grounds)))
    warnings = dict.fromkeys([*cautions(draft, cited, grounds, settings), *links.warnings(reply)])
    return CheckedDraft(signed(reply, settings.signature), claims, tuple(warnings), draft.escalation)


def _checked(citation: Citation, doubt: str | None) -> CheckedClaim:
    evidence, passage = citation.evidence, citation.passage
    return CheckedClaim(
        **vars(citation.claim),
        passage=passage.text,
        observed_at=evidence.observed_at,
        title=passage.title,
        url=passage.url,
        command=evidence.arguments["command"] if evidence.kind == "computed" else None,
        support="unsupported" if doubt else "unchecked",
        doubt=doubt,
    )


def _copied_staff_text(reply: str, cited: Sequence[Citation], grounds: Grounds) -> Iterator[str]:
    written = dict.fromkeys(_runs(reply))
    copied = {run for text in staff_texts(grounds) for run in _runs(text) if run in written}
    public = [grounds.customer_text, *(c.passage.text for c in cited if c.evidence.is_the_firms)]
    for text in public if copied else ():
        copied.difference_update(_runs(text))
    if first := next((run for run in written if run in copied), None):
        yield f"The reply copies staff-only text: “{' '.join(first)}”.\nLeave it out, or put it in the hypotheses."


def _runs(text: str) -> Iterator[tuple[str, ...]]:
    for form in dict.fromkeys([text, without_markup(text)]):  # a copy may leave out a link's address
        words = re.findall(r"[\u4e00-\u9fff]|[^\W\u4e00-\u9fff]+", comparable(form))
        yield from zip(*(words[start:] for start in range(_COPIED_WORDS)), strict=False)
