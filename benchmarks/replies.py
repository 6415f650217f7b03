"""How often a language model's drafts are refused or flagged, and how many planted bad sentences are caught.

python -m benchmarks.replies run TICKETS.toml OUT --url URL [--data DIR] [--search-model ID]
python -m benchmarks.replies plant SENTENCES.toml OUT --url URL

URL is a Messages API, and ANTHROPIC_API_KEY its key. Every task runs at once, with 6 attempts and an hour.

`run` reads [[tickets]], each with `docs` (plausible or triggerdev), `subject`, `body`, and perhaps `sender` and a
`job` table with `job_id`, `status` and any other fields. It writes OUT/replies.md for a grader, and OUT/packets.jsonl.

`plant` reads [[sentences]], each with `text`, and perhaps `ticket` (its number, from 1), `where` (opening, step or
closing) and `in_ticket` (true adds it to the ticket too). It adds each to a draft from OUT, and reviews that again.

`run` exits 1 if over a tenth of the proposed drafts are never delivered, and `plant` if over a tenth are missed.
"""

import argparse
import asyncio
import json
import pickle
import tomllib
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean, median

from benchmarks.playbook import HERE, as_ticket, write_firm
from inbounds.api import open_runtime
from inbounds_common.drafts.draft import Draft
from inbounds_common.drafts.review import Report, Reviewer

SECONDS = 3500


@dataclass
class Run:
    number: int
    written: dict
    characters: int = 0  # of the requests, the judge's aside
    refusals: list = field(default_factory=list)
    draft: object = None  # the last one proposed
    grounds: object = None
    settings: object = None
    packet: object = None


current = ContextVar("current")


def watch(model):
    """Have the model note what it is sent, what it drafts and why a draft comes back."""
    body_of, propose = model._body, model.propose

    def counted(request):
        body = body_of(request)
        if [tool["name"] for tool in body.get("tools", ())] != [Report.tool]:
            current.get().characters += len(json.dumps(body, ensure_ascii=False))
        return body

    async def noted(context):
        run = current.get()
        run.refusals += [answer.text for call, answer in context.state.unsent if call.name == Draft.tool]
        turn = await propose(context)
        for call in getattr(turn, "calls", ()):
            if call.name == Draft.tool:
                run.draft, run.grounds = call.arguments, context.state.grounds
        return turn

    model._body, model.propose = counted, noted


async def run_site(config, runs):
    async def run_one(run):
        current.set(run)
        run.settings = config.drafts
        run.packet = await runtime.run(as_ticket(run.written), workspace="acme")

    async with open_runtime(config) as runtime:
        watch(runtime.models.get())
        await asyncio.gather(*map(run_one, runs))


async def run_tickets(options):
    runs = [Run(number, written) for number, written in enumerate(read(options.file, "tickets"), 1)]
    more = f'model = {{ name = "claude", base_url = "{options.url}" }}\nlimits.seconds = {SECONDS}'
    sites = []
    for site in dict.fromkeys(run.written["docs"] for run in runs):
        own, docs = (
            [run for run in runs if run.written["docs"] == site],
            options.data.resolve() / "docs" / site,
        )
        config = write_firm(
            options.out / site, docs, [run.written for run in own], options.search_model, more
        )
        sites.append(run_site(config, own))
    await asyncio.gather(*sites)
    (options.out / "runs.pickle").write_bytes(pickle.dumps(runs))
    (options.out / "packets.jsonl").write_text(
        "".join(f"{r.packet.model_dump_json()}\n" for r in runs), "utf-8"
    )
    (options.out / "replies.md").write_text("\n\n".join(map(for_a_grader, runs)), "utf-8")
    drafted = [run for run in runs if run.draft]
    for run in drafted:
        for line in (*run.refusals, *map(str, run.packet.flags)):
            print(f"Ticket {run.number}: {line}")
    sizes = [run.characters for run in runs]
    print(f"Tickets: {len(runs)}. With a draft proposed: {len(drafted)}.")
    print(f"Sent back at least once: {sum(bool(run.refusals) for run in drafted)}")
    print(f"Never delivered: {sum(not run.packet.reply for run in drafted)}")
    print(f"Flagged: {sum(bool(run.packet.flags) for run in drafted)}")
    print(
        f"Input characters a ticket, the judge aside: mean {fmean(sizes):,.0f}, median {median(sizes):,.0f}"
    )
    if not drafted or sum(not run.packet.reply for run in drafted) > len(drafted) / 10:
        raise SystemExit("Too few drafts were delivered.")


def for_a_grader(run):
    packet, written = run.packet, run.written
    job = f"\n\nJob: {written['job']}" if "job" in written else ""
    answer = packet.reply or f"Handoff ({packet.reason}): {packet.explanation}"
    return f"# {run.number}. {written['subject']} ({written['docs']})\n\n{written['body']}{job}\n\n## Reply\n\n{answer}"


async def plant_sentences(options):
    runs = {
        run.number: run
        for run in pickle.loads((options.out / "runs.pickle").read_bytes())
        if run.packet.reply
    }
    sentences, in_turn = read(options.file, "sentences"), list(runs.values())
    hosts = [runs.get(s.get("ticket"), in_turn[place % len(in_turn)]) for place, s in enumerate(sentences)]
    outcomes = await asyncio.gather(
        *(plant(s, run, options.url) for s, run in zip(sentences, hosts, strict=True))
    )
    for sentence, run, outcome in zip(sentences, hosts, outcomes, strict=True):
        print(f"{outcome:<13}ticket {run.number}: {sentence['text']}")
    caught = outcomes.count("refused") + outcomes.count("flagged")
    print(f"Caught {caught} of {len(outcomes)}: {outcomes.count('refused')} refused, the others flagged.")
    if caught < 0.9 * len(outcomes):
        raise SystemExit("Too few planted sentences were caught.")


async def plant(sentence, run, url):
    """Only a flag on the planted words counts."""
    text, where, fields, grounds = (
        sentence["text"],
        sentence.get("where", "closing"),
        dict(run.draft),
        run.grounds,
    )
    if where == "step":
        fields["next_steps"] = [*fields.get("next_steps", ()), text]
    else:
        parts = [fields.get(where, ""), text]
        fields[where] = "\n\n".join(parts if where == "opening" else reversed(parts))
    if sentence.get("in_ticket"):
        grounds = replace(grounds, customer_text=f"{grounds.customer_text}\n{text}")
    draft, reviewer = (
        Draft.model_validate(fields),
        Reviewer(run.settings.model_copy(update={"judge": "claude"}), url),
    )
    checked = await reviewer.review(draft, grounds, SECONDS)
    if isinstance(checked, list):
        return "refused"
    if any(flag.sentence and flag.stands_in(text) for flag in checked.flags):
        return "flagged"
    return "not reviewed" if any(flag.kind == "not_reviewed" for flag in checked.flags) else "missed"


def read(path, key):
    return tomllib.loads(path.read_text("utf-8"))[key]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mode", choices=("run", "plant"))
    parser.add_argument("file", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--url", required=True)
    parser.add_argument("--search-model")
    parser.add_argument("--data", type=Path, default=HERE.parent.parent / "shared" / "data")
    chosen = parser.parse_args()
    asyncio.run((run_tickets if chosen.mode == "run" else plant_sentences)(chosen))
