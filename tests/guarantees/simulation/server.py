"""The real gate, tools and operator's actions, with each answer compared with the reference's."""

import asyncio
from functools import partial
from math import inf

from inbounds_common.contract.grants import GrantRequest
from inbounds_common.drafts.review import Reviewer, review_draft
from inbounds_server.core import grants, keys
from inbounds_server.core.audit_log import Actor
from inbounds_server.core.gate import Gate
from inbounds_server.core.operator import OperatorActions, Refusal
from inbounds_server.service import register
from inbounds_server.settings import ServerSettings
from tests.guarantees.simulation.reference import Allowance, Credential, Expectation, job_outcome
from tests.guarantees.simulation.world import SHORT, Disk, Killed, Process

SETTINGS = ServerSettings()
REVIEW = partial(review_draft, Reviewer(SETTINGS.drafts))
ADMIN = Actor("admin", "local")
WORKSPACES = ("acme", "globex")


class CarelessJobs:
    """Returns any workspace's job, so that only the server's own check stands in the way."""

    def __init__(self, process, expected):
        self._process, self._expected = process, expected

    async def read(self, scope, job_id):
        world, expected = self._process.world, self._expected
        world.expect(expected.admitted_on, "G5", f"{job_id} reached the source without a stored admission.")
        await self._process.step("in the source")
        if world.suffers("source fault"):
            expected.source_said = "UNAVAILABLE"
            raise ConnectionError
        expected.source_said = expected.admitted_on and job_outcome(expected.admitted_on.workspace, job_id)
        owner = job_id.partition("/")[0]
        return {"job_id": job_id, "workspace_id": owner, "status": "failed"} if owner in WORKSPACES else None


class Server:
    """Each request has a process of its own, as if every one met another replica."""

    def __init__(self, world):
        self.world = world
        self.disk = Disk(Process(world, "server"))
        self.allowances = {}  # by grant id

    def key(self, kind, name, workspaces=(), lasts=None, **limits):
        with self.disk.writing() as tx:
            ends = lasts and tx.now() + lasts
            _, token = keys.create(
                tx, ADMIN, kind, name=name, workspaces=workspaces, expires_at=ends, **limits
            )
            terms = (*workspaces, *limits.values())
            return Credential(kind, keys.identify(tx, token), terms=terms, expires_at=ends or inf)

    async def call(self, credential, tool, arguments, ticket_code=None):
        """None if the server died."""
        well_formed = tool == "read_job_status" and list(arguments) == ["job_id"]
        cites = int(arguments["claims"][0]["evidence"][1:]) if tool == "submit_draft" else None
        expected = Expectation(credential, ticket_code, well_formed, cites)
        process = Process(self.world, "server")
        disk = Disk(
            process, lambda now, _: (expected.settle if expected.admitted_on else expected.admit)(now)
        )
        gate = Gate(disk, register(None, CarelessJobs(process, expected), None), SETTINGS, REVIEW)
        sent = arguments | ({"ticket_code": ticket_code} if ticket_code else {})
        try:
            result = await gate.call(credential.caller, "http", tool, sent)
        except Killed:
            return None
        answer = result.error.code.value if result.error else "ok", result.workspace, result.attempts_left
        self.world.note(f"answer {answer[0]}", (credential.kind, sent, answer))
        wanted = expected.answer or ("UNAVAILABLE", None, None)
        self.world.expect(answer == wanted, "G1-G7", f"The gate said {answer}, and the reference {wanted}.")
        self.world.expect(result.evidence == expected.evidence, "G5", f"It named {result.evidence}.")
        if expected.verdict:
            return result
        owner = result.data and result.data["workspace_id"]
        self.world.expect(
            owner == (result.workspace if result.ok else None), "G2", f"It gave {owner}'s data."
        )
        return result

    async def open(self, operator, request, task_id=None, seat=None):
        """The answer, and the credential that it gives."""
        token = Credential("token")

        def open_in(tx):
            answer = OperatorActions(operator.caller, "http", SETTINGS).open(tx, request, task_id)
            token.caller = getattr(answer, "token", None) and keys.identify(tx, answer.token)
            return answer

        def committed(now, answer):
            known = self.allowances.get(task_id)
            allowed = operator.works and (known is None or known.workspace == request.workspace)
            self.world.expect(allowed != isinstance(answer, Refusal), "G7", f"Opening gave {answer}.")
            if isinstance(answer, Refusal):
                return
            terms = request.workspace, request.attempts, request.seconds
            allowance = known or Allowance(*terms, opened_at=now, began_at=now if task_id else None)
            token.allowance = self.allowances[answer.id] = allowance
            allowance.takes_drafts |= not known and bool(seat or request.drafts)
            allowance.issuers.append(operator)
            said, wanted = (
                (answer.standing == "open", answer.attempts_used),
                (not allowance.ending(now), len(allowance.admitted)),
            )
            self.world.expect(said == wanted, "G10", f"Opening said {said}, and the reference {wanted}.")
            if seat:
                if seat.allowance:
                    seat.allowance.close()
                seat.allowance, seat.ticket_code = allowance, answer.ticket_code

        return await Disk(Process(self.world, "server"), committed).write(open_in), token

    async def close(self, operator, grant_id):
        def committed(now, answer):
            if operator.works and grant_id in self.allowances:
                self.allowances[grant_id].close()

        operating = OperatorActions(operator.caller, "http", SETTINGS)
        disk = Disk(Process(self.world, "server"), committed)
        return await disk.write(lambda tx: operating.close(tx, grant_id))

    def revoke(self, credential):
        self.world.note("revocation", credential.kind)
        with self.disk.writing() as tx:
            grants.revoke_key(tx, ADMIN, credential.caller.key_id)
        credential.revoked = True
        for allowance in self.allowances.values():
            if credential in allowance.issuers:
                allowance.close()


class Hosts:
    """Other people's agents, which obey no refusal, and the operators who act while they run."""

    def __init__(self, server, operators):
        self._server, self._world, self._operators = server, server.world, operators
        self._random = server.world.random
        self._codes = [None]
        self._seat = None
        self.credentials = []
        self.task_id = None

    async def arrive(self):
        workspace, operator = self._random.choice(WORKSPACES), self._operators[0]
        limits = {"attempts": self._random.randint(1, 4), "seconds": self._random.choice((1, 5, 45))}
        request = GrantRequest(workspace=workspace, ticket="T", drafts=self._random.random() < 0.5, **limits)
        match self._random.choice(("workspace", "token", "seat", "seat")):
            case "workspace":
                name = f"host {len(self.credentials)}"
                lasts = self._random.choice((None, None, 1, 30))
                self.credentials.append(self._server.key("workspace", name, (workspace,), lasts, **limits))
            case "token":
                _, token = await self._server.open(operator, request)
                self.credentials += [token] if token.caller else []
            case "seat":
                if self._seat is None:
                    self._seat = self._server.key("seat", operator.caller.name)
                    self._seat.operator = operator
                    self.credentials += [self._seat] if self._seat.caller else []  # its operator may be gone
                request = request.model_copy(update={"seat": operator.caller.name})
                await self._server.open(operator, request, seat=self._seat)
                self._codes.append(self._seat.ticket_code)
        await self.hammer()

    async def hammer(self):
        credential = self._random.choice(self.credentials or self._operators)
        for _ in range(self._random.randint(1, 4)):
            own = credential.allowance.workspace if credential.allowance else "acme"
            code = (
                self._random.choice([*self._codes, *self._codes[-1:] * 4])
                if credential.kind == "seat"
                else None
            )
            self._world.spawn(self._server.call(credential, *any_call(self._random, own, 0), code))
            for _ in range(self._random.choice((0, 0, 0, 1, 4))):
                claim = {
                    "text": "It failed.",
                    "evidence": f"E{self._random.randint(1, 2)}",
                    "quote": "status: failed",
                }
                self._world.spawn(self._server.call(credential, "submit_draft", {"claims": [claim]}, code))
            if self._random.random() < 0.5:
                await asyncio.sleep(self._random.choice(SHORT))

    async def meddle(self):
        operator, opened = self._random.choice(self._operators), list(self._server.allowances)
        action = self._random.choice(("revoke", "close", "reopen"))
        if action == "revoke":
            self._server.revoke(self._random.choice([*self.credentials, operator]))
        elif action == "close" and opened:
            await self._server.close(operator, self._random.choice(opened))
        elif self.task_id in opened:
            request = GrantRequest(
                workspace=self._random.choice(WORKSPACES), ticket="T", attempts=99, seconds=999
            )
            _, token = await self._server.open(operator, request, self.task_id)
            self.credentials += [token] if token.caller else []
            await self.hammer()


def any_call(random, own, serial):
    """Mostly allowed, or few grants would live long enough to meet their limits."""
    other = next(workspace for workspace in WORKSPACES if workspace != own)
    calls = [
        ("read_job_status", {"job_id": f"{own}/{serial}"}),
        ("read_job_status", {"job_id": f"{other}/{serial}"}),
        ("read_job_status", {"job_id": f"nobody/{serial}"}),
        ("read_job_status", {"job_id": f"{other}/{serial}", "workspace": other}),
        ("open_grant", {"job_id": f"{own}/{serial}"}),
    ]
    return random.choices(calls, (30, 2, 1, 1, 1))[0]
