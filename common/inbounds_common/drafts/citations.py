"""Trace each claim to the passage that it quotes, and each job id and error code to its source."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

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
from inbounds_common.text import shorten

_ASIDE = re.compile(r"(?:unlike|like|as with|в отличие от|как и) [^,]{1,60},|[与和][^，,]{1,30}不同", re.I)
_LIST_MARK = re.compile(r"(?m)^ {0,8}(?:[-•]|\d{1,2}\.) +(?=[^\s\d])")
_MARKDOWN_LINK = re.compile(r"\[([^][\n]{1,200})\]\(([^()\s]{1,500})\)")
_DENIED = r"(?i)(?:\bnot|rather than|instead of|\bне|不是)\W{0,3}"
_THE_DOCS = re.compile(r"\b(?:docs|documentation|help cent(?:er|re))\b|документаци|文档", re.I)
_A_JOBS_STATE = re.compile(
    r"\b(?:job|run)\b[^.]{0,30}\b(?:status|failed|succeeded|finished|completed)"
    r"|(?:задани|задач)[^.]{0,30}(?:заверш|выполн|статус)|(?:任务|作业)[^。]{0,15}(?:失败|成功|完成|状态)"
    r"|\b(?:export|import|sync)s? (?:has |have |had )?(?:failed|succeeded|finished|completed)"
    r"|(?:экспорт|импорт|синхронизаци)\w{0,3} (?:не )?(?:заверш|выполн|удал[ао]?с)"
    r"|(?:导出|导入|同步)已?(?:失败|成功|完成)",
    re.I,
)
_ATTRIBUTED = re.compile(
    r"\b(logs?|files?|attach(ed|ments?)|csv|spreadsheet|pdf|screenshots?|pictures?|images?|your (message|ticket|e?mail)"
    r"|you('ve| have)? (sent|wr[oi]te|sa(y|id)|mention|report|t(ell|old)|describe|paste|share|note|ask)\w*)\b"
    r"|\bлог|журнал|файл|вложени|скриншот|снимк|\bвы\b|日志|文件|附件|截图|您",
    re.I,
)


@dataclass(frozen=True)
class Citation:
    place: str  # such as "Claim 2"
    claim: Claim
    evidence: Evidence
    passage: Passage


def trace_all(draft: Draft, grounds: Grounds) -> list[Citation | str]:
    """Find the passage of each claim, and then of each step that cites one. A string says why there is none."""
    claims = {f"Claim {number}": claim for number, claim in enumerate(draft.claims, 1)}
    for number, step in enumerate(draft.steps, 1):
        if step.evidence or step.quote:
            quote = step.quote or step.code[:2000]  # code that was copied is its own quotation
            claims[f"Step {number}"] = Claim(text=step.text, evidence=step.evidence or "nothing", quote=quote)
    return [_trace(place, claim, grounds) for place, claim in claims.items()]


def _trace(place: str, claim: Claim, grounds: Grounds) -> Citation | str:
    if (evidence := grounds.source(claim.evidence)) is None:
        return (
            f"{place} cites {claim.evidence[:40]}, which is not evidence of this task.\n"
            f"Cite one of: {', '.join([*grounds.evidence, TICKET, *grounds.attached_texts, *grounds.pictures])}."
        )

    def citation(quote: str, passage: Passage) -> Citation:
        id = claim.evidence if claim.evidence in grounds.evidence else evidence.id
        return Citation(place, claim.model_copy(update={"evidence": id, "quote": quote}), evidence, passage)

    if evidence.kind == "searches":
        return citation("", passages(evidence)[0])
    if evidence.is_unseen:
        return citation(claim.quote, Passage(claim.quote, evidence.data["name"]))
    shown = shorten(claim.quote, 120)
    # A model may add Markdown to a quotation. A link keeps its address, which must match too.
    for quote in dict.fromkeys(
        [claim.quote, _MARKDOWN_LINK.sub(r"\1 (\2)", _LIST_MARK.sub("", claim.quote))]
    ):
        holding = [passage for passage in passages(evidence) if passage.holds(quote)]
        if public := [passage for passage in holding if not passage.staff_only]:
            # Many rows may hold `status: failed`. The one meant is the one whose values the claim names.
            return citation(quote, max(public, key=lambda passage: _named_values(claim.text, passage)))
        if holding:
            return f"{place} quotes staff-only text, which cannot back a reply: “{shown}”."
    return (
        f"{place} quotes “{shown}”, which is not in {evidence.id}.\n"
        f"Copy the words exactly, from one passage or row. To say that nothing was found, cite `{SEARCHES}`."
    )


def _named_values(text: str, passage: Passage) -> tuple[bool, int]:
    values = passage.record.values()
    return contains(text, passage.job_id), sum(contains(text, str(value)[:200]) for value in values)


def by_job(text: str, jobs: Sequence[Passage], own: Passage | None = None) -> Iterator[tuple[str, Passage]]:
    """Split a text at each job that it names, since what follows an id is about that job."""
    text = _ASIDE.sub(" ", mentions.as_typed(text))
    named = {
        found.start(): job
        for job in jobs
        if contains(text, job.job_id)
        for found in re.finditer(rf"{re.escape(job.job_id)}(?![A-Za-z0-9_])", text, re.I)
    }
    if own and not named:
        yield text, own
    starts = sorted(named)
    for start, end in zip(starts, [*starts[1:], len(text)], strict=False):
        yield text[0 if start == starts[0] else start : end], named[start]


def unattributed_words(text: str, job_id_pattern: str) -> str | None:
    """Return the words that state something about a job or the docs without crediting the customer."""
    stated = [*mentions.job_ids(text, job_id_pattern), *_A_JOBS_STATE.findall(text), *_THE_DOCS.findall(text)]
    return stated[0] if stated and not _ATTRIBUTED.search(text) else None


class Names:
    """Checks that each job id and error code in a draft has a source. Names in a block of code are left alone."""

    def __init__(self, cited: Sequence[Citation], grounds: Grounds, job_id_pattern: str) -> None:
        self._cited, self._grounds, self._pattern = cited, grounds, job_id_pattern
        # The model chooses its commands and queries, so their words are no source.
        quoted = {c.passage.text for c in cited if c.evidence.kind not in ("computed", "searches")}
        self._reported = mentions.as_typed("\n".join([*quoted, grounds.customers_words, grounds.hint]))
        # A command reads the whole of a file, which is too large to normalise.
        is_computed = any(c.evidence.kind == "computed" for c in cited)
        self._attached = "\n".join(grounds.attached_texts.values()).upper() if is_computed else ""

    def within(self, text: str) -> list[str]:
        text = mentions.without_links(mentions.FENCED.sub(" ", text))
        return list(dict.fromkeys([*mentions.job_ids(text, self._pattern), *mentions.error_codes(text)]))

    def problems(self, draft: Draft) -> Iterator[str]:
        advice = [*(step.text for step in draft.steps), *draft.questions]
        for text in (draft.opening, *advice, draft.closing):
            for name in self.within(text):
                if not (self._is_reported(name) or self._is_no_finding(name, text, text in advice)):
                    yield f"{name} is in neither the cited evidence nor the ticket."
        for citation in self._cited[: len(draft.claims)]:
            for name in self._unshown(citation.claim.text, citation.passage):
                yield f"{citation.place} names {name}, which its evidence does not show."
        for citation in self._cited:
            is_computed = citation.evidence.kind == "computed"
            if is_computed and (words := unattributed_words(citation.claim.text, self._pattern)):
                yield (
                    f"{citation.place} says “{words}”, but rests on computed evidence, which cannot speak for a "
                    "job or the docs.\nSay what the customer's file shows."
                )

    def _is_reported(self, name: str) -> bool:
        word = re.escape(name.upper())
        return _gives(self._reported, name) or bool(re.search(rf"{word}(?!\w)(?<!\w{word})", self._attached))

    def _is_our_code(self, name: str, text: str) -> bool:
        """Whether a name is a code in the firm's own text. Job ids there are only examples."""
        is_a_code = mentions.code_like(name) and not mentions.job_ids(name, self._pattern)
        return bool(is_a_code) and _gives(text, name)

    def _is_no_finding(self, name: str, text: str, is_advice: bool) -> bool:
        """Whether a name is an example id or a setting, and so says nothing about what happened."""
        if self._is_our_code(name, "\n".join(self._grounds.skill_texts)):
            return True
        if is_advice and _gives(self._grounds.public_text, name):
            return True
        if contains("\n".join(staff_texts(self._grounds)), name):
            return False
        if name in mentions.job_ids(text, self._pattern):
            return mentions.is_example(name, text)
        return is_advice and ("_" in name or not name.isupper()) and not mentions.is_an_error(name, text)

    def _unshown(self, claim: str, own: Passage) -> Iterator[str]:
        """Yield a claim's names that have no source, and those that it takes from another job."""
        for name in self.within(claim):
            if not (self._is_reported(name) or self._is_our_code(name, self._grounds.public_text)):
                yield name
        if not own.job_id:
            return
        jobs = {c.passage.job_id: c.passage for c in self._cited if c.passage.job_id}.values()
        names_its_job = contains(mentions.as_typed(claim), own.job_id)
        for part, job in by_job(claim, list(jobs) if names_its_job else [own], own):
            record = own.text if job.job_id == own.job_id else job.text
            for name in self.within(part):
                if name in mentions.job_ids(part, self._pattern):
                    is_borrowed = not names_its_job
                else:
                    is_anothers = any(contains(other.text, name) for other in jobs)
                    is_borrowed = is_anothers or (
                        mentions.is_an_error(name, part) and not _credits(name, part)
                    )
                if is_borrowed and not (_gives(record, name) or re.search(_DENIED + re.escape(name), part)):
                    yield name


def _gives(text: str, name: str) -> bool:
    """Whether a text has a name, or one that it is a prefix of. `J-4` is no prefix of `J-42`, nor `ID` of `IDS`."""
    is_open = not name.isupper() and (len(name) >= 10 or not name[-1:].isdigit())
    return contains(text, name, any_ending=is_open) or contains(text, f"{name.rstrip('_')}_", any_ending=True)


def _credits(name: str, text: str) -> bool:
    """Whether the clause with a name credits it to the customer, as "your log shows…" does."""
    return any(name in clause and _ATTRIBUTED.search(clause) for clause in re.split("[,;，；]", text))
