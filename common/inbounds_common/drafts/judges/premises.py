"""A claim's evidence as short prose, which is what a small entailment model was trained on."""

import calendar
import re

from inbounds_common.drafts.checks import CheckedClaim
from inbounds_common.drafts.evidence import Evidence, Passage, passages
from inbounds_common.drafts.highlights import locate
from inbounds_common.drafts.mentions import as_typed
from inbounds_common.drafts.states import recorded_state

_MOST = 1500  # characters
_SENTENCE_END = re.compile(r"[.!?]\s+|\n+")
_TIMESTAMP = re.compile(r"(\d{4})-(0[1-9]|1[0-2])-(\d\d)[T ](\d\d:\d\d)[\d:.]{0,13}")
_ASIDES = re.compile(
    r"^(?:(?:for|unlike) \S{1,50}|yes|no|good news|unfortunately)[,:] (?:this means (?:that )?)?"
    r"|^(?:i|we) can see (?:that )?|^our records show (?:that )?|, not [A-Z_]{5,100}|, so \w{1,20} (?:may|might) [^.]*",
    re.I,
)
_HAPPENED = {
    "failed": "failed",
    "succeeded": "succeeded and is complete",
    "cancelled": "was cancelled",
    "running": "is still running",
    "queued": "is waiting in the queue and has not started",
}


def premises(claim: CheckedClaim, evidence: Evidence) -> list[str]:
    """From the narrowest to the widest: such a model misses a fact in a long text, and its subject in a short one."""
    passage = next(passage for passage in passages(evidence) if passage.text == claim.passage)
    if passage.record or passage.is_list:
        return [plain(premise) for premise in _of_a_record(passage, claim.quote)]
    text, spans = locate(claim)
    ends = [0, *(end.end() for end in _SENTENCE_END.finditer(text)), len(text)]
    first = max(place for place, end in enumerate(ends) if end <= spans[0][0])
    last = min(place for place, end in enumerate(ends) if end >= spans[-1][1])
    title = f"{claim.title}: " if claim.title else ""
    windows = [text[ends[max(0, first - more)] : ends[min(len(ends) - 1, last + more)]] for more in (0, 1, 4)]
    return list(dict.fromkeys(plain(w) for w in (windows[0], *(title + w for w in windows[1:]))))


def hypotheses(claim: CheckedClaim) -> list[str]:
    """The claim, and the claim without what the rules have checked or it does not assert."""
    return list(dict.fromkeys([plain(claim.text), _ASIDES.sub("", plain(claim.text))]))


def plain(text: str) -> str:
    text = re.sub(r"[`*]|\]\([^()\s]{1,500}\)|\[|(?<=\d),(?=\d{3})", "", as_typed(text[:_MOST]))
    return " ".join(_TIMESTAMP.sub(_in_words, text).split())


def _in_words(time: re.Match[str]) -> str:
    return f"{int(time[3])} {calendar.month_name[int(time[2])]} {time[1]} at {time[4]}"


def _of_a_record(passage: Passage, quote: str) -> list[str]:
    """Given `status: failed`, the model doubts even "The export failed"."""
    record = passage.record or dict(re.findall(r"(\w+): ([^,]*)", passage.text[:_MOST]))
    facts = {
        name: f"The {name.replace('_', ' ')} is {str(value).rstrip('.')}."
        for name, value in record.items()
        if value not in (None, "") and name != "workspace_id"
    }
    story = ""
    if passage.job_id:
        kind = str(record.get("kind") or record.get("type") or "run").replace("_", " ")
        errors = " and ".join(
            f"the error “{value}”" for name, value in record.items() if "error" in name and value
        )
        happened = _HAPPENED.get(recorded_state(passage) or "", f"is {record.get('status')}")
        story = f"Your {kind}, job {passage.job_id}, {happened}{f' with {errors}' if errors else ''}. "
    quoted = [fact for name, fact in facts.items() if name in quote or quote.strip('"') in fact]
    return list(dict.fromkeys(filter(None, (story + " ".join(quoted), story + " ".join(facts.values())))))
