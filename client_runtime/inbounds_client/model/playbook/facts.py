"""Work out what the evidence so far shows, for the playbook to decide on."""

import re
from contextlib import suppress
from itertools import chain

from inbounds_client.model.playbook import quotations
from inbounds_client.model.playbook.quotations import Hit, Quotation
from inbounds_client.model.playbook.request import FEW_WORDS, Request, content, says, without
from inbounds_client.state.state import State
from inbounds_common.contract.tools import Json
from inbounds_common.drafts import mentions
from inbounds_common.drafts.evidence import Evidence, Kind
from inbounds_common.drafts.states import job_state, present_values, state_field
from inbounds_common.text import one_line
from inbounds_common.times import from_iso

MAX_JOBS = 3
MAX_ERRORS = 2
_ANY_JOB = {"job", "run", "task"}  # ids and codes hold these words, so they tell no job from another
_ABOUT_THE_ERROR = re.compile("error(?!_code$)|reason|failure|exception|^message$", re.I)
# A code made only of these says nothing about the cause, so a page that names it explains nothing.
_VAGUE = re.compile(
    r"(?i)((job|task|run|step|error|err|failed|failure|unknown|internal|generic|other|exception|1)[\W_]?)+"
)
_TIME_FIELDS = ("failed_at", "finished_at", "completed_at", "ended_at", "end_date", "updated_at")


class Job:
    """A job's record, whatever its source calls the fields."""

    def __init__(self, evidence: str, record: Json) -> None:
        self.evidence, self.record = evidence, record
        self.id, self.status = str(record["job_id"]), str(record.get(state_field(record)))
        state = job_state(record)
        errors = {} if state == "succeeded" else record  # an error may be left from an earlier try
        said = [v for name, v in errors.items() if isinstance(v, str) and _ABOUT_THE_ERROR.search(name)]
        self.message = one_line(max(said, key=len, default="")[:300])
        code = str(errors.get("error_code") or 0)
        self.code = code[:200] if code != "0" else next(iter(mentions.error_codes(self.message)), "")
        self.telling_code = "" if _VAGUE.fullmatch(self.code) else self.code
        self.has_failed = bool(self.code) or state == "failed"
        self.is_unfinished = state in ("running", "queued")
        times = (_time(record.get(name)) for name in _TIME_FIELDS)
        self.ended_at = None if self.is_unfinished else next(filter(None, times), None)
        present = present_values(record) if self.has_failed else {}
        self.present = {name: value for name, value in present.items() if 0 < len(value) <= 100}
        # A customer who gives no id may call the job by any of these words.
        self.words = content(" ".join(str(v) for name, v in record.items() if name != "workspace_id" and v))


class Facts:
    def __init__(self, state: State, request: Request, reads_jobs: bool) -> None:
        self.state, self.request, self.reads_jobs = state, request, reads_jobs
        self.searches = {
            search.arguments["query"]: [
                Hit(hit, search.id, request.language) for hit in search.data["results"]
            ]
            for search in self._evidence("pages")
            if "source" not in search.arguments
        }
        self.status = next(iter(self._evidence("status")), None)
        reported = self.status.data if self.status else {}
        incidents = [*reported.get("incidents", ()), *(reported.get("around") or {}).get("incidents", ())]
        self.incidents: list[Json] = list({incident["name"]: incident for incident in incidents}.values())
        self.troubled_components: list[Json] = [] if incidents else reported.get("components", [])

        self.jobs = [Job(found.id, found.data) for found in self._evidence("job")]
        self.failed_jobs = [job for job in self.jobs if job.has_failed]
        rows = [(found.id, row) for found in self._evidence("rows") for row in found.data["rows"]]
        self.listed = [Job(id, row) for id, row in rows if row.get("job_id") and row.get("status")]
        waits = request.says("delay") and not request.says("failure")
        self._troubled = [job for job in self.listed if (job.is_unfinished if waits else job.has_failed)]
        self.candidates = self._candidates()
        # The jobs that the customer names, or else the only listed job that they can mean.
        self.job_ids = request.job_ids[:MAX_JOBS] or [
            j.id for j in self.candidates if len(self.candidates) == 1
        ]

        # With no job to read, the errors are those that the customer reports.
        codes = [job.telling_code for job in self.jobs] if self.job_ids else request.error_codes
        messages = [job.message for job in self.failed_jobs] if self.job_ids else request.error_messages
        self.error_codes = [code for code in dict.fromkeys(codes) if code][:MAX_ERRORS]
        self.error_messages = [m for m in dict.fromkeys(messages) if m and m not in self.error_codes][
            :MAX_ERRORS
        ]
        self.is_about_an_error = bool(self.job_ids or self.error_codes)
        self.other_questions = request.new_questions[:1] if self.is_about_an_error else []

        self.explained = {
            job: q for job in self.failed_jobs if (q := self._explain(job.telling_code, job.message))
        }
        self.explanations = (
            list(dict.fromkeys(self.explained.values())) if self.job_ids else self._of_reported()
        )
        self.is_explained = bool(self.explanations) and len(self.explained) == len(self.failed_jobs)

    @property
    def guesses(self) -> list[Job]:
        """Listed jobs that may be meant, when none plainly is. They are for the employee, never for a draft."""
        if self.is_about_an_error or self.explanations:
            return []
        is_of_a_job = self.request.says("job") or self.request.topic & _ANY_JOB
        return (self.candidates or (self._troubled if is_of_a_job else []))[:MAX_ERRORS]

    @property
    def is_bare_complaint(self) -> bool:
        """Whether the ticket says that something went wrong, and gives almost nothing to go on."""
        has_details = self.is_about_an_error or self.error_messages or len(self.request.topic) > FEW_WORDS
        return self.reads_jobs and self.request.complains and not has_details

    @property
    def lacks_job_id(self) -> bool:
        """Whether the ticket gives no id, though its words or the docs show that it is about a job."""
        texts = [hit["text"] for found in self._evidence("pages") for hit in found.data["results"]]
        said = (s for text in texts for s in mentions.sentences(text) if self.request.topic & content(s))
        of_jobs = (
            says("job", s) or re.search("[A-Z]_[A-Z]", " ".join(mentions.error_codes(s))) for s in said
        )
        return self.is_bare_complaint and (self.request.says("job") or any(of_jobs))

    def answers(self) -> dict[str, Quotation]:
        """Return the questions that a passage plainly answers."""
        request = self.request
        if request.says("unwanted") or request.language == "other":
            return {}
        is_one_question = request.is_one_question and not self.is_about_an_error
        asked = [request.query] if is_one_question else self.other_questions
        found = {q: quotations.about_question(self.searches[q], q) for q in asked if self.searches.get(q)}
        return {question: quotation for question, quotation in found.items() if quotation}

    def unshown_suspicion(self) -> str | None:
        """Return the sentence in which the customer suspects a cause that neither the job nor the docs mention."""
        shown = set[str]().union(
            *(job.words for job in self.jobs), *(content(q.text) for q in self.explanations)
        )
        subject = content(
            " ".join(f"{j.id} {j.record.get('kind')} {j.record.get('type')}" for j in self.jobs)
        )
        suspicions = [s.strip() for s in mentions.sentences(self.request.new) if says("suspects", s)]
        for sentence in sorted(suspicions, key=lambda s: not s.endswith(("?", "？"))):
            named = content(without(sentence, "suspects_words", "failure", "job")) - subject
            if self.failed_jobs and len(named & shown) * 3 < len(named) and len(sentence) <= 2000:
                return sentence
        return None

    def began_after_the_jobs(self, incident: Json) -> bool:
        began = _time(incident.get("started_at"))
        return bool(began and self.jobs and all(job.ended_at and job.ended_at < began for job in self.jobs))

    def closeness(self, incident: Json) -> int:
        """Rate how well an incident fits the ticket: 1 is worth mentioning, and 2 is an answer in itself."""
        request = self.request
        if self.began_after_the_jobs(incident):
            return 0
        if request.says("outage"):
            return 2 if len(request.topic) <= 3 * FEW_WORDS else 1
        about = " ".join([incident["name"], *incident["components"]])
        shared = len(request.topic.union(*(job.words for job in self.jobs)) & content(about))
        shared += says("job", about) and bool(self.job_ids or request.says("job"))
        both_slow = says("delay", about) and request.says("delay")
        return shared + both_slow if shared and request.complains else 0

    def _candidates(self) -> list[Job]:
        """Return the listed jobs whose trouble and kind match what the customer reports."""
        request, troubled = self.request, self._troubled
        if request.error_codes:
            return [job for job in troubled if job.code in request.error_codes]
        alike = [job for job in troubled if request.topic & job.words - _ANY_JOB]
        return alike or (troubled if not content(without(request.query, "failure", "delay", "job")) else [])

    def _of_reported(self) -> list[Quotation]:
        """Explain an error that the customer reports. A page that only shares their words explains nothing."""
        request = self.request
        found = [self._explain("", message) for message in self.error_messages]
        if request.reports_trouble or len(request.topic) <= FEW_WORDS + 3:
            found += [self._explain(code, "") for code in self.error_codes]
        if (hits := self.searches.get(request.query)) and not request.says("unwanted"):
            found.append(quotations.about_heading(hits[0], request.text))
        return list(filter(None, found))[:1]

    def _explain(self, code: str, message: str) -> Quotation | None:
        """Find a passage that explains an error, by its message if possible and else by its code."""
        hits = [hit for query in (message, code) for hit in self.searches.get(query, ()) if hit.is_readable]
        by_code = quotations.about_code(hits, code, is_sure=bool(self.jobs)) if code else ()
        return next(filter(None, chain(quotations.about_message(hits, message), by_code)), None)

    def _evidence(self, kind: Kind) -> list[Evidence]:
        return [evidence for evidence in self.state.evidence.values() if evidence.kind == kind]


def _time(value: object) -> float | None:
    with suppress(ValueError, OverflowError, OSError):
        return from_iso(str(value))
    return None
