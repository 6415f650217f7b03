"""Rules that mark a sentence for the employee to check. None of them refuses a draft."""

import re
import tomllib
from collections.abc import Hashable, Iterator, Sequence, Set
from functools import cache
from pathlib import Path

from inbounds_common.drafts import mentions
from inbounds_common.drafts.citations import Citation, by_job, cited_jobs
from inbounds_common.drafts.draft import Draft
from inbounds_common.drafts.evidence import Grounds, Passage, comparable, contains
from inbounds_common.drafts.figures import TICKET_READ, known_figures, unknown_figures
from inbounds_common.drafts.settings import DraftSettings
from inbounds_common.drafts.states import contradiction, job_state, states_said

_COMMITMENTS = {  # a sentence is warned about for the first that it makes
    "refund": "This promises money back",
    "action": "This announces an action that nobody took",
    "passed_on": "This announces an action that nobody took",
    "fix": "This promises a fix",
    "date": "This promises a date",
}


def doubts(cited: Sequence[Citation], grounds: Grounds) -> Iterator[str | None]:
    """For each claim in turn."""
    jobs = cited_jobs(cited)
    sources = {text for c in cited for text in (c.passage.text, c.evidence.observed_at)}
    given = mentions.as_typed("\n".join([*sources, grounds.customer_text[:TICKET_READ]]))
    figures = known_figures(given)
    words = {word.lower() for word in mentions.code_like(f"{given}\n{grounds.public_text}")}
    for citation in cited:
        strange = [*_strange_figures(citation, figures), *_strange_words(citation.claim.text, words)]
        unfounded = (f"“{word}” is in neither the cited evidence nor the ticket." for word in strange)
        yield next(_contradictions(citation, jobs), None) or next(unfounded, None)


def _strange_figures(citation: Citation, known: Set[Hashable]) -> Iterator[str]:
    rows = citation.evidence.data["rows"] if citation.evidence.kind == "rows" else ()
    counts = {float(count) for count in range(1, len(rows) + 1)}  # a count of rows is in no row
    for figure in unknown_figures(citation.claim.text, known, spelled=True):
        if any(unknown_figures(figure, counts, spelled=True)):
            yield figure


def _strange_words(text: str, known: Set[str]) -> Iterator[str]:
    """Such as `quota_hit`, which may be a code or only a field's name. A certain code has refused the draft."""
    text = mentions.without_links(text)
    certain = mentions.error_codes(text)
    return (word for word in mentions.code_like(text) if word not in certain and word.lower() not in known)


def _contradictions(citation: Citation, jobs: Sequence[Passage]) -> Iterator[str]:
    own = citation.passage if citation.passage.job_id else None
    for sentence in mentions.sentences(citation.claim.text) if citation.evidence.is_the_firms else ():
        for part, job in by_job(sentence, jobs, own):
            if words := contradiction(part, job):
                yield f"It says “{words}”, but {job.job_id} is recorded as {job_state(job.record)}."


def cautions(
    draft: Draft, cited: Sequence[Citation], grounds: Grounds, settings: DraftSettings
) -> Iterator[str]:
    quotes = [part for claim in draft.claims for part in mentions.sentences(comparable(claim.quote))]
    around = [draft.opening, *draft.next_steps, *draft.questions, draft.closing]
    written = [*((c.claim.text, c) for c in cited), *((text, None) for text in around)]
    sources = [
        grounds.public_text,
        grounds.customer_text[:TICKET_READ],
        settings.signature,
        *{c.passage.text for c in cited},
    ]
    known = known_figures(mentions.as_typed("\n".join(sources)))
    jobs, present = cited_jobs(cited), _present(grounds)
    own_words = []
    for text, citation in written:
        source = mentions.stems(citation.passage.text) if citation else set()
        for sentence in mentions.sentences(text):
            own_words.append(words := _without_quoted(comparable(sentence), quotes))
            faults = [*_commitments(words, source, bool(draft.escalation))]
            if not _says("hedge", words):
                faults += [*_causes(words, source), *_past(words, present, citation)]
            if not (citation and citation.evidence.kind != "pages"):
                faults += _states(sentence, words, jobs, settings.job_id_pattern, is_claim=bool(citation))
            if not citation:
                faults += _figures(sentence, known)
            yield from (f"{fault}: “{sentence.strip()}”" for fault in faults)
    for c in cited:
        if c.evidence.kind == "computed":
            yield f"“{c.claim.text}” rests on the output of a command that the model chose ({c.evidence.id})."
    if grounds.newest_message and mentions.script_of(" ".join(own_words)) != mentions.script_of(
        grounds.newest_message
    ):
        yield "The reply may not be in the customer's language."


@cache
def _wording() -> dict[str, re.Pattern[str]]:
    listed = tomllib.loads(Path(__file__).with_name("wording.toml").read_text("utf-8"))
    return {name: re.compile("|".join(patterns)) for name, patterns in listed.items()}


def _says(kind: str, words: str) -> re.Match[str] | None:
    return _wording()[kind].search(words)


def _commitments(words: str, source: set[str], escalates: bool) -> Iterator[str]:
    """What the firm would have to honour. A claim may repeat what its passage promises."""
    for kind, fault in _COMMITMENTS.items():
        found = None if words.endswith("?") or (escalates and kind == "passed_on") else _says(kind, words)
        if found and not (source and _is_mostly_in(found[0], source)):
            yield fault
            return


def _causes(words: str, source: set[str]) -> Iterator[str]:
    if (found := _says("cause", words)) and not (source and _is_mostly_in(words[found.end() :], source)):
        yield "This states a cause that the evidence may not prove"


def _is_mostly_in(words: str, source: set[str]) -> bool:
    stems = mentions.stems(_wording()["filler"].sub(" ", words))
    return len(stems & source) * 2 > len(stems)


def _figures(sentence: str, known: Set[Hashable]) -> Iterator[str]:
    prose = mentions.before_example(mentions.CODE.sub(" ", sentence))
    if figures := list(unknown_figures(prose, known)):
        yield f"Neither the evidence nor the ticket gives {' or '.join(figures)}"


def _present(grounds: Grounds) -> dict[str, str]:
    fields = (field for passage in grounds.public for field in passage.record.items())
    return {name: str(value) for name, value in fields if name.startswith("current_") and value is not None}


def _past(words: str, present: dict[str, str], citation: Citation | None) -> Iterator[str]:
    for name, value in present.items() if _says("past", words) else ():
        if contains(words, value) or (citation and name in comparable(citation.claim.quote)):
            yield f"{name} is how things stand now, but this speaks of the past"


def _states(
    sentence: str, words: str, jobs: Sequence[Passage], pattern: str, is_claim: bool
) -> Iterator[str]:
    """A state is no news if a cited job is in it, or if it only repeats the customer's complaint."""
    ids = mentions.job_ids(sentence, pattern)
    meant = [job for job in jobs if not ids or contains(sentence, job.job_id)]
    recorded = {state for job in meant if (state := job_state(job.record))}
    for said in states_said(words + "?" * sentence.rstrip().endswith(("?", "？"))):
        # The docs speak of jobs in general, so a claim from them must name this one.
        is_about_a_job = ids or _says("your_job" if is_claim else "a_job", said.lead_in)
        is_good_news = said.fits("succeeded") and not said.negated
        is_echo = not is_good_news and _says("echo", said.lead_in)
        if is_about_a_job and not is_echo and not any(map(said.fits, recorded)):
            yield "This gives a job's state, and no cited job shows it"
            return


def _without_quoted(text: str, quotes: list[str]) -> str:
    """A source's own sentences are not our claims. Short quotes, such as a field's value, stay."""
    for sentence in quotes:
        if len(sentence.encode()) > 30:
            text = text.replace(sentence.strip().rstrip(".!?。"), " ")
    return text
