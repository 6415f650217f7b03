"""Trace each claim to the passage that it quotes, and each job id and error code to its source."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from inbounds_common.drafts import mentions
from inbounds_common.drafts.draft import Claim, Draft
from inbounds_common.drafts.evidence import (
    SEARCHES,
    TICKET,
    Evidence,
    Grounds,
    Passage,
    contains,
    passages,
    staff_texts,
)

_ASIDE = re.compile(r"(?:unlike|like|as with|в отличие от|как и) [^,]{1,60},|[与和][^，,]{1,30}不同", re.I)
_LIST_MARK = re.compile(r"(?m)^ {0,8}(?:[-•]|\d{1,2}\.) +(?=[^\s\d])")
_MARKDOWN_LINK = re.compile(r"\[([^][\n]{1,200})\]\(([^()\s]{1,500})\)")


_DENIED = r"(?:\bnot|rather than|instead of|\bне|不是)\W{0,3}"
_FAULT = re.compile(
    r"(?:^|_)(E?ERR(OR)?|FAIL(ED|URE)?|INVALID|BAD|MISSING|EXPIRED|EXCEEDED|REQUIRED|DENIED|REJECTED|REVOKED|NOT|TOO)"
    r"(?:_|$)"
)
_THE_DOCS = re.compile(r"\b(?:docs|documentation|help cent(?:er|re))\b|документаци|文档", re.I)
_A_JOBS_STATE = re.compile(
    r"\b(job|run)\b[^.]{0,30}\b(status|failed|succeeded|finished|completed)"
    r"|(задани|задач)[^.]{0,30}(заверш|выполн|статус)|(任务|作业)[^。]{0,15}(失败|成功|完成|状态)"
    r"|\b(export|import|sync)s? (has |have |had )?(failed|succeeded|finished|completed)"
    r"|(экспорт|импорт|синхронизаци)\w{0,3} (не )?(заверш|выполн|удал[ао]?с)|(导出|导入|同步)已?(失败|成功|完成)",
    re.I,
)
_ATTRIBUTED = re.compile(
    r"\b(logs?|files?|attach(ed|ments?)|csv|spreadsheet|pdf|screenshots?|pictures?|images?|your (message|ticket|e?mail)"
    r"|you('ve| have)? (sent|wr[oi]te|sa(y|id)|mention|report|t(ell|old)|describe|paste|share|note|ask)\w*)\b"
    r"|\bлог|журнал|файл|вложени|скриншот|снимк|\bвы\b|日志|文件|附件|截图|您",
    re.I,
)


class Place(NamedTuple):
    part: Literal["Claim", "Step"]
    number: int

    def __str__(self) -> str:
        return f"{self.part} {self.number}"


@dataclass(frozen=True)
class Citation:
    claim: Claim
    evidence: Evidence
    passage: Passage
    place: Place

    @property
    def is_unverified(self) -> bool:
        """Whether only the model has seen the source, so that its quotation is taken on trust."""
        return self.evidence.kind == "attachment" and not self.evidence.data["text"]


def trace_all(draft: Draft, grounds: Grounds) -> list[Citation | str]:
    """Find the passage of each claim, and then of each step that cites one. A string says why there is none."""
    claims = {Place("Claim", number): claim for number, claim in enumerate(draft.claims, 1)}
    for number, step in enumerate(draft.steps, 1):
        if step.evidence or step.quote:
            quote = step.quote or step.code[:2000]  # code that was copied is its own quotation
            claims[Place("Step", number)] = Claim(
                text=step.text, evidence=step.evidence or "nothing", quote=quote
            )
    return [_trace(claim, place, grounds) for place, claim in claims.items()]


def _trace(claim: Claim, place: Place, grounds: Grounds) -> Citation | str:
    evidence = grounds.source(claim.evidence)
    if evidence and evidence.kind == "pages" and not evidence.data["results"]:
        evidence = grounds.source(SEARCHES)
    if evidence is None:
        return (
            f"{place} cites {claim.evidence[:40]}, which is not evidence of this task.\n"
            f"Cite one of: {', '.join([*grounds.evidence, TICKET, *grounds.attached_texts, *grounds.pictures])}."
        )
    claim = claim.model_copy(
        update={"evidence": claim.evidence if claim.evidence in grounds.evidence else evidence.id}
    )
    if evidence.kind == "searches":
        return Citation(claim.model_copy(update={"quote": ""}), evidence, passages(evidence)[0], place)
    if (
        on_trust := Citation(claim, evidence, Passage(claim.quote, evidence.data.get("name")), place)
    ).is_unverified:
        return on_trust
    for quote in dict.fromkeys([claim.quote, _without_markdown(claim.quote)]):
        if holding := [passage for passage in passages(evidence) if passage.holds(quote)]:
            claim = claim.model_copy(update={"quote": quote})
            break
    else:
        return (
            f"{place} quotes “{mentions.shortened(claim.quote)}”, which is not in {evidence.id}.\n"
            f"Copy the words exactly, from one passage or row. To say that nothing was found, cite `{SEARCHES}`."
        )
    if not (public := [passage for passage in holding if not passage.staff_only]):
        return f"{place} quotes staff-only text, which cannot back a reply: “{mentions.shortened(quote)}”."
    # Many rows may hold `status: failed`. The one meant is the one whose values the claim names.
    return Citation(claim, evidence, max(public, key=lambda found: _named_values(claim.text, found)), place)


def _without_markdown(quote: str) -> str:
    """Strip the Markdown that a model adds to a quote. A link keeps its address, which must match too."""
    return _MARKDOWN_LINK.sub(r"\1 (\2)", _LIST_MARK.sub("", quote))


def _named_values(text: str, passage: Passage) -> tuple[bool, int]:
    values = passage.record.values()
    return contains(text, passage.job_id), sum(contains(text, str(value)[:200]) for value in values)


def by_job(text: str, jobs: Sequence[Passage], own: Passage | None = None) -> Iterator[tuple[str, Passage]]:
    """Split a text at each job that it names, since what follows an id is about that job."""
    text = _ASIDE.sub(" ", mentions.as_typed(text))
    named = [job for job in jobs if contains(text, job.job_id)]
    starts = sorted(
        (found.start(), number)
        for number, job in enumerate(named)
        for found in re.finditer(rf"{re.escape(job.job_id)}(?![A-Za-z0-9_])", text, re.I)
    )
    if not starts and own:
        yield text, own
    cuts = [0, *(start for start, _ in starts[1:]), len(text)]
    for (_, number), start, end in zip(starts, cuts, cuts[1:], strict=False):
        yield text[start:end], named[number]


def unattributed_words(citation: Citation, job_id_pattern: str) -> str | None:
    """Return the words that state something about a job or the docs without crediting the customer."""
    text = citation.claim.text
    state = _A_JOBS_STATE.search(text)
    of_a_job = [*mentions.job_ids(text, job_id_pattern), *([state[0]] if state else [])]
    return next(iter([] if _ATTRIBUTED.search(text) else [*of_a_job, *_THE_DOCS.findall(text)]), None)


@dataclass(frozen=True)
class Names:
    """Checks that each job id and error code in a draft has a source. Names in a block of code are left alone."""

    cited: Sequence[Citation]
    grounds: Grounds
    job_id_pattern: str

    def within(self, text: str) -> list[str]:
        text = mentions.without_links(mentions.FENCED.sub(" ", text))
        return list(dict.fromkeys([*self._job_ids(text), *mentions.error_codes(text)]))

    def problems(self, draft: Draft) -> Iterator[str]:
        advice = [*(step.text for step in draft.steps), *draft.questions]
        for text in (draft.opening, *advice, draft.closing):
            for name in self.within(text):
                if not (self._is_reported(name) or self._is_no_finding(name, text, text in advice)):
                    yield f"{name} is in neither the cited evidence nor the ticket."
        for citation in self.cited:
            if citation.place.part == "Claim":
                of_claim = self._job_mixups if citation.passage.job_id else self._of_anything_else
                yield from (
                    f"{citation.place} names {name}, which its evidence does not show."
                    for name in of_claim(citation)
                )
            is_computed = citation.evidence.kind == "computed"
            if is_computed and (words := unattributed_words(citation, self.job_id_pattern)):
                yield (
                    f"{citation.place} says “{words}”, but rests on computed evidence, which cannot speak for a "
                    "job or the docs.\nSay what the customer's file shows."
                )

    def _job_ids(self, text: str) -> list[str]:
        return mentions.job_ids(text, self.job_id_pattern)

    @cached_property
    def _reported(self) -> str:
        """Return the cited text, the ticket and the hint, but nothing that the model could write."""
        cited = {c.passage.text for c in self.cited if c.evidence.kind not in ("computed", "searches")}
        return mentions.as_typed("\n".join([*cited, self.grounds.customers_words, self.grounds.hint]))

    @cached_property
    def _attached(self) -> str:
        """Return the attachments' whole text if a command is cited. It is too large to normalise."""
        is_computed = any(c.evidence.kind == "computed" for c in self.cited)
        return "\n".join(self.grounds.attached_texts.values()).upper() if is_computed else ""

    def _is_reported(self, name: str) -> bool:
        word = re.escape(name.upper())
        return _gives(self._reported, name) or bool(re.search(rf"{word}(?!\w)(?<!\w{word})", self._attached))

    def _is_ours(self, name: str, text: str) -> bool:
        """Whether a name is a code in the firm's own text. Job ids there are only examples."""
        return bool(mentions.code_like(name)) and not self._job_ids(name) and _gives(text, name)

    def _is_no_finding(self, name: str, text: str, is_advice: bool) -> bool:
        """Whether a name is an example id or a setting, and so says nothing about what happened."""
        if self._is_ours(name, "\n".join(self.grounds.skill_texts)):
            return True
        if is_advice and _gives(self.grounds.public_text, name):
            return True
        if contains("\n".join(staff_texts(self.grounds)), name):
            return False
        if name in self._job_ids(text):
            return mentions.is_example(name, text)
        return is_advice and ("_" in name or not name.isupper()) and not _is_an_error(name, text)

    def _of_anything_else(self, citation: Citation) -> Iterator[str]:
        for name in self.within(citation.claim.text):
            if not (self._is_reported(name) or self._is_ours(name, self.grounds.public_text)):
                yield name

    def _job_mixups(self, citation: Citation) -> Iterator[str]:
        """Yield a problem if a claim gives its job another job's id or error."""
        text, own = citation.claim.text, citation.passage
        jobs = list({c.passage.job_id: c.passage for c in self.cited if c.passage.job_id}.values())
        names_its_job = contains(mentions.as_typed(text), own.job_id)
        unfounded = set(self._of_anything_else(citation))
        yield from sorted(unfounded)
        for part, job in by_job(text, jobs if names_its_job else [own], own):
            source = own.text if job.job_id == own.job_id else job.text
            for name in self.within(part):
                if (
                    name in unfounded
                    or _gives(source, name)
                    or re.search(_DENIED + re.escape(name), part, re.I)
                ):
                    continue
                if name in self._job_ids(part):
                    if not names_its_job:
                        yield name
                elif any(contains(other.text, name) for other in jobs) or (
                    _is_an_error(name, part) and not _is_their_report(name, part)
                ):
                    yield name


def _gives(text: str, name: str) -> bool:
    """Whether a text has a name, or one that it is a prefix of. `J-4` is no prefix of `J-42`, nor `ID` of `IDS`."""
    is_open = not name.isupper() and (len(name) >= 10 or not name[-1:].isdigit())
    return contains(text, name, any_ending=is_open) or contains(text, f"{name.rstrip('_')}_", any_ending=True)


def _is_an_error(name: str, text: str) -> bool:
    return bool(_FAULT.search(name)) or mentions.is_called_an_error(name, text)


def _is_their_report(name: str, text: str) -> bool:
    """Whether the clause with a name credits it to the customer, as "your log shows…" does."""
    return any(name in clause and _ATTRIBUTED.search(clause) for clause in re.split("[,;，；]", text))
