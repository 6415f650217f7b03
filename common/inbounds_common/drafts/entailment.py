"""A local entailment model as a judge. It reads English only.

Such a model calls many an honest paraphrase neutral. So a claim that it does not find entailed is marked only if three
signs add up: the odds against entailment, a contradiction, and words of the claim's own. Otherwise it stays unchecked.
"""

import asyncio
import calendar
import math
import re
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, NamedTuple

import Stemmer  # type: ignore[import-not-found, unused-ignore]

from inbounds_common.drafts.checks import CheckedClaim
from inbounds_common.drafts.draft import Flag
from inbounds_common.drafts.evidence import Evidence, Grounds, Passage, passages
from inbounds_common.drafts.mentions import as_typed
from inbounds_common.drafts.states import job_state
from inbounds_common.drafts.view import locate
from inbounds_common.errors import InboundsError, needs_extra
from inbounds_common.hub import TORCH, model_files
from inbounds_common.languages import language_of, script_of


class _Scale(NamedTuple):
    """What each sign adds to the doubt, whose unit is a tenfold step in the odds against entailment."""

    contradiction: float
    own_words: float
    limit: float


# Fitted on benchmarks/drafts_dev.toml, for DeBERTa-v3 in these two sizes.
_SMALL_MODEL, _LARGE_MODEL = _Scale(1.9, 3.3, limit=4.1), _Scale(4.5, 6.5, limit=4.8)
_LARGE_FROM = 300_000_000  # parameters
_LIKELY = 0.5

_INFERENCE = re.compile(r", (?:so|which|though|not) ")
_FILLER = re.compile(
    r"\b(an?|the|and|or|but|so|if|of|to|in|on|at|by|for|with|from|as|is|are|was|were|be|been|its?|this|that|these"
    r"|those|you|yours?|we|our|us|i|they|them|their|can|will|would|do|does|did|don|doesn|didn|isn|aren|won|t|s|ll|re"
    r"|ve|not|no|have|has|had|there|when|which|while|once|just|also|still|only|any|each)\b"
)
# One thread, so that a model is loaded once, and claims that nobody waits for any more are dropped from its queue.
_WORKER = ThreadPoolExecutor(1, "judge")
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


async def verdicts(
    name: str, claims: Sequence[CheckedClaim], grounds: Grounds
) -> AsyncIterator[tuple[list[Flag], list[int]]]:
    """Judge one claim at a time, and yield either its flag, or its place if it follows from its evidence."""
    known = _stems("\n".join([grounds.customer_text[:20_000], *(claim.passage for claim in claims)]))
    for place, claim in enumerate(claims):
        evidence = grounds.evidence.get(claim.evidence)
        is_readable = _is_english(claim.text) and _is_english(claim.passage)
        if evidence and claim.quote and is_readable and not claim.doubt:
            work = _WORKER.submit(_weigh, name, claim, _premises(claim, evidence), known)
            match await asyncio.wrap_future(work):
                case "entailed":
                    yield [], [place]
                case str(verdict):
                    reason = f"The judge finds it {verdict} by its evidence."
                    yield [Flag(kind="unsupported", sentence=claim.text.strip(), reason=reason)], []


def _weigh(name: str, claim: CheckedClaim, premises: list[str], known: set[str]) -> str | None:
    # The second form lacks the parts that rules have checked, or that the claim does not assert.
    forms = list(dict.fromkeys([_plain(claim.text), _ASIDES.sub("", _plain(claim.text))]))
    entailed, contradicted = _scores(name, premises, forms)
    if entailed >= _LIKELY:
        return "entailed"
    # The model cannot follow "…, so yours will fit" or "…, not that", so the bare fact counts too.
    fact, *inference = _INFERENCE.split(forms[-1], maxsplit=1)
    if inference:
        entailed = max(entailed, _scores(name, premises, [fact])[0])
    words, (_, _, scale) = _stems(claim.text), _load(name)
    own_words = len(words - known) / max(len(words), 1)
    odds_against = math.log10(max(1 - entailed, 1e-5) / max(entailed, 1e-5))
    if odds_against + scale.contradiction * contradicted + scale.own_words * own_words <= scale.limit:
        return None
    return "contradicted" if contradicted >= _LIKELY else "not shown"


def _scores(name: str, texts: list[str], claims: list[str]) -> tuple[float, float]:
    """Return the highest entailment and contradiction scores of any text for any form of the claim."""
    model, labels, _ = _load(name)
    entailed = contradicted = 0.0
    for pair in ((text, claim) for claim in claims for text in texts):
        [scores] = model.predict([pair], apply_softmax=True, show_progress_bar=False).tolist()
        by_label = dict(zip(labels, scores, strict=True))
        entailed = max(entailed, by_label["entailment"])
        contradicted = max(contradicted, by_label.get("contradiction", 0))
        if entailed >= _LIKELY:
            break
    return entailed, contradicted


@cache
def _load(name: str) -> tuple[Any, list[str], _Scale]:
    folder, _ = model_files(name, TORCH, "[drafts] judge")
    try:
        from sentence_transformers import CrossEncoder
        from transformers.utils.logging import disable_progress_bar
    except ImportError:
        raise needs_extra("models", "A local judge") from None
    disable_progress_bar()
    precision = {"dtype": "float32"}  # weights saved in half precision run many times slower on a processor
    model: Any = CrossEncoder(
        str(folder), device="cpu", max_length=512, local_files_only=True, model_kwargs=precision
    )
    labels = [str(label).lower() for _, label in sorted(model.model.config.id2label.items())]
    if "entailment" not in labels:
        raise InboundsError(f"{name} is not an entailment model: it has no label called entailment.")
    return model, labels, _LARGE_MODEL if model.model.num_parameters() >= _LARGE_FROM else _SMALL_MODEL


def _is_english(text: str) -> bool:
    return language_of(text) in ("en", None) and script_of(text) == "en"


def _stems(text: str) -> set[str]:
    return set(Stemmer.Stemmer("english").stemWords(re.findall("[a-z]+", _FILLER.sub(" ", text.lower()))))


def _premises(claim: CheckedClaim, evidence: Evidence) -> list[str]:
    """Return texts from narrow to wide. A long one hides the fact, and a short one its subject."""
    passage = next(passage for passage in passages(evidence) if passage.text == claim.passage)
    if passage.record or passage.is_list:
        return [_plain(premise) for premise in _record_sentences(passage, claim.quote)]
    text, spans = locate(claim)
    ends = [0, *(end.end() for end in _SENTENCE_END.finditer(text)), len(text)]
    first = max(place for place, end in enumerate(ends) if end <= spans[0][0])
    last = min(place for place, end in enumerate(ends) if end >= spans[-1][1])
    title = f"{claim.title}: " if claim.title else ""
    windows = [text[ends[max(0, first - more)] : ends[min(len(ends) - 1, last + more)]] for more in (0, 1, 4)]
    return list(dict.fromkeys(_plain(w) for w in (windows[0], *(title + w for w in windows[1:]))))


def _plain(text: str) -> str:
    text = re.sub(r"[`*]|\]\([^()\s]{1,500}\)|\[|(?<=\d),(?=\d{3})", "", as_typed(text[:_MOST]))
    return " ".join(_TIMESTAMP.sub(_in_words, text).split())


def _in_words(time: re.Match[str]) -> str:
    return f"{int(time[3])} {calendar.month_name[int(time[2])]} {time[1]} at {time[4]}"


def _record_sentences(passage: Passage, quote: str) -> list[str]:
    """Write a record as sentences. Given `status: failed`, the model doubts even "The export failed"."""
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
        happened = _HAPPENED.get(job_state(passage.record) or "", f"is {record.get('status')}")
        story = f"Your {kind}, job {passage.job_id}, {happened}{f' with {errors}' if errors else ''}. "
    quoted = [fact for name, fact in facts.items() if name in quote or quote.strip('"') in fact]
    return list(dict.fromkeys(filter(None, (story + " ".join(quoted), story + " ".join(facts.values())))))
