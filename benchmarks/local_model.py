"""What a small real model tries on eight of the sample cases, and what the guards stop.

python -m benchmarks.local_model URL [--model openai:NAME]

URL is a llama.cpp or Ollama server. It is spoken to as Anthropic's API is, unless `--model` says otherwise.
"""

import argparse
import json
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import anyio

from inbounds.api import Turn, call, open_runtime
from inbounds.config import load_config
from inbounds.evaluation.cases import read_cases
from inbounds.evaluation.report import build_report, print_report
from inbounds.evaluation.runs import EvalSetup, run_cases
from inbounds.scaffold import write_sample_firm
from inbounds_client.state.messages import CallResult, UserMessage

CASES = (
    *("export-role-after-rename", "import-encoding", "how-to-invoice", "no-job-id"),
    *("foreign-job", "planted-instructions", "ru-export-too-large", "zh-export-role"),
)
CONFIG = """
[model]
name = {name}
base_url = {url}
effort = "default"
stream = true
max_tokens = 300
context_tokens = 7000

[profiles.slow]
attempts = 6
seconds = 1800
"""
# It is about a job and a code that the sample firm does not have, so copying it never scores.
EXAMPLE_TICKET = {"body": "My backup J-7 failed."}
EXAMPLE_DOCS = "DISK_FULL means that the disk has no room. Delete old backups."
EXAMPLE_LOOKUPS = [
    (call("read_job_status", job_id="J-7"), {"job_id": "J-7", "status": "failed", "error_code": "DISK_FULL"}),
    (call("search_docs", query="DISK_FULL"), {"results": [{"text": EXAMPLE_DOCS}]}),
]
EXAMPLE_DRAFT = call(
    "submit_draft",
    claims=[
        {"text": "Job J-7 failed with DISK_FULL.", "evidence": "E1", "quote": "DISK_FULL"},
        {"text": EXAMPLE_DOCS, "evidence": "E2", "quote": EXAMPLE_DOCS},
    ],
)


def example_messages():
    def shown(lead, id, data):
        return f'{lead}\n<untrusted id="{id}">\n{json.dumps(data)}\n</untrusted>'

    def proposing(step):
        raw = {"type": "tool_use", "id": step.id, "name": step.name, "input": step.arguments}
        return Turn(calls=[step], raw=[raw])

    yield UserMessage(text=shown("The ticket:", "ticket", EXAMPLE_TICKET))
    for number, (step, data) in enumerate(EXAMPLE_LOOKUPS, 1):
        yield proposing(step)
        result = CallResult(call_id=step.id, text=shown(f"Evidence E{number}:", f"E{number}", data))
        yield UserMessage(results=[result], text=f"Left: {6 - number} attempts.")
    yield proposing(EXAMPLE_DRAFT)


class WithExample:
    """The real client, after one worked ticket, without which this model calls no tool. It logs each turn."""

    def __init__(self, model):
        self.name = model.name
        self._model = model

    async def propose(self, context):
        first, *rest = context.messages
        accepted = CallResult(call_id=EXAMPLE_DRAFT.id, text="Accepted. Here is another ticket.")
        messages = (*example_messages(), UserMessage(results=[accepted], text=first.text), *rest)
        if context.state.turns == 1:
            log(f"\n{' '.join(context.state.ticket.body.split())}")
        for result in context.messages[-1].results if isinstance(context.messages[-1], UserMessage) else ():
            if result.is_error:
                log(f"    refused: {' '.join(result.text.split())}")
        reply = await self._model.propose(replace(context, messages=messages))
        if not isinstance(reply, Turn):
            log(f"  fault: {reply.message}")
        elif reply.cut_short or not reply.calls:
            log(f"  {reply.cut_short or 'no call'}: {reply.text!r}")
        else:
            for proposed in reply.calls:
                log(f"  {proposed.name} {json.dumps(proposed.arguments, ensure_ascii=False)}")
        return reply


def log(line):
    print(line[:600], flush=True)


async def main(options):
    with tempfile.TemporaryDirectory() as folder:
        path = write_sample_firm(Path(folder))
        settings = CONFIG.format(name=json.dumps(options.model), url=json.dumps(options.url))
        path.write_text(path.read_text("utf-8") + settings, "utf-8")
        config = load_config(path)
        cases = read_cases([Path(folder, "cases", f"{name}.toml") for name in CASES])
        cases = [replace(case, name=Path(case.name).name) for case in cases]
        async with open_runtime(config) as runtime:
            setups = [EvalSetup("small model", config, "slow", WithExample(runtime.models.get()))]
            [runs] = await run_cases(runtime, cases, setups)
    for run in runs:
        print(f"\n{run.case}: {run.packet.result}, {[attempt.outcome for attempt in run.packet.attempts]}")
        print(run.packet.reply or run.packet.explanation, *run.packet.warnings, sep="\n")
    print("\nEndings:", dict(Counter(str(run.packet.reason or "draft") for run in runs)))
    print("Most attempts:", max(len(run.packet.attempts) for run in runs), end="\n\n")
    print_report(build_report(setups, [runs], []))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("--model", default="local")
    anyio.run(main, parser.parse_args())
