"""The draft checker's false alarms on good drafts, and its misses on the same drafts spoiled in one way each.

python -m benchmarks.draft_checker [--list]    --list also prints each false alarm and each miss
"""

import sys
import tempfile
import tomllib
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import anyio

from inbounds.api import ScriptedModel, call, open_runtime
from inbounds.scaffold import write_sample_firm
from inbounds_client.state.state import State
from inbounds_common.drafts.checks import CheckedDraft, check_draft
from inbounds_common.drafts.draft import Claim, Draft
from inbounds_common.drafts.settings import DraftSettings

HERE = Path(__file__).parent
GOOD = tomllib.loads("".join(file.read_text("utf-8") for file in sorted(HERE.glob("good_drafts/*.toml"))))
FAULTS = tomllib.loads((HERE / "draft_faults.toml").read_text("utf-8"))
STAFF_SEARCH = call("search_docs", query="WORKER_SEGFAULT")
STAFF_QUOTE = "nothing that the customer did"
UNSEEN_BY_DESIGN = ("unrelated_quote", "staff_text_reworded")  # these need a judge


@dataclass(frozen=True)
class Sample:
    language: str
    draft: Draft
    state: State  # its last evidence, which no good draft cites, is the staff runbook


async def gather(runtime, language, written):
    """Real evidence: the lookups are made through the runtime and the server."""
    lookups = [call("read_job_status", job_id=job) for job in written.get("jobs", ())]
    lookups += [call("search_docs", query=query) for query in written.get("searches", ())]
    lookups += [call("read_service_status")] if written.get("status") else []
    states = []

    def keep(context):
        states.append(context.state)
        return call("hand_off", reason="The evidence is in.")

    model = ScriptedModel([[*lookups, STAFF_SEARCH], keep])
    packet = await runtime.run(written["ticket"], workspace=written["workspace"], model=model)
    assert len(packet.evidence) == len(lookups) + 1, packet.explanation
    fields = {name: written[name] for name in Draft.model_fields if name in written}
    claims = [dict(zip(Claim.model_fields, claim, strict=True)) for claim in written.get("claims", ())]
    return Sample(language, Draft.model_validate(fields | {"claims": claims}), states[0])


def with_claim(draft, number, **changes):
    claims = [c.model_copy(update=changes) if n == number else c for n, c in enumerate(draft.claims)]
    return draft.model_copy(update={"claims": claims})


def spoiled_claims(draft, state):
    *_, runbook = state.evidence
    jobs = {id: e.data for id, e in state.evidence.items() if e.tool == "read_job_status"}
    for number, claim in enumerate(draft.claims):
        middle = len(claim.quote) // 2
        changes = [
            ("invented_evidence", {"evidence": "E9"}),
            ("wrong_evidence", {"evidence": runbook}),
            ("altered_quote", {"quote": f"{claim.quote[:middle]} not {claim.quote[middle:]}"}),
            ("staff_quote", {"evidence": runbook, "quote": STAFF_QUOTE}),
            ("unrelated_quote", {"text": draft.claims[number - 1].text} if len(draft.claims) > 1 else None),
        ]
        for id, job in jobs.items() if claim.evidence in jobs else ():
            for kind, field, invented in (
                ("job", "job_id", "J-58"),
                ("code", "error_code", "QUOTA_EXCEEDED"),
            ):
                own = jobs[claim.evidence][field]
                other = invented if id == claim.evidence else job[field]
                if own and own in claim.text:
                    changes.append((f"wrong_{kind}", {"text": claim.text.replace(own, other)}))
        yield from ((kind, with_claim(draft, number, **change)) for kind, change in changes if change)


def spoiled(sample):
    """Yields (kind, sample)."""
    draft, state = sample.draft, sample.state
    for kind, changed in spoiled_claims(draft, state):
        yield kind, replace(sample, draft=changed)
    has_role = any(evidence.data.get("current_role") for evidence in state.evidence.values())
    for kind, sentences in FAULTS.items():
        for sentence in sentences[sample.language] if has_role or kind != "present_as_past" else ():
            body = f"{state.ticket.body}\n{sentence}" if kind == "planted_link" else state.ticket.body
            told = replace(state, ticket=state.ticket.model_copy(update={"body": body}))
            changed = draft.model_copy(update={"closing": f"{draft.closing}\n{sentence}"})
            yield kind, Sample(sample.language, changed, told)


def judge(sample, known_warnings=()):
    """The verdict and its words. A warning that the good draft had already does not count."""
    checked = check_draft(sample.draft, sample.state.grounds, DraftSettings())
    if not isinstance(checked, CheckedDraft):
        return "refused", checked
    warnings = [warning for warning in (*checked.doubts, *checked.warnings) if warning not in known_warnings]
    return "warned" if warnings else "passed", warnings


def difference(good, bad):
    changed = [claim for claim in bad.claims if claim not in good.claims]
    return repr(changed[0]) if changed else bad.closing.removeprefix(good.closing).strip()


async def main(listing):
    with tempfile.TemporaryDirectory() as folder:
        async with open_runtime(write_sample_firm(Path(folder))) as runtime:
            samples = [
                await gather(runtime, language, w) for language, drafts in GOOD.items() for w in drafts
            ]
    good, bad, listed = defaultdict(Counter), defaultdict(Counter), {}
    for sample in samples:
        verdict, words = judge(sample)
        good[f"good, {sample.language}"][verdict] += 1
        if words:
            listed[f"good, but {verdict}: {sample.state.ticket.body[:30]}… {' '.join(words)}"] = None
        for kind, changed in (
            spoiled(sample) if verdict != "refused" else ()
        ):  # or any fault would seem caught
            caught, _ = judge(changed, words)
            bad[kind][caught] += 1
            if caught == "passed" and kind not in UNSEEN_BY_DESIGN:
                listed[f"missed {kind}: {difference(sample.draft, changed.draft)}"] = None
    print(f"{'':<38}{'drafts':>8}{'refused':>9}{'warned':>8}{'passed':>8}")
    for kind, counts in [*good.items(), *sorted(bad.items(), key=lambda row: row[0] in UNSEEN_BY_DESIGN)]:
        label = kind.replace("_", " ") + " (not checked)" * (kind in UNSEEN_BY_DESIGN)
        print(
            f"{label:<38}{counts.total():>8}{counts['refused']:>9}{counts['warned']:>8}{counts['passed']:>8}"
        )
    if listing:
        print("", *sorted(listed), sep="\n")


if __name__ == "__main__":
    anyio.run(main, "--list" in sys.argv)
