"""The checks that code makes on a draft. Passing shows that each claim has a source, not that it is true."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from inbounds_common.contract.tools import Record
from inbounds_common.drafts import mentions
from inbounds_common.drafts.citations import Citation, Names, trace_all
from inbounds_common.drafts.draft import Draft, Escalation, Flag
from inbounds_common.drafts.evidence import Grounds, comparable, staff_texts, without_markup
from inbounds_common.drafts.flags import Rules
from inbounds_common.drafts.links import Links
from inbounds_common.drafts.reply import render, signed
from inbounds_common.drafts.settings import DraftSettings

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
    warnings: tuple[str, ...]  # each flag as text, and then what else the employee should know
    escalation: Escalation | None = None
    flags: tuple[Flag, ...] = ()
    judge_tokens: Mapping[str, int] = field(default_factory=dict)

    def with_flags(self, more: Iterable[Flag], upheld: Collection[int] = ()) -> Self:
        """Add flags, and mark the claims that they doubt. `upheld` are the places of claims that a judge backs."""
        flags = tuple(dict.fromkeys([*self.flags, *more]))
        claims = []
        for place, claim in enumerate(self.claims):
            own = [flag for flag in flags if flag.sentence and flag.stands_in(claim.text)]
            doubt = next((flag.reason for flag in own if flag.kind == "unsupported"), None)
            is_upheld = not own and (place in upheld or claim.support == "supported")
            support = "unsupported" if doubt else "supported" if is_upheld else "unchecked"
            claims.append(claim.model_copy(update={"support": support, "doubt": doubt}))
        warnings = tuple(dict.fromkeys([*map(str, flags), *self.warnings]))
        return replace(self, claims=tuple(claims), flags=flags, warnings=warnings)


def check_draft(
    draft: Draft, grounds: Grounds, settings: DraftSettings, rough: bool = True
) -> CheckedDraft | list[str]:
    """Return the checked draft, or its problems in words that the model can act on. See `flags` for `rough`."""
    if not (reply := render(draft)):
        return ["The reply is empty.\nWrite at least an opening."]
    if len(reply) > MAX_REPLY:
        return [f"The reply has more than {MAX_REPLY:,} characters.\nShorten it."]
    traced = trace_all(draft, grounds)
    if problems := [fault for fault in traced if isinstance(fault, str)]:
        return problems
    cited = [citation for citation in traced if isinstance(citation, Citation)]
    names = Names(cited, grounds, settings.job_id_pattern)
    addresses = [*mentions.links(reply), *mentions.bare_domains(reply), *mentions.phone_numbers(reply)]
    if len([*names.within(reply), *addresses]) > MAX_NAMES:
        return [f"The reply has more than {MAX_NAMES} ids, codes and links.\nKeep those that are needed."]
    links = Links(reply, cited, grounds, settings)
    faults = [*names.problems(draft), *links.faults(), *_copied_staff_text(reply, grounds)]
    if problems := [fault for fault in faults if isinstance(fault, str)]:
        return list(dict.fromkeys(problems))
    claims = tuple(map(_checked, cited))
    warnings = tuple(
        f"“{claim.text}” rests on the output of a command that the model chose ({claim.evidence})."
        for claim in claims
        if claim.command
    )
    checked = CheckedDraft(signed(reply, settings.signature), claims, warnings, draft.escalation)
    doubts = [fault for fault in faults if isinstance(fault, Flag)]
    return checked.with_flags([*Rules(draft, cited, grounds, settings).flags(rough), *doubts])


def _checked(citation: Citation) -> CheckedClaim:
    evidence, passage = citation.evidence, citation.passage
    return CheckedClaim(
        **vars(citation.claim),
        passage=passage.text,
        observed_at=evidence.observed_at,
        title=passage.title,
        url=passage.url,
        command=evidence.arguments["command"] if evidence.kind == "computed" else None,
    )


def _copied_staff_text(reply: str, grounds: Grounds) -> Iterator[str]:
    written = dict.fromkeys(_runs(reply))
    copied = {run for text in staff_texts(grounds) for run in _runs(text) if run in written}
    if copied:  # what the customer may read elsewhere is no secret
        copied.difference_update(_runs(grounds.customer_text), _runs(grounds.public_text))
    if first := next((run for run in written if run in copied), None):
        yield f"The reply copies staff-only text: “{' '.join(first)}”.\nLeave it out, or put it in the hypotheses."


def _runs(text: str) -> Iterator[tuple[str, ...]]:
    for form in dict.fromkeys([text, without_markup(text)]):  # a copy may leave out a link's address
        words = mentions.words(comparable(form))
        yield from zip(*(words[start:] for start in range(_COPIED_WORDS)), strict=False)
