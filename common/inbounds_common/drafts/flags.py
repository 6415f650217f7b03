"""Rules that flag a sentence for the employee to check. None of them refuses a draft.

The firm rules always apply. The rough ones also flag some honest sentences, so they stand in for a language model
as judge, and are left out when one has read the reply.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from inbounds_common.drafts import mentions
from inbounds_common.drafts.citations import Citation, by_job, unattributed_words
from inbounds_common.drafts.draft import Draft, Flag, FlagKind
from inbounds_common.drafts.evidence import Grounds, Passage, comparable, contains
from inbounds_common.drafts.figures import known_figures, unknown_figures
from inbounds_common.drafts.settings import DraftSettings
from inbounds_common.drafts.states import contradiction, job_state, present_values
from inbounds_common.languages import Wording, script_of

_WORDING = Wording(Path(__file__).with_name("wording.toml"))
_COMMITMENTS = {  # a sentence is flagged for the first that it makes
    "refund": "This promises money back.",
    "action": "This announces an action that nobody took.",
    "passed_on": "This announces an action that nobody took.",
    "fix": "This promises a fix.",
    "date": "This promises a date.",
}
_TICKET_READ = 50_000  # characters, with the newest message first: reading figures is slow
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
                if citation and citation.evidence.is_unseen:
                    unseen = f"Only the model has seen its source ({citation.passage.title})."
                    faults.append(("unverified", f"{unseen} Look at it yourself."))
                if rough:
                    faults += self._guesses(words, citation)
                if rough and text not in steps:  # advice may choose its own figures
                    faults += self._unfounded(sentence, citation)
                yield from (Flag(kind=kind, sentence=sentence, reason=reason) for kind, reason in faults)
        written = self.grounds.newest_message
        if written and script_of(" ".join(own_words)) != script_of(written):
            yield Flag(
                kind="language", sentence="", reason="The reply may not be in the customer's language."
            )

    def _promises(self, words: str, citation: Citation | None, rough: bool) -> Faults:
        """Flag a promise that neither the cited passage nor the employee's hint makes."""
        source = self._said_by_us(citation)
        # A promised date reads like one of the product's own delays, so that rule is rough.
        is_excused = {"passed_on": self.draft.escalation, "date": not rough}
        for kind, reason in () if words.endswith("?") else _COMMITMENTS.items():
            found = _WORDING.pattern(kind).search(words)
            if found and not is_excused.get(kind) and not _is_mostly_in(found[0], source):
                yield "promise", reason
                return

    def _states(self, sentence: str, words: str, citation: Citation | None) -> Faults:
        """Check a sentence against the record of each job that it names or cites."""
        if citation and not citation.evidence.is_from_firm:
            return
        own = citation.passage if citation and citation.passage.job_id else None
        for part, job in by_job(sentence, self._jobs, own):
            if denied := contradiction(part, job):
                recorded = f"{job.job_id} is recorded as {job_state(job.record)}"
                yield "unsupported", f"It says “{denied}”, but {recorded}."
                return
        has_succeeded = any(job_state(job.record) == "succeeded" for job in self._jobs)
        if _WORDING.says("good_news", words) and not words.endswith("?") and not has_succeeded:
            yield "state", "This gives a job's state, and no job that was read shows it."

    def _guesses(self, words: str, citation: Citation | None) -> Faults:
        if _WORDING.says("hedge", words):
            return
        cause = _WORDING.pattern("cause").search(words)
        if cause and not _is_mostly_in(words[cause.end() :], self._said_by_us(citation)):
            yield "cause", "This states a cause that the evidence may not prove."
        if _WORDING.says("past", words) and not _WORDING.says("our_check", words):
            quote = comparable(citation.claim.quote) if citation else ""
            for passage in self.grounds.public:
                for name, value in present_values(passage.record).items():
                    if name in quote or contains(words, value):
                        yield "past", f"{name} is how things stand now, but this speaks of the past."

    def _unfounded(self, sentence: str, citation: Citation | None) -> Faults:
        """Flag a figure that no source gives, or the customer's own account told as our finding."""
        if citation:
            rows = citation.evidence.data["rows"] if citation.evidence.kind == "rows" else ()
            counts = set(range(1, len(rows) + 1))  # a count of rows is in no row
            strange = unknown_figures(sentence, self._figures | counts, spelled=True)
        else:
            strange = unknown_figures(mentions.before_example(sentence), self._figures)
        if figure := next(strange, None):
            yield "unsupported", f"“{figure}” is in neither the cited evidence nor the ticket."
        theirs = citation.claim.text if citation and citation.evidence.kind == "attachment" else ""
        if words := unattributed_words(theirs, self.settings.job_id_pattern):
            yield "unsupported", f"It says “{words}”, but rests only on what the customer sent."

    def _said_by_us(self, citation: Citation | None) -> set[str]:
        """The stems of the words that the firm stands behind. A promise in the ticket is not the firm's."""
        passage = citation.passage.text if citation and citation.evidence.is_from_firm else ""
        return mentions.stems(f"{passage}\n{self.grounds.hint}")

    @cached_property
    def _jobs(self) -> list[Passage]:
        """The jobs that were read. Of one that was read twice, the record that is cited."""
        found = [*self.grounds.public, *(citation.passage for citation in self.cited)]
        return list({passage.job_id: passage for passage in found if passage.job_id}.values())

    @cached_property
    def _figures(self) -> set[Hashable]:
        cited = dict.fromkeys(text for c in self.cited for text in (c.passage.text, c.evidence.observed_at))
        ticket = self.grounds.customers_words[:_TICKET_READ]
        return known_figures(mentions.as_typed("\n".join([*cited, ticket, self.grounds.hint])))


def _is_mostly_in(words: str, source: set[str]) -> bool:
    stems = mentions.stems(_WORDING.without(words, "filler"))
    return len(stems & source) * 2 > len(stems)


def _without_quoted(text: str, quotes: list[str]) -> str:
    """Remove a source's own sentences, which are not our claims. Short quotes, such as a value, stay."""
    for sentence in quotes:
        if len(sentence.encode()) > 30:
            text = text.replace(sentence.strip().rstrip(".!?。"), " ")
    return text
