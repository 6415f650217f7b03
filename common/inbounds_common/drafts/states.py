"""Read a job's state from its record, and from a sentence in English, Russian or Chinese."""

import re
from collections.abc import Iterator
from typing import Literal

from inbounds_common.contract.tools import Json
from inbounds_common.drafts.evidence import Passage, comparable

JobState = Literal["failed", "cancelled", "incomplete", "succeeded", "running", "queued"]

# Whole words of a recorded state. The first state that has one wins, so `completed_with_errors` is a failure.
_RECORDED: dict[JobState, str] = {
    "failed": "fail(ed|ure|ures)?|error(ed|s)?|crash(ed)?|timed? ?out|expired|interrupted|unsuccessful",
    "cancelled": "cancell?ed|aborted",
    "incomplete": "incomplete|unfinished|partial(ly)?",
    "succeeded": "success(ful|fully)?|succeeded|completed?|finished|done|passed|ok",
    "running": "running|executing|in progress|processing|started|active",
    "queued": "queued|pending|waiting|delayed|scheduled",
}
_NEGATED = re.compile(r"\b(not|non|un|no|never|without|0)\b")
_OUTCOME_FIELDS = ("state", "result", "outcome")
_NOW = r"(?:\bis|\bare|'s|'re|remains?|\bstill) (?:(?:not|still|now|currently|already|actively) ){0,2}"
_SAID = {
    "succeeded": r"\b(?:succeed(?:ed)?|worked|(?<=n't )work|(?<=not )work|successful(?:ly)?|a success"
    r"|(?:went|gone?) through|(?:ran|went|finished|completed) (?:fine|well|ok|normally|without))\b"
    r"|успешн|сработал|удал[ао]?с[ья]|成功",
    "failed": r"\b(?:failed|(?<=n't )fail|(?<=not )fail|crashed|errored|unsuccessful|timed out)\b"
    r"|с ошибкой|\bупал[аио]?\b|失败",
    "cancelled": r"\b(?:cancell?ed|aborted)\b|отменен|取消",
    "running": rf"{_NOW}(?:running|executing|in progress|processing|being processed|underway)\b"
    r"|\bstarted (?:running|executing)\b|выполняется|正在(?:运行|执行)|运行中|仍在运行",
    "queued": rf"{_NOW}(?:queued|pending|waiting (?:in|to start)|in (?:the|a|our) queue)\b|в очереди|排队",
    "completed": rf"\bcompleted\b|{_NOW}(?:complete|done|ready)\b|\bвыполнен[оа]?\b|\bготов[оа]?\b|已完成",
    "ended": r"\b(?:finished|ended)\b|завершен[оа]?\b|завершил|已结束",
}
_TRUE_OF = {"completed": {"succeeded"}, "ended": {"succeeded", "failed", "cancelled"}}
_NEGATION = re.compile(
    r"(?:\b(?:not|never|no longer|nor|rather than|не)|n't) (?:\w{1,12} ){0,2}$|[未没不]\w{0,2}$"
)
_SUPPOSED = re.compile(
    r"^ ?(?:after|before)\b|\b(?:to|can) (?:be |have |run |finish |complete )?$|'ll\b|如果|是否|一旦|若"
    r"|\b(?:if|whether|once|when|until|unless|will|would|should|may|might|could|hope|how|sure"
    r"|если|когда|ли|после|чтобы|будет)\b"
)
_CLAUSES = re.compile(r"[,;:，；：—]|\b(?:but|while|whereas|so|но|а)\b|但")
_ANOTHER_THING = re.compile(
    r"\b(?:previous|earlier|other|first|no|none|nothing)\b|(?<![\w#-])(?<!job )(?<!run )\d{1,9} \w{1,20} (?:\w{1,5} )?$"
)


def state_field(record: Json) -> str:
    """The field that says how a job went. GitHub writes `status: completed, conclusion: failure`."""
    return "conclusion" if record.get("conclusion") else "status"


def job_state(record: Json) -> JobState | None:
    """Read a job's state from its record. A state that we do not know is None, and never a guess."""
    states = [_state_named(str(record.get(name) or "")) for name in (state_field(record), *_OUTCOME_FIELDS)]
    state = "failed" if "failed" in states else states[0]
    only_ended = str(record.get(state_field(record))).lower() in ("complete", "completed", "finished")
    return "failed" if only_ended and str(record.get("error_code") or 0) != "0" else state


def present_values(record: Json) -> dict[str, str]:
    """Return the fields that say how things stand now, and not how they stood when the job ran."""
    return {name: str(v) for name, v in record.items() if name.startswith("current_") and v is not None}


def _state_named(value: str) -> JobState | None:
    words = " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", value[:100])).lower()
    if re.fullmatch("(not|un|non) (yet )?(success(ful)?|succeeded|completed?|finished|done|ok)", words):
        return "incomplete"
    if _NEGATED.search(words):
        return None
    return next((state for state, known in _RECORDED.items() if re.search(rf"\b({known})\b", words)), None)


def contradiction(sentence: str, job: Passage) -> str | None:
    """Return the words of a sentence that contradict the job's record, if any."""
    if (recorded := job_state(job.record)) is None or sentence.rstrip().endswith(("?", "？")):
        return None
    said = list(_states_said(sentence))
    own_words = comparable(" ".join(value for value in job.record.values() if isinstance(value, str)))
    # "It completed with errors" says no more than that it ended.
    tells_the_truth = any(state == recorded and not negated for state, _, negated in said) or (
        recorded == "failed" and re.search(r"with (?:an? |the )?(?:error|failure)", sentence)
    )
    for state, words, negated in said:
        if recorded == "incomplete":  # it may have failed or still be running, but it has not succeeded
            fits = negated or state not in ("succeeded", "completed")
        else:
            fits = (recorded in _TRUE_OF.get(state, {state})) != negated
        is_vague = state in _TRUE_OF and (tells_the_truth or (negated and recorded != "succeeded"))
        if not (fits or is_vague or (not negated and re.search(rf"\b{words}\b", own_words))):
            return f"not {words}" if negated and "not " not in words else words
    return None


def _states_said(sentence: str) -> Iterator[tuple[str, str, bool]]:
    """Yield each state that a sentence asserts, its words, and whether it is negated. A condition asserts none."""
    for clause in _CLAUSES.split(comparable(sentence)):
        for state, words in _SAID.items():
            for found in re.finditer(words, clause):
                before = clause[max(0, found.start() - 120) : found.start()]
                if not (_SUPPOSED.search(before) or _ANOTHER_THING.search(before)):
                    negated = bool(_NEGATION.search(before)) or "not " in found[0]
                    yield state, found[0].removeprefix("'s ").strip(), negated
