"""Rules that flag a sentence for the employee to check. None of them refuses a draft.

The firm rules always apply. The rough ones also flag some honest sentences, so they stand in for a language model
as judge, and are left out when one has read the reply.
"""

import re
import tomllib
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from inbounds_common.drafts import mentions
from inbounds_common.drafts.citations import Citation, by_job, cited_jobs, speaks_for_us
from inbounds_common.drafts.draft import Draft, Flag, FlagKind
from inbounds_common.drafts.evidence import Grounds, comparable, contains
from inbounds_common.drafts.figures import TICKET_READ, known_figures, unknown_figures
from inbounds_common.drafts.settings import DraftSettings
from inbounds_common.drafts.states import contradiction, job_state, states_said

_COMMITMENTS = {  # a sentence is flagged for the first that it makes
    "refund": "This promises money back.",
    "action": "This announces an action that nobody took.",
    "passed_on": "This announces an action that nobody took.",
    "fix": "This promises a fix.",
    "date": "This promises a date.",
}
Faults = Iterator[tuple[FlagKind, str]]


@dataclass(frozen=True)
class Rules:
    draft: Draft
    cited: Sequence[Citation]
    grounds: Grounds
    settings: DraftSettings

    def flags(self, rough: bool) -> Iterator[Flag]:
        draft, backing = self.draft, {c.claim.text: c for c in self.cited}
        quotes = [part for c in self.cited for part in mentions.sentences(comparable(c.claim.quote))]
        claims, steps = [claim.text for claim in draft.claims], [step.text for step in draft.steps]
        own_words = []
        for text in (draft.opening, *claims, *steps, *draft.questions, draft.closing):
            citation = backing.get(text)
            for sentence in mentions.pieces(text):
                if mentions.FENCED.match(sentence):
                    continue
                own_words.append(words := _without_quoted(comparable(sentence), quotes))
                faults = [*self._promises(words, citation, rough), *self._states(sentence, words, citation)]
                if rough:
                    faults += [*self._guesses(words, citation), *self._unfounded(sentence, citation)]
                yield from (Flag(kind=kind, sentence=sentence, reason=reason) for kind, reason in faults)
        written = self.grounds.newest_message
        if written and mentions.script_of(" ".join(own_words)) != mentions.script_of(written):
            yield Flag(
                kind="language", sentence="", reason="The reply may not be in the customer's language."
            )

    def _promises(self, words: str, citation: Citation | None, rough: bool) -> Faults:
        """What the firm would have to honour, unless the cited passage or the employee's hint says it too."""
        source = self._said_by_us(citation)
        for kind, reason in _COMMITMENTS.items():
            is_excused = words.endswith("?") or (self.draft.escalation and kind == "passed_on")
            found = _says(kind, words) if rough or kind != "date" else None  # the product's delays read alike
            if found and not is_excused and not _is_mostly_in(found[0], source):
                yield "promise", reason
                return

    def _states(self, sentence: str, words: str, citation: Citation | None) -> Faults:
        jobs = cited_jobs(self.cited)
        if citation and citation.evidence.is_the_firms:
            for part, job in by_job(sentence, jobs, citation.passage if citation.passage.job_id else None):
                if denied := contradiction(part, job):
                    yield (
                        "unsupported",
                        f"It says “{denied}”, but {job.job_id} is recorded as {job_state(job.record)}.",
                    )
                    return
        if citation and citation.evidence.kind not in ("pages", "searches"):
            return
        # A state is no news if a job that was read is in it, or if it only repeats the customer's complaint.
        ids = mentions.job_ids(sentence, self.settings.job_id_pattern)
        read = [passage for passage in self.grounds.public if passage.job_id]
        meant = [job for job in read if contains(sentence, job.job_id)] if ids else jobs or read
        recorded = {state for job in meant if (state := job_state(job.record))}
        for said in states_said(words + "?" * sentence.endswith(("?", "？"))):
            # The docs speak of jobs in general, so a claim from them must name this one.
            is_about_a_job = ids or _says("your_job" if citation else "a_job", said.lead_in)
            is_good_news = said.fits("succeeded") and not said.negated
            is_echo = not is_good_news and _says("echo", said.lead_in)
            if is_about_a_job and not is_echo and not any(map(said.fits, recorded)):
                yield "state", "This gives a job's state, and no job that was read shows it."
                return

    def _guesses(self, words: str, citation: Citation | None) -> Faults:
        if citation and citation.is_unverified:
            yield (
                "unverified",
                f"Only the model has seen its source ({citation.passage.title}). Look at it yourself.",
            )
        if _says("hedge", words):
            return
        cause = _says("cause", words)
        if cause and not _is_mostly_in(words[cause.end() :], self._said_by_us(citation)):
            yield "cause", "This states a cause that the evidence may not prove."
        if _says("past", words) and not _says("our_check", words):
            fields = (field for passage in self.grounds.public for field in passage.record.items())
            for name, value in fields:
                is_meant = contains(words, str(value)) or (
                    citation and name in comparable(citation.claim.quote)
                )
                if name.startswith("current_") and value is not None and is_meant:
                    yield "past", f"{name} is how things stand now, but this speaks of the past."

    def _unfounded(self, sentence: str, citation: Citation | None) -> Faults:
        """Figures and names that no source gives. Advice may choose its own, as in an example or in code."""
        prose = mentions.before_example(mentions.CODE.sub(" ", sentence))
        if not citation or citation.place.part == "Step":
            strange = list(unknown_figures(prose, self._all_figures))
        else:
            rows = citation.evidence.data["rows"] if citation.evidence.kind == "rows" else ()
            counts = {float(count) for count in range(1, len(rows) + 1)}  # a count of rows is in no row
            strange = [*unknown_figures(sentence, self._cited_figures | counts, spelled=True)]
            # Such as `quota_hit`, which may be a code or only a field's name.
            names = mentions.code_like(mentions.without_links(sentence))
            strange += [name for name in names if not contains(self._everything, name, any_ending=True)]
        if strange:
            yield "unsupported", f"“{strange[0]}” is in neither the cited evidence nor the ticket."
        is_theirs = citation and citation.evidence.kind == "attachment"
        if (
            citation
            and is_theirs
            and (words := speaks_for_us(citation.claim.text, self.settings.job_id_pattern))
        ):
            yield "unsupported", f"It says “{words}”, but rests only on what the customer sent."

    def _said_by_us(self, citation: Citation | None) -> set[str]:
        """The stems of the words that the firm stands behind. A promise in the ticket is not the firm's."""
        passage = citation.passage.text if citation and citation.evidence.is_the_firms else ""
        return mentions.stems(f"{passage}\n{self.grounds.hint}")

    @cached_property
    def _given(self) -> str:
        cited = dict.fromkeys(text for c in self.cited for text in (c.passage.text, c.evidence.observed_at))
        return mentions.as_typed(
            "\n".join([*cited, self.grounds.customers_words[:TICKET_READ], self.grounds.hint])
        )

    @cached_property
    def _everything(self) -> str:
        return mentions.as_typed("\n".join([self._given, self.grounds.public_text, self.settings.signature]))

    @cached_property
    def _cited_figures(self) -> set[Hashable]:
        return known_figures(self._given)

    @cached_property
    def _all_figures(self) -> set[Hashable]:
        return known_figures(self._everything)


@cache
def _wording() -> dict[str, re.Pattern[str]]:
    listed = tomllib.loads(Path(__file__).with_name("wording.toml").read_text("utf-8"))
    return {name: re.compile("|".join(patterns)) for name, patterns in listed.items()}


def _says(kind: str, words: str) -> re.Match[str] | None:
    return _wording()[kind].search(words)


def _is_mostly_in(words: str, source: set[str]) -> bool:
    stems = mentions.stems(_wording()["filler"].sub(" ", words))
    return len(stems & source) * 2 > len(stems)


def _without_quoted(text: str, quotes: list[str]) -> str:
    """A source's own sentences are not our claims. Short quotes, such as a field's value, stay."""
    for sentence in quotes:
        if len(sentence.encode()) > 30:
            text = text.replace(sentence.strip().rstrip(".!?。"), " ")
    return text
