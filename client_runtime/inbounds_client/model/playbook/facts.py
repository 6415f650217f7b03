"""Work out what the evidence so far shows, for the playbook to decide on."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from inbounds_client.model.playbook import quotations
from inbounds_client.model.playbook.quotations import Quotation
from inbounds_client.model.playbook.request import Request, content, says, without
from inbounds_client.state.state import State
from inbounds_common.contract.tools import Json
from inbounds_common.drafts import mentions
from inbounds_common.drafts.evidence import Evidence, Kind
from inbounds_common.drafts.states import JobState, job_state, state_field
from inbounds_common.text import one_line
from inbounds_common.times import from_iso

MAX_JOBS = 3
MAX_CODES = 2
_FEW_WORDS = 5  # a complaint with no more than these gives nothing to go on but an id
_ANY_JOB = {"job", "run", "task"}  # ids and codes hold these words, so they tell no job from another

_ABOUT_THE_ERROR = re.compile("error|reason|failure|exception|^message$", re.I)
# A code made only of these says nothing about the cause, so a page that names it explains nothing.
_VAGUE = re.compile(
    r"(?i)((job|task|run|step|error|err|failed|failure|unknown|internal|generic|other|exception|1)[\W_]?)+"
)
_TIME_FIELDS = ("failed_at", "finished_at", "completed_at", "ended_at", "end_date", "updated_at")


@dataclass(frozen=True)
class Job:
    evidence: str
    record: Json

    @property
    def id(self) -> str:
        return str(self.record["job_id"])

    @property
    def status(self) -> str:
        return str(self.record[state_field(self.record)])

    @cached_property
    def state(self) -> JobState | None:
        return job_state(self.record)

    @cached_property
    def code(self) -> str | None:
        if self.state == "succeeded":  # a code may be left from an earlier try
            return None
        if str(self.record.get("error_code") or 0) != "0":
            return str(self.record["error_code"])[:200]
        return next(iter(mentions.error_codes(self.message)), None)

    @property
    def telling_code(self) -> str | None:
        return self.code if self.code and not _VAGUE.fullmatch(self.code) else None

    @cached_property
    def message(self) -> str:
        said = (
            value
            for name, value in self.record.items()
            if isinstance(value, str) and name != "error_code" and _ABOUT_THE_ERROR.search(name)
        )
        return "" if self.state == "succeeded" else one_line(max(said, key=len, default="")[:300])

    @property
    def description(self) -> str:
        """The job's descriptive words, which a customer who gives no id may use for it."""
        return " ".join(str(value) for name, value in self.record.items() if name != "workspace_id" and value)

    @property
    def has_failed(self) -> bool:
        return bool(self.code) or self.state == "failed"

    @property
    def is_unfinished(self) -> bool:
        return self.state in ("running", "queued")

    @property
    def ended_at(self) -> float | None:
        times = (_time(self.record.get(name)) for name in _TIME_FIELDS)
        return None if self.is_unfinished else next(filter(None, times), None)

    @property
    def present(self) -> dict[str, str]:
        """The job's present values, which matter only if it failed."""
        now = {
            name: str(value)
            for name, value in self.record.items()
            if name.startswith("current_") and value is not None
        }
        return {name: value for name, value in now.items() if self.has_failed and 0 < len(value) <= 100}


class Facts:
    def __init__(self, state: State, request: Request, reads_jobs: bool) -> None:
        self.state, self.request, self.reads_jobs = state, request, reads_jobs
        self.searches = {
            s.arguments["query"]: s for s in self._evidence("pages") if "source" not in s.arguments
        }
        self.status = next(iter(self._evidence("status")), None)
        self.jobs = [Job(found.id, found.data) for found in self._evidence("job")]
        self.failed_jobs = [job for job in self.jobs if job.has_failed]

    @cached_property
    def job_ids(self) -> list[str]:
        """The jobs that the customer names, or else the only listed job that they can mean."""
        return self.request.job_ids[:MAX_JOBS] or [
            job.id for job in self.candidates if len(self.candidates) == 1
        ]

    @cached_property
    def candidates(self) -> list[Job]:
        """The listed jobs whose trouble and kind match what the customer reports."""
        request, troubled = self.request, self._troubled
        if request.error_codes:
            return [job for job in troubled if job.code in request.error_codes]
        alike = [job for job in troubled if request.topic & content(job.description) - _ANY_JOB]
        return alike or (troubled if not content(without(request.query, "failure", "delay", "job")) else [])

    @cached_property
    def guesses(self) -> list[Job]:
        """Listed jobs that may be meant, when none plainly is. They are for the employee, never for a draft."""
        request = self.request
        if self.job_ids or self.error_codes or self.explanations:
            return []
        is_of_a_job = says("job", request.text) or request.topic & _ANY_JOB
        return (self.candidates or (self._troubled if is_of_a_job else []))[:MAX_CODES]

    @cached_property
    def listed(self) -> list[Job]:
        """The jobs among the rows that lookups gave."""
        rows = [(found.id, row) for found in self._evidence("rows") for row in found.data["rows"]]
        return [Job(id, row) for id, row in rows if row.get("job_id") and row.get("status")]

    @cached_property
    def _troubled(self) -> list[Job]:
        waits = says("delay", self.request.text) and not says("failure", self.request.text)
        return [job for job in self.listed if (job.is_unfinished if waits else job.has_failed)]

    @cached_property
    def error_codes(self) -> list[str]:
        """The jobs' error codes or, with no job to read, those that the customer reports."""
        codes = [job.telling_code for job in self.jobs] if self.job_ids else self.request.error_codes
        return [code for code in dict.fromkeys(codes) if code][:MAX_CODES]

    @cached_property
    def error_messages(self) -> list[str]:
        said = [job.message for job in self.failed_jobs] if self.job_ids else self.request.error_messages
        return [message for message in dict.fromkeys(said) if message and message not in self.error_codes][:2]

    @cached_property
    def explanations(self) -> list[Quotation]:
        """What the docs say of the errors. A page that only shares the ticket's words explains no failure."""
        if self.job_ids:
            return list(dict.fromkeys(filter(None, map(self.explanation_of, self.failed_jobs))))
        found = [self._explain(None, message) for message in self.error_messages]
        if self.request.reports_trouble or len(self.request.topic) <= _FEW_WORDS + 3:
            found += [self._explain(code, "") for code in self.error_codes]
        if (search := self.searches.get(self.request.query)) and not says("unwanted", self.request.text):
            found.append(quotations.about_heading(search, self.request.text, self.request.language))
        return list(filter(None, found))[:1]

    @property
    def is_explained(self) -> bool:
        return bool(self.explanations) and all(map(self.explanation_of, self.failed_jobs))

    def explanation_of(self, job: Job) -> Quotation | None:
        return self._explain(job.telling_code, job.message)

    @cached_property
    def answers(self) -> dict[str, Quotation]:
        """The questions that a passage plainly answers."""
        request = self.request
        if says("unwanted", request.text) or request.language == "other":
            return {}
        if self.job_ids or self.error_codes:
            asked = self.other_questions
        else:
            asked = [request.query] if request.is_one_question else []
        found = {
            q: quotations.about_words(self.searches[q], request.language) for q in asked if q in self.searches
        }
        return {question: quotation for question, quotation in found.items() if quotation}

    @cached_property
    def other_questions(self) -> list[str]:
        """The questions that are clearly about something other than the reported job or error."""
        text = self.request.new
        is_mixed = says("new_topic", text) and bool(self.job_ids or self.error_codes)
        return [
            q for q in self.request.questions if is_mixed and says("new_topic", q) and not says("failure", q)
        ][:1]

    @cached_property
    def is_bare_complaint(self) -> bool:
        """Whether the ticket says that something went wrong, and gives almost nothing to go on."""
        request = self.request
        has_details = (
            self.job_ids or self.error_messages or self.error_codes or len(request.topic) > _FEW_WORDS
        )
        return self.reads_jobs and request.complains and not has_details

    @property
    def closest_pages(self) -> list[str]:
        search = self.searches.get(self.request.query)
        return list(dict.fromkeys(hit["source"] for hit in search.data["results"]))[:2] if search else []

    @cached_property
    def lacks_job_id(self) -> bool:
        """Whether the ticket gives no id, though its words or the docs show that it is about a job."""
        texts = [hit["text"] for found in self._evidence("pages") for hit in found.data["results"]]
        said = (s for text in texts for s in mentions.sentences(text) if self.request.topic & content(s))
        return self.is_bare_complaint and (
            says("job", self.request.text) or any(says("job", s) or _names_an_error(s) for s in said)
        )

    @cached_property
    def incidents(self) -> list[Json]:
        data = self.status.data if self.status else {}
        listed = [*data.get("incidents", ()), *(data.get("around") or {}).get("incidents", ())]
        return list({incident["name"]: incident for incident in listed}.values())

    @property
    def troubled_components(self) -> list[Json]:
        """The components in trouble, unless an incident accounts for them."""
        listed = self.status.data.get("components", ()) if self.status else ()
        return [] if self.incidents else list(listed)

    def began_after_the_jobs(self, incident: Json) -> bool:
        began = _time(incident.get("started_at"))
        return bool(began and self.jobs and all(job.ended_at and job.ended_at < began for job in self.jobs))

    @cached_property
    def unshown_suspicion(self) -> str | None:
        """The sentence in which the customer suspects a cause that neither the job nor the docs mention."""
        shown = [
            *(job.description for job in self.jobs),
            *(quotation.text for quotation in self.explanations),
        ]
        subject = [f"{job.id} {job.record.get('kind')} {job.record.get('type')}" for job in self.jobs]
        suspicions = [s.strip() for s in mentions.sentences(self.request.new) if says("suspects", s)]
        for sentence in sorted(suspicions, key=lambda s: not s.endswith(("?", "？"))):
            named = content(without(sentence, "suspects_words", "failure", "job")) - content(
                " ".join(subject)
            )
            is_unshown = len(named & content(" ".join(shown))) * 3 < len(named)
            if self.failed_jobs and is_unshown and len(sentence) <= 2000:
                return sentence
        return None

    def closeness(self, incident: Json) -> int:
        """Rate how well an incident fits the ticket: 1 is worth mentioning, and 2 is an answer in itself."""
        request = self.request
        if self.began_after_the_jobs(incident):
            return 0
        if says("outage", request.text):
            return 2 if len(request.topic) <= 3 * _FEW_WORDS else 1
        about = " ".join([incident["name"], *incident["components"]])
        spoken_of = request.topic.union(*(content(job.description) for job in self.jobs))
        shared = len(spoken_of & content(about)) + (
            says("job", about) and bool(self.job_ids or says("job", request.text))
        )
        both_slow = says("delay", about) and says("delay", request.text)
        return shared + both_slow if shared and request.complains else 0

    def _explain(self, code: str | None, message: str) -> Quotation | None:
        """Find a passage that explains an error, by its message if possible and else by its code."""
        searches = [self.searches[query] for query in (message, code) if query in self.searches]
        language = self.request.language
        return quotations.about_message(searches, message, language) or (
            quotations.about_code(searches, code, language, bool(self.jobs)) if code else None
        )

    def _evidence(self, kind: Kind) -> list[Evidence]:
        return [evidence for evidence in self.state.evidence.values() if evidence.kind == kind]


def _names_an_error(text: str) -> bool:
    return any(re.search("[A-Z]_[A-Z]", code) for code in mentions.error_codes(text))


def _time(value: object) -> float | None:
    with suppress(ValueError, OverflowError, OSError):
        return from_iso(str(value))
    return None
