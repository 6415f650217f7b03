"""How long after its deadline a task returns its stored packet. The server is real, and is reached over HTTP.

python -m benchmarks.deadlines       exits 1 if a task is over 0.3 s late
"""

import asyncio
import os
import random
import sys
import tempfile
import time
from statistics import median

from benchmarks.peers import servers
from inbounds.api import ScriptedModel, call, open_runtime
from inbounds_client.settings import ModelSettings
from inbounds_common.settings import Limits
from inbounds_common.times import from_iso
from tests.support.claude import DRIP, HANG, KEY, ClaudeApi, use

ROUNDS, SECONDS = 3, 12
LATEST = 0.3  # seconds
TICKET = "My export J-42 failed."


async def think_slowly(context):
    """Make one slow call and then hang. A second could come after the last turn, and end the task early."""
    await asyncio.sleep(random.uniform(2, 3) if not context.state.attempts else 10 * SECONDS)
    return call("read_job_status", job_id="J-42")


async def lateness(runtime, model):
    packet = await runtime.run(TICKET, workspace="acme", model=model)
    late = time.time() - from_iso(packet.deadline)
    assert packet.reason == "deadline", packet.explanation
    return late, len(packet.evidence)


async def report(title, config, model, tasks, rounds=1):
    tasks_run = []
    async with open_runtime(config) as runtime:
        for _ in range(rounds):
            tasks_run += await asyncio.gather(*(lateness(runtime, model) for _ in range(tasks)))
    late, results = zip(*tasks_run, strict=True)
    assert sum(results), "no task got as far as the server"
    figures = f"median {median(late):.3f} s late, at most {max(late):.3f} s"
    print(f"{title}: {figures}, after a median of {median(results):g} results", flush=True)
    if max(late) > LATEST:
        sys.exit(f"A task ended over {LATEST} s after its deadline.")


async def main():
    os.environ["ANTHROPIC_API_KEY"] = KEY
    with tempfile.TemporaryDirectory() as folder, servers.remote_server(folder) as (_, config):
        config = config.model_copy(update={"limits": Limits(seconds=SECONDS)})
        await report(
            "100 tasks at once, slow model", config, ScriptedModel([think_slowly], repeat=True), 100, ROUNDS
        )
        for name, fault in {"hangs": HANG, "drips": DRIP}.items():
            for stream in (False, True):
                with ClaudeApi([use("read_job_status", job_id="J-42"), fault]) as api:
                    model = ModelSettings(name="claude", base_url=api.url, stream=stream)
                    title = f"1 task, the Messages API {name}{', streamed' if stream else ''}"
                    await report(title, config.model_copy(update={"model": model}), None, 1)


if __name__ == "__main__":
    asyncio.run(main())
