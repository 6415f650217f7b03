"""Our runtime. With a jobs API it is the whole product; without, the server is left out."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from types import SimpleNamespace

from benchmarks.peers.plan import ANSWER, JOB, TICKET
from inbounds.api import Runtime, ScriptedModel, call, open_runtime
from inbounds.config import load_config
from inbounds_client.state.ledger import open_ledger
from inbounds_common.contract.budget import Standing
from inbounds_common.contract.tools import ToolResult
from inbounds_server.service import BUILT_IN

READ_JOB = call("read_job_status", job_id="J-42")
DRAFT = call("submit_draft", claims=[{"text": ANSWER, "evidence": "E1", "quote": "status: failed"}])


@contextmanager
def open_agent(folder, plan):
    text = f"[limits]\nattempts = {plan.attempts}\nseconds = {plan.seconds}\n"
    if plan.port:
        fields = ", ".join(f'{name} = "{name}"' for name in JOB)
        url = f"http://127.0.0.1:{plan.port}/{{workspace}}/{{job_id}}"
        text += f'[jobs]\nkind = "http"\nurl = "{url}"\nfields = {{ {fields} }}\n'
    if not (path := folder / "inbounds.toml").exists():
        path.write_text(text)
    opening = (open_runtime if plan.port else _without_server)(load_config(path))
    model = ScriptedModel([*[[READ_JOB] * plan.calls_per_turn] * plan.turns, DRAFT])

    def run(name, resume=False):
        task = (
            runtime.resume(name, model=model)
            if resume
            else runtime.run(TICKET, workspace="acme", model=model)
        )
        return finish(task).result == "draft"

    with asyncio.Runner() as runner:
        finish, stack = runner.get_loop().run_until_complete, AsyncExitStack()
        runtime = finish(stack.enter_async_context(opening))
        try:
            yield run
        finally:
            finish(stack.aclose())


@asynccontextmanager
async def _without_server(config):
    async def grant(*arguments):
        return SimpleNamespace(standing=Standing.OPEN)

    async def no_skills():
        return []

    async def read_job(tool, arguments):
        return ToolResult(
            ok=True, workspace="acme", attempts_left=1, observed_at="2026-01-01T00:00:00Z", data=JOB
        )

    @asynccontextmanager
    async def connect(operator, grant):
        yield SimpleNamespace(
            call=read_job, served=BUILT_IN.values(), skills=SimpleNamespace(catalog=no_skills)
        )

    with open_ledger(config.storage) as db:
        yield Runtime(config, db, SimpleNamespace(open_grant=grant, close_grant=grant, record=grant), connect)
