"""The playbook's decisions: what to look up next, and then what to draft or why to hand off."""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import partial

from inbounds_client.model.playbook.facts import MAX_JOBS, Facts, Job
from inbounds_client.model.playbook.quotations import Quotation
from inbounds_client.model.playbook.request import Request, content, says, without, words_in
from inbounds_client.model.protocol import Context
from inbounds_client.state.events import Call, HandOff, ToolSpec, Turn
from inbounds_client.state.handoffs import Topic
from inbounds_client.state.state import FAILED_CHECKS, State
from inbounds_common.drafts import mentions
from inbounds_common.drafts.draft import Claim, Draft
from inbounds_common.drafts.evidence import TICKET, contains
from inbounds_common.drafts.settings import DraftSettings
from inbounds_common.drafts.states import state_field
from inbounds_common.languages import script_of
from inbounds_common.text import one_line
from inbounds_common.times import to_iso

_JOB, _DOCS, _STATUS = "read_job_status", "search_docs", "read_service_status"
_MAX_LOOKUPS = 3
_MAY_BE_AN_ADDRESS = re.compile(r"[@/`*\[<]|[A-Za-z]\.[A-Za-z]|\d[\d ().-]{6}")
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
Words = dict[str, str]


class Playbook:
    """A model made of fixed rules. It keeps nothing between turns, and works from the task's state."""

    name = "playbook"

    def __init__(self, settings: DraftSettings) -> None:
        self._settings = settings

    async def propose(self, context: Context) -> Turn:
        state, offered = context.state, {tool.name for tool in context.tools}
        facts = Facts(state, Request(state.visible, self._settings.job_id_pattern), _JOB in offered)
        wanted = () if state.is_last_turn or facts.request.is_thanks else _calls(facts, context.tools)
        call = next((call for call in wanted if call.name in offered and _is_due(call, state)), None)
        return Turn(calls=[call or Call.of(_conclude(facts, self._settings))])


def _calls(facts: Facts, tools: Sequence[ToolSpec]) -> Iterator[Call]:
    """Yield the calls to make, the most useful first, since the attempts may run out."""
    request = facts.request
    if not request.job_ids and request.complains and not facts.listed:
        # Only a lookup's rows tell whether it lists jobs, so those that need no argument are tried in turn.
        plain = [tool.name for tool in tools if not tool.input_schema.get("required")]
        yield from [Call(name=name) for name in plain if name not in (_STATUS, Draft.tool)][:_MAX_LOOKUPS]
    for job_id in facts.job_ids:
        yield Call(name=_JOB, arguments={"job_id": job_id})
    queries = [*facts.error_codes, *facts.error_messages, *facts.other_questions]
    queries += [job.telling_code or job.message for job in facts.guesses]
    if request.concern or not facts.is_explained:
        queries += [request.query, request.hint_query]
    # An error code does not show which translation of a page the customer needs.
    language = {} if request.language in ("en", "other") else {"language": request.language}
    yield from (
        Call(name=_DOCS, arguments={"query": q, **language}) for q in queries if content(q) or q.isalnum()
    )
    failed_at = next(filter(None, (job.ended_at for job in facts.failed_jobs)), None)
    yield Call(name=_STATUS, arguments={"around": to_iso(failed_at)} if failed_at else {})
    if (
        facts.is_bare_complaint and not facts.lacks_job_id
    ):  # the closest pages may show that it is about a job
        pages = dict.fromkeys(hit.found["source"] for hit in facts.searches.get(request.query, ()))
        yield from (
            Call(name=_DOCS, arguments={"query": request.query, "source": p}) for p in list(pages)[:2]
        )


def _is_due(call: Call, state: State) -> bool:
    """Whether to make this call. A failed job read or search is retried once, but not the status page."""
    same_tool = [attempt for attempt in state.attempts if attempt.tool == call.name]
    failures = [attempt for attempt in same_tool if attempt.outcome in FAILED_CHECKS]
    if len(failures) > 1 or any(failure.not_configured for failure in failures):
        return False
    tries = [attempt for attempt in same_tool if attempt.arguments == call.arguments]
    return not tries or (tries == failures and call.name != _STATUS)


def _conclude(facts: Facts, settings: DraftSettings) -> Draft | HandOff:
    request, words = facts.request, words_in(facts.request.language)
    closing = "" if settings.signature else words["closing"]
    if request.is_thanks:
        return Draft(opening=words["welcome"], questions=[words["anything_else"]], closing=closing)
    answers = facts.answers()
    quotations = list(dict.fromkeys([*facts.explanations, *answers.values()]))
    unknown = [*_open_questions(facts, answers), *_status_notes(facts, is_answered=bool(quotations))]
    open_questions = [question[:2000] for question in unknown][:20]
    was_sent = any(
        len(content(q.text) & content(request.history)) > 0.7 * len(content(q.text)) for q in quotations
    )
    if request.concern or was_sent:
        topic, reason = _CONCERNS[request.concern or "tried"]
        return HandOff(
            reason=f"{reason} {_about_jobs(facts)}".strip(), topic=topic, open_questions=open_questions
        )
    is_answered = bool(quotations or any(_notices(facts, words, closeness=2)))
    question = None if is_answered else _question(facts)
    if why := _why_no_draft(facts, is_answered or bool(question)):
        topic_of_job: Topic | None = "engineering" if facts.failed_jobs else None
        return HandOff(reason=why.strip(), topic=topic_of_job, open_questions=open_questions)

    offered = facts.candidates[:MAX_JOBS] if question == "which_job" else []
    claims = [claim for job in [*facts.jobs, *offered] for claim in _about_job(job, facts, words)]
    claims += [_from_the_docs(quotation, words) for quotation in quotations]
    claims += [*_about_the_suspicion(facts, words), *_notices(facts, words, closeness=2 if quotations else 1)]
    if facts.jobs and not request.job_ids:
        question = "another_job"
    links = dict.fromkeys(quotation.url for quotation in quotations if quotation.url.startswith("http"))
    return Draft(
        opening=words["greeting"],
        claims=list({claim.text: claim for claim in claims}.values()),  # jobs may share an explanation
        next_steps=["\n".join(words["read_more"].format(url=url) for url in links)] if links else [],
        questions=[words[question]] if question else [],
        closing=closing,
        open_questions=open_questions,
    )


def _why_no_draft(facts: Facts, has_something_to_say: bool) -> str | None:
    request, jobs = facts.request, _about_jobs(facts)
    if facts.job_ids and not facts.jobs:
        if facts.reads_jobs:
            return "The job could not be read."
        return "No job can be read: the ticket has no customer, or there is no [jobs] source."
    if facts.explanations or (has_something_to_say and not facts.failed_jobs):
        return None
    if facts.jobs and not facts.failed_jobs:
        if request.says("asks_why"):
            return f"{jobs} The customer asks why, and nothing that was found explains it."
        besides = content(without(request.query, "asks_state", "job", "failure", "delay"))
        asks_only_its_state = request.says("asks_state") and len(besides) <= 4
        return None if asks_only_its_state else f"{jobs} That does not answer what the customer writes."
    if all(tool.name != _DOCS for tool in facts.state.conversation.tools):
        return f"No documentation is configured: add [[docs]]. {jobs}"
    failures = [a.message for a in facts.state.attempts if a.tool == _DOCS and not a.evidence]
    if failures and not facts.searches:
        return f"The documentation could not be searched. {failures[-1]} {jobs}"
    missing = f"explains {', '.join(facts.error_codes)}" if facts.error_codes else "answers this ticket"
    return f"No passage in our documentation clearly {missing}. {jobs}"


def _question(facts: Facts) -> str | None:
    """Name the question that asks which job is meant, unless that was asked before."""
    if facts.job_ids or says("asked_for_id", f"{facts.request.history}\n{facts.request.new}"):
        return None
    return "which_job" if len(facts.candidates) > 1 else "ask_for_job_id" if facts.lacks_job_id else None


def _about_job(job: Job, facts: Facts, words: Words) -> Iterator[Claim]:
    """Yield claims about a job: its state, what the docs say of its error, and relevant present values."""
    # What looks like a code in a message may be a name: "Variable not found: DATABASE_URL".
    names_code = job.code and job.code == str(job.record.get("error_code"))
    sentence = "job_with_error" if names_code else "job_mentioning" if job.code else "job"
    text = words[sentence].format(job_id=job.id, status=job.status, code=job.code)
    quote = f"error_code: {job.code}" if names_code else f"{state_field(job.record)}: {job.status}"
    yield Claim(text=text[:2000], evidence=job.evidence, quote=quote[:2000])
    if quotation := facts.explained.get(job):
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
    if (sentence := facts.unshown_suspicion()) and contains(facts.state.grounds.customer_text, sentence):
        is_plain = len(sentence) <= 160 and not _MAY_BE_AN_ADDRESS.search(sentence)
        text = words["suspected"].format(quote=sentence) if is_plain else words["suspected_unquoted"]
        yield Claim(text=text, evidence=TICKET, quote=sentence)


def _notices(facts: Facts, words: Words, closeness: int) -> Iterator[Claim]:
    """Yield what the status page reports, as a fact and never as the cause."""
    claim = partial(Claim, evidence=facts.status.id if facts.status else "")
    for incident in [found for found in facts.incidents if facts.closeness(found) >= closeness][:2]:
        yield claim(text=words["incident"].format(**incident), quote=incident["name"])
        update = incident.get("latest_update") or ""
        if 0 < len(update) <= 300 and not mentions.links(update):
            yield claim(text=words["update"].format(quote=one_line(update)), quote=update)
    for part in facts.troubled_components[:2] if facts.request.says("outage") else ():
        text = words["component"].format(name=part["name"], status=part["status"].replace("_", " "))
        yield claim(text=text, quote=f"{part['name']}, status: {part['status']}")


def _about_jobs(facts: Facts) -> str:
    lines = []
    if facts.guesses:
        lines.append(f"The ticket names no job. It may be {' or '.join(job.id for job in facts.guesses)}.")
    for job in facts.jobs or facts.guesses:
        error = ": ".join(dict.fromkeys(filter(None, (job.code, job.message))))
        state = f"is still {job.status}" if job.is_unfinished else f"has the status “{job.status}”"
        lines.append(f"{job.id} {state}{f' ({error})' if error else ''}.")
    return " ".join(lines)


def _open_questions(facts: Facts, answered: Collection[str]) -> Iterator[str]:
    request = facts.request
    for job in facts.failed_jobs:
        for name, value in job.present.items():
            yield f"{name} is “{value}” now. What it was when {job.id} ran is unknown."
        if facts.explanations and job not in facts.explained:
            yield f"The reply does not explain why {job.id} failed."
    if facts.jobs and not facts.failed_jobs and facts.incidents and request.says("asks_why"):
        yield "The customer asks why, and no cause has been established."
    asked_for = {a.arguments.get("job_id") for a in facts.state.attempts}  # a failed call is shown already
    if unread := [id for id in request.job_ids[:50] if id not in asked_for]:
        yield f"These jobs were not read: {', '.join(unread)}."
    if facts.jobs and not request.job_ids:
        yield f"The ticket names no job. {facts.jobs[0].id} is the only listed one that fits."
    yield from (f"No answer was found to: “{q}”" for q in facts.other_questions if q not in answered)
    if request.language == "other":
        yield "The playbook cannot read the ticket's language. Check what the customer asks for."
    elif any(script_of(quotation.text) != request.language for quotation in facts.explanations):
        yield "The quotation is not in the customer's language, and needs translating."


def _status_notes(facts: Facts, is_answered: bool) -> Iterator[str]:
    """Yield status notes for the employee. If the docs answer the ticket, only related incidents count."""
    asks = facts.request.says("outage")
    for incident in facts.incidents[:5]:
        reported = f"The status page reports “{incident['name']}” ({incident['status']})."
        if facts.began_after_the_jobs(incident):
            yield from [f"{reported} It began after the job had ended."] if asks else []
        elif facts.closeness(incident) or not is_answered:
            yield f"{reported} Nothing shows that it is related."
    for part in facts.troubled_components[:5] if asks or not is_answered else ():
        yield f"The status page shows {part['name']} as {part['status']}. Nothing shows that it is related."
