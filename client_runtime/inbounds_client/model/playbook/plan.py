"""The playbook's decisions: what to look up next, and then what to draft or why to hand off."""

import re
from collections.abc import Iterator, Sequence

from inbounds_client.model.playbook.facts import MAX_JOBS, Facts, Job
from inbounds_client.model.playbook.quotations import Quotation
from inbounds_client.model.playbook.request import (
    Request,
    Words,
    content,
    language_of,
    says,
    without,
    words_in,
)
from inbounds_client.model.protocol import Context
from inbounds_client.state.handoffs import Topic
from inbounds_client.state.messages import Call, HandOff, ToolSpec, Turn
from inbounds_client.state.state import FAILED_CHECKS, State
from inbounds_common.drafts import mentions
from inbounds_common.drafts.draft import Claim, Draft
from inbounds_common.drafts.evidence import TICKET, contains
from inbounds_common.drafts.settings import DraftSettings
from inbounds_common.drafts.states import state_field
from inbounds_common.text import one_line
from inbounds_common.times import to_iso

_JOB, _DOCS, _STATUS = "read_job_status", "search_docs", "read_service_status"
_MAX_LOOKUPS = 3


_CONCERNS: dict[str, tuple[Topic, str]] = {
    "security": (
        "security",
        "The ticket may report a leak or a security problem, so a person must look at once.",
    ),
    "data_loss": ("data_loss", "The ticket may report lost data, so a person must look at once."),
    "billing": ("billing", "The ticket is about money, which only a person can decide."),
    "person": ("person", "The customer asks for a person, or for something that only a person can give."),
    "tried": (
        "engineering",
        "The customer seems to have tried the usual advice, so repeating it is no answer.",
    ),
}


class Playbook:
    """A model made of fixed rules. It keeps nothing between turns, and works from the task's state."""

    name = "playbook"

    def __init__(self, settings: DraftSettings) -> None:
        self._settings = settings

    async def propose(self, context: Context) -> Turn:
        state, offered = context.state, {tool.name for tool in context.tools}
        facts = Facts(state, Request(state.visible, self._settings.job_id_pattern), _JOB in offered)
        wanted = (
            call for call in _calls(facts, context.tools) if call.name in offered and _is_due(call, state)
        )
        call = next(wanted, None) if not state.is_last_turn and not facts.request.is_thanks else None
        return Turn(calls=[call or Call.of(conclude(facts, self._settings))])


def _calls(facts: Facts, tools: Sequence[ToolSpec]) -> Iterator[Call]:
    """Yield the calls to make, the most useful first, since the attempts may run out."""
    request = facts.request
    if not request.job_ids and request.complains and not facts.listed:
        # Only a lookup's rows tell whether it lists jobs, so those that need no argument are tried in turn.
        plain = [tool.name for tool in tools if not tool.input_schema.get("required")]
        yield from [Call(name=name) for name in plain if name not in (_STATUS, Draft.tool)][:_MAX_LOOKUPS]
    for job_id in facts.job_ids:
        yield Call(name=_JOB, arguments={"job_id": job_id})
    yield from _searches(request.language, *facts.error_codes, *facts.error_messages, *facts.other_questions)
    yield from _searches(request.language, *(job.telling_code or job.message for job in facts.guesses))
    failed_at = next(filter(None, (job.ended_at for job in facts.failed_jobs)), None)
    status = Call(name=_STATUS, arguments={"around": to_iso(failed_at)} if failed_at else {})
    if request.concern or not facts.is_explained:
        yield from _searches(request.language, request.query, request.hint_query)
    yield status
    for page in facts.closest_pages if facts.is_bare_complaint and not facts.lacks_job_id else ():
        yield Call(name=_DOCS, arguments={"query": request.query, "source": page})


def _searches(language: str, *queries: str) -> Iterator[Call]:
    # An error code does not show which translation of a page the customer needs.
    wanted = {} if language in ("en", "other") else {"language": language}
    for query in queries:
        if content(query) or query.isalnum():
            yield Call(name=_DOCS, arguments={"query": query, **wanted})


def _is_due(call: Call, state: State) -> bool:
    """Whether to make this call. A failed job read or search is retried once, but not the status page."""
    same_tool = [attempt for attempt in state.attempts if attempt.tool == call.name]
    failures = [attempt for attempt in same_tool if attempt.outcome in FAILED_CHECKS]
    if len(failures) > 1 or any(failure.not_configured for failure in failures):
        return False
    tries = [attempt for attempt in same_tool if attempt.arguments == call.arguments]
    return not tries or (tries == failures and call.name != _STATUS)


def conclude(facts: Facts, settings: DraftSettings) -> Draft | HandOff:
    request, words = facts.request, words_in(facts.request.language)
    closing = "" if settings.signature else words["closing"]
    if request.is_thanks:
        return Draft(opening=words["welcome"], questions=[words["anything_else"]], closing=closing)
    quotations = list(dict.fromkeys([*facts.explanations, *facts.answers.values()]))
    unknown = [*_open_questions(facts), *_about_the_status(facts, is_answered=bool(quotations))]
    open_questions = [question[:2000] for question in unknown][:20]
    concern = request.concern or ("tried" if any(_was_sent(q, request.history) for q in quotations) else None)
    if concern:
        topic, reason = _CONCERNS[concern]
        return HandOff(
            reason=f"{reason} {_about_jobs(facts)}".strip(), topic=topic, open_questions=open_questions
        )
    notices = list(_notices(facts, words, 2 if quotations else 1))
    is_answered = bool(quotations or next(_notices(facts, words, 2), None))
    question = None if is_answered else _question(facts, words)
    if why := _why_no_draft(facts, is_answered or bool(question)):
        topic_of_job: Topic | None = "engineering" if facts.failed_jobs else None
        return HandOff(reason=why, topic=topic_of_job, open_questions=open_questions)

    claims = [claim for job in facts.jobs for claim in _about_job(job, facts, words)]
    if question and len(facts.candidates) > 1:
        claims += [_state_of(job, words) for job in facts.candidates[:MAX_JOBS]]
    said = {claim.quote for claim in claims}
    claims += [_from_the_docs(quotation, words) for quotation in quotations if quotation.quote not in said]
    if facts.jobs and not request.job_ids:
        question = words["another_job"]
    links = dict.fromkeys(quotation.url for quotation in quotations if quotation.url.startswith("http"))
    return Draft(
        opening=words["greeting"],
        claims=[*claims, *_about_the_suspicion(facts, words), *notices],
        next_steps=["\n".join(words["read_more"].format(url=url) for url in links)] if links else [],
        questions=[question] if question else [],
        closing=closing,
        open_questions=open_questions,
    )


def _why_no_draft(facts: Facts, has_something_to_say: bool) -> str | None:
    request = facts.request
    if facts.job_ids and not facts.jobs:
        return (
            "The job could not be read."
            if facts.reads_jobs
            else "No job can be read: the ticket has no customer, or there is no [jobs] source."
        )
    if facts.explanations or (has_something_to_say and not facts.failed_jobs):
        return None
    if facts.jobs and not facts.failed_jobs:
        if says("asks_why", request.text):
            return f"{_about_jobs(facts)} The customer asks why, and nothing that was found explains it."
        besides = content(without(request.query, "asks_state", "job", "failure", "delay"))
        is_stuck = says("delay", request.text) and not says("asks_state", request.text)
        if says("asks_state", request.text) and len(besides) <= 4 and not is_stuck:
            return None
        return f"{_about_jobs(facts)} That does not answer what the customer writes."
    if all(tool.name != _DOCS for tool in facts.state.conversation.tools):
        return f"No documentation is configured: add [[docs]]. {_about_jobs(facts)}".strip()
    failures = [a.message for a in facts.state.attempts if a.tool == "search_docs" and not a.evidence]
    if failures and not facts.searches:
        return f"The documentation could not be searched. {failures[-1]} {_about_jobs(facts)}".strip()
    missing = f"explains {', '.join(facts.error_codes)}" if facts.error_codes else "answers this ticket"
    return f"No passage in our documentation clearly {missing}. {_about_jobs(facts)}".strip()


def _question(facts: Facts, words: Words) -> str | None:
    """Return a question that asks which job is meant, unless that was asked before."""
    request = facts.request
    if facts.job_ids or says("asked_for_id", f"{request.history}\n{request.new}"):
        return None
    if len(facts.candidates) > 1:
        return words["which_job"]
    return words["ask_for_job_id"] if facts.lacks_job_id else None


def _was_sent(quotation: Quotation, history: str) -> bool:
    stems = content(quotation.text)
    return len(stems & content(history)) > 0.7 * len(stems)


def _state_of(job: Job, words: Words) -> Claim:
    # What looks like a code in a message may be a name: "Variable not found: DATABASE_URL".
    names_code = job.code and job.code == str(job.record.get("error_code"))
    sentence = "job_with_error" if names_code else "job_mentioning" if job.code else "job"
    text = words[sentence].format(job_id=job.id, status=job.status, code=job.code)
    quote = f"error_code: {job.code}" if names_code else f"{state_field(job.record)}: {job.status}"
    return Claim(text=text[:2000], evidence=job.evidence, quote=quote[:2000])


def _about_job(job: Job, facts: Facts, words: Words) -> Iterator[Claim]:
    """Yield claims about a job: its state, what the docs say of its error, and relevant present values."""
    yield _state_of(job, words)
    if (quotation := facts.explanation_of(job) if job.has_failed else None) is None:
        return
    if job == next(other for other in facts.failed_jobs if facts.explanation_of(other) == quotation):
        yield _from_the_docs(quotation, words)
    spoken_of = mentions.stems(f"{job.code} {quotation.text}")
    for field, value in job.present.items():
        name = field.removeprefix("current_").replace("_", " ")
        is_a_word = value.replace("_", "").replace(" ", "").isalpha() and value not in ("True", "False")
        if is_a_word and mentions.stems(name) and mentions.stems(name) <= spoken_of:
            text = words["current"].format(name=name, value=value)
            yield Claim(text=text, evidence=job.evidence, quote=f"{field}: {value}")


def _from_the_docs(quotation: Quotation, words: Words) -> Claim:
    # Quotation marks around a list or a block of code would break its Markdown.
    text = words["docs_below" if "\n" in quotation.text else "docs"].format(quote=quotation.text)
    return Claim(text=text, evidence=quotation.evidence, quote=quotation.quote)


def _about_the_suspicion(facts: Facts, words: Words) -> Iterator[Claim]:
    """Say that nothing shows the cause that the customer suspects, quoting them only if that is safe."""
    if (sentence := facts.unshown_suspicion) and contains(facts.state.grounds.customer_text, sentence):
        is_plain = len(sentence) <= 160 and not re.search(
            r"[@/`*\[<]|[A-Za-z]\.[A-Za-z]|\d[\d ().-]{6}", sentence
        )
        text = words["suspected"].format(quote=sentence) if is_plain else words["suspected_unquoted"]
        yield Claim(text=text, evidence=TICKET, quote=sentence)


def _notices(facts: Facts, words: Words, closeness: int) -> Iterator[Claim]:
    """What the status page reports, as a fact and never as the cause."""
    if facts.status is None:
        return
    for incident in [found for found in facts.incidents if facts.closeness(found) >= closeness][:2]:
        yield Claim(
            text=words["incident"].format(**incident), evidence=facts.status.id, quote=incident["name"]
        )
        update = incident.get("latest_update") or ""
        if 0 < len(update) <= 300 and not mentions.links(update):
            text = words["update"].format(quote=one_line(update))
            yield Claim(text=text, evidence=facts.status.id, quote=update)
    for part in facts.troubled_components[:2] if says("outage", facts.request.text) else ():
        text = words["component"].format(name=part["name"], status=part["status"].replace("_", " "))
        yield Claim(text=text, evidence=facts.status.id, quote=f"{part['name']}, status: {part['status']}")


def _about_jobs(facts: Facts) -> str:
    lines = []
    if facts.guesses:
        lines.append(f"The ticket names no job. It may be {' or '.join(job.id for job in facts.guesses)}.")
    for job in facts.jobs or facts.guesses:
        error = ": ".join(dict.fromkeys(filter(None, (job.code, job.message))))
        state = f"is still {job.status}" if job.is_unfinished else f"has the status “{job.status}”"
        lines.append(f"{job.id} {state}{f' ({error})' if error else ''}.")
    return " ".join(lines)


def _open_questions(facts: Facts) -> Iterator[str]:
    request, state = facts.request, facts.state
    for job in facts.jobs:
        for name, value in job.present.items():
            yield f"{name} is “{value}” now. What it was when {job.id} ran is unknown."
        if facts.explanations and job.has_failed and not facts.explanation_of(job):
            yield f"The reply does not explain why {job.id} failed."
    if facts.jobs and not facts.failed_jobs and facts.incidents and says("asks_why", request.text):
        yield "The customer asks why, and no cause has been established."
    asked_for = {a.arguments.get("job_id") for a in state.attempts}  # a failed call is shown already
    if unread := [id for id in request.job_ids[:50] if id not in asked_for]:
        yield f"These jobs were not read: {', '.join(unread)}."
    if facts.jobs and not request.job_ids:
        yield f"The ticket names no job. {facts.jobs[0].id} is the only listed one that fits."
    yield from (f"No answer was found to: “{q}”" for q in facts.other_questions if q not in facts.answers)
    if request.language == "other":
        yield "The playbook cannot read the ticket's language. Check what the customer asks for."
    elif any(language_of(quotation.text) != request.language for quotation in facts.explanations):
        yield "The quotation is not in the customer's language, and needs translating."


def _about_the_status(facts: Facts, is_answered: bool) -> Iterator[str]:
    """Yield status notes for the employee. If the docs answer the ticket, only related incidents count."""
    asks = says("outage", facts.request.text)
    for incident in facts.incidents[:5]:
        reported = f"The status page reports “{incident['name']}” ({incident['status']})."
        if facts.began_after_the_jobs(incident):
            yield from [f"{reported} It began after the job had ended."] if asks else []
        elif facts.closeness(incident) or not is_answered:
            yield f"{reported} Nothing shows that it is related."
    for part in facts.troubled_components[:5] if asks or not is_answered else ():
        yield f"The status page shows {part['name']} as {part['status']}. Nothing shows that it is related."
