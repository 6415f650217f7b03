"""Tracing each claim to the passage that it quotes, and each job id and error code to its source."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from inbounds_common.drafts import mentions
from inbounds_common.drafts.draft import Claim, Draft
from inbounds_common.drafts.evidence import Evidence, Grounds, Passage, contains, passages, staff_texts

_ASIDE = re.compile(r"(?:unlike|like|as with|в отличие от|как и) [^,]{1,60},|[与和][^，,]{1,30}不同", re.I)
_LIST_MARK = re.compile(r"(?m)^ {0,8}(?:[-•]|\d{1,2}\.) +(?=[^\s\d])")
_MARKDOWN_LINK = re.compile(r"\[([^][\n]{1,200})\]\(([^()\s]{1,500})\)")


_DENIED = r"(?:\bnot|rather than|instead of|\bне|不是)\W{0,3}"
_SETTING = re.compile(
    r"_(TOKEN|KEY|SECRET|URL|ID|PASSWORD|HOST|PATH|ENV|REF)\b|[A-Z]=|\$\{?[A-Z]|env\."
    r"|(?i:\b(set|throw|catch|variables?|environment|settings?|secrets?)\b|переменн|задайте|变量|设置)"
)
_FAULT = re.compile(
    r"(?:^|_)(E?ERR(OR)?|FAIL(ED|URE)?|INVALID|BAD|MISSING|EXPIRED|EXCEEDED|REQUIRED|DENIED|REJECTED|REVOKED|NOT|TOO)"
    r"(?:_|$)"
)
_THE_DOCS = re.compile(r"\b(docs|documentation|help cent(er|re))\b|документаци|文档", re.I)
_A_JOBS_STATE = re.compile(
    r"\b(job|run)\b[^.]{0,30}\b(status|failed|succeeded|finished|completed)"
    r"|(задани|задач)[^.]{0,30}(заверш|выполн|статус)|(任务|作业)[^。]{0,15}(失败|成功|完成|状态)"
    r"|\b(export|import|sync)s? (has |have |had )?(failed|succeeded|finished|completed)"
    r"|(экспорт|импорт|синхронизаци)\w{0,3} (не )?(заверш|выполн|удал[ао]?с)|(导出|导入|同步)已?(失败|成功|完成)",
    re.I,
)
_THEIR_FILE = re.compile(
    r"\b(logs?|files?|attach(ed|ments?)|csv|spreadsheet|you sent)\b|\bлог|журнал|файл|вложени|日志|文件|附件",
    re.I,
)


@dataclass(frozen=True)
class Citation:
    claim: Claim
    evidence: Evidence
    passage: Passage


def trace(claim: Claim, grounds: Grounds) -> Citation | str:
    evidence = grounds.evidence.get(claim.evidence)  # holds only this task's successful, on-time results
    if evidence is None:
        return f"cites {claim.evidence[:40]}, which is not evidence of this task."
    for quote in dict.fromkeys([claim.quote, _without_markdown(claim.quote)]):
        if holding := [passage for passage in passages(evidence) if passage.holds(quote)]:
            claim = claim.model_copy(update={"quote": quote})
            break
    else:
        return (
            f"quotes “{mentions.shortened(claim.quote)}”, which is not in {evidence.id}.\n"
            "Copy the words exactly, from one passage or row."
        )
    if not (public := [passage for passage in holding if not passage.staff_only]):
        return f"quotes staff-only text, which cannot back a reply: “{mentions.shortened(claim.quote)}”."
    # Many rows may hold `status: failed`. The one meant is the one whose values the claim names.
    return Citation(claim, evidence, max(public, key=lambda passage: _named_values(claim.text, passage)))


def _without_markdown(quote: str) -> str:
    """A model may write a list or a link back as Markdown. A link keeps its address, which must match too."""
    return _MARKDOWN_LINK.sub(r"\1 (\2)", _LIST_MARK.sub("", quote))


def _named_values(text: str, passage: Passage) -> tuple[bool, int]:
    values = passage.record.values()
    return contains(text, passage.job_id), sum(contains(text, str(value)[:200]) for value in values)


def cited_jobs(cited: Sequence[Citation]) -> list[Passage]:
    return list({c.passage.job_id: c.passage for c in cited if c.passage.job_id}.values())


def by_job(text: str, jobs: Sequence[Passage], own: Passage | None = None) -> Iterator[tuple[str, Passage]]:
    """A text cut at each job that it names, since what follows an id is about that job."""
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


@dataclass(frozen=True)
class Names:
    cited: Sequence[Citation]
    grounds: Grounds
    job_id_pattern: str

    def within(self, text: str) -> list[str]:
        text = mentions.without_links(text)
        return list(
            dict.fromkeys([*mentions.job_ids(text, self.job_id_pattern), *mentions.error_codes(text)])
        )

    def problems(self, draft: Draft) -> Iterator[str]:
        for text in (draft.opening, *draft.next_steps, *draft.questions, draft.closing):
            for name in self.within(text):
                if not (self._is_reported(name) or self._is_no_finding(name, text, text in draft.next_steps)):
                    yield f"{name} is in neither the cited evidence nor the ticket."
        for number, citation in enumerate(self.cited, 1):
            of_claim = self._of_a_finding if citation.evidence.is_the_firms else self._of_a_computation
            yield from (f"Claim {number} {problem}" for problem in of_claim(citation))

    @cached_property
    def _observed(self) -> str:
        return "\n".join({c.passage.text for c in self.cited if c.evidence.is_the_firms})

    @cached_property
    def _reported(self) -> str:
        reread = [c.passage.text for c in self.cited if c.evidence.kind == "attachment"]
        return mentions.as_typed("\n".join([self._observed, self.grounds.customer_text, *reread]))

    @cached_property
    def _attached(self) -> bytes:
        """As bytes, since an attachment is too large to normalise while other tasks wait."""
        computed = any(c.evidence.kind == "computed" for c in self.cited)
        return b"\n".join(self.grounds.attachments).upper() if computed else b""

    def _is_attached(self, name: str) -> bool:
        word = re.escape(name.encode().upper())
        return re.search(word + rb"(?!\w)(?<!\w" + word + b")", self._attached) is not None

    def _is_reported(self, name: str) -> bool:
        return contains(self._reported, name) or self._is_attached(name)

    def _is_taught(self, name: str) -> bool:
        """A skill's codes are the firm's own words. The ids in its examples are nobody's jobs."""
        is_code = mentions.code_like(name) and not mentions.job_ids(name, self.job_id_pattern)
        return bool(is_code) and contains("\n".join(self.grounds.skill_texts), name)

    def _is_no_finding(self, name: str, text: str, is_step: bool) -> bool:
        """An example of an id, or the name of a setting, says nothing about what happened."""
        if self._is_taught(name) or (is_step and contains(self.grounds.public_text, name)):
            return True
        if contains("\n".join(staff_texts(self.grounds)), name):
            return False
        if name in mentions.job_ids(text, self.job_id_pattern):
            return mentions.is_example(name, text)
        is_error = _FAULT.search(name) or mentions.is_called_an_error(name, text)
        return (
            is_step and ("_" in name or not name.isupper()) and not is_error and bool(_SETTING.search(text))
        )

    def _of_a_finding(self, citation: Citation) -> Iterator[str]:
        text, own = citation.claim.text, citation.passage
        sources = [(text, self._observed)]
        if own.job_id:  # A claim may contrast its job with another, but not borrow that one's id or error.
            jobs = cited_jobs(self.cited) if contains(mentions.as_typed(text), own.job_id) else [own]
            parts = [
                (part, own if job.job_id == own.job_id else job) for part, job in by_job(text, jobs, own)
            ]
            sources = [(part, job.text) for part, job in parts] + [
                (text, "\n".join(job.text for job in jobs))
            ]
        for part, source in sources:
            for name in self.within(part):
                corrected = re.search(_DENIED + re.escape(name), part, re.I) and self._is_reported(name)
                if not (contains(source, name) or corrected or (not own.job_id and self._is_taught(name))):
                    yield f"names {name}, which its evidence does not show."

    def _of_a_computation(self, citation: Citation) -> Iterator[str]:
        """It can say what the customer's file shows, and never what our systems or our docs do."""
        text = citation.claim.text
        ids = mentions.job_ids(text, self.job_id_pattern)
        state = _A_JOBS_STATE.search(text)
        unattributed = [] if _THEIR_FILE.search(text) else [*ids, *([state[0]] if state else [])]
        for words in [*unattributed, *(found[0] for found in _THE_DOCS.finditer(text))][:1]:
            yield (
                f"says “{words}”, but rests on computed evidence or an attachment, which cannot speak for a job "
                "or the docs.\nSay what the customer's file shows."
            )
        for name in self.within(text):
            if not self._is_reported(name):
                yield f"names {name}, which is in neither the cited evidence nor the ticket."
