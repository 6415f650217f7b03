"""One schedule: a task, hostile hosts or both, among the troubles that a seed picks."""

import asyncio
import itertools
from contextlib import closing
from random import Random
from unittest.mock import patch

import anyio

from inbounds_client.runtime.task import packet_of
from inbounds_client.settings import Profile
from inbounds_client.state import ledger
from inbounds_client.state.state import Setup
from inbounds_client.state.ticket import Ticket
from inbounds_client.tasks import outages
from inbounds_server.audit.log import all_rows
from inbounds_server.audit.verify import verify
from tests.guarantees.simulation.server import WORKSPACES, Hosts, Server
from tests.guarantees.simulation.witness import Witness
from tests.guarantees.simulation.worker import Worker
from tests.guarantees.simulation.world import LONG, SHORT, Disk, Process, VirtualLoop, World

AUDIT_EVERY = 10  # verifying a log costs about as much as writing it


def play(seed):
    """Returns the world, with its `breaches`, the `story` that led to them, and what was `seen`."""
    with patch("inbounds_client.runtime.turn.random", Random(seed)):  # the pauses between a model's retries
        return anyio.run(_play, seed, backend_options={"loop_factory": VirtualLoop, "debug": False})


async def _play(seed):
    world = World(seed)
    random, server = world.random, Server(world)
    with closing(server.disk), closing(Disk(Process(world, "runtime"))) as disk:
        operators = [server.key("operator", name, WORKSPACES) for name in ("ada", "bo")]
        hosts = Hosts(server, operators)
        with_task, with_hosts = random.choice(((True, False), (True, False), (True, True), (False, True)))
        acts = [world.jump_a_clock] * random.choice((0, 0, 1, 3))
        if with_hosts:
            acts += [hosts.arrive, *random.choices((hosts.arrive, hosts.hammer, hosts.meddle), k=4)]
        for act in acts:
            world.sometime(act)
        if with_task:
            profile = Profile(attempts=random.choice((1, 3, 6)), seconds=random.choice((5, 45, 45)))
            setup = Setup(Worker.name, "triage", profile)
            with disk.writing() as tx:
                hosts.task_id = ledger.add(tx, Ticket(body="It failed."), "acme", setup, "queued").id
            serial, rates, ended = itertools.count(1).__next__, world.rates, []
            while hosts.task_id:
                world.rates = rates
                witness = Witness(world, hosts.task_id, profile.attempts, profile.seconds, serial)
                await _see_through(server, operators, witness)
                hosts.task_id = await _after_an_outage(world, witness, ended)
        await world.run_out()
        if seed % AUDIT_EVERY == 0:
            problems = verify(all_rows(server.disk)).problems
            world.expect(not problems, "G9", f"The audit log does not verify: {problems}")
    return world


async def _see_through(server, operators, witness):
    world, packets = server.world, []

    async def resume():
        if packet := await Worker(server, world.random.choice(operators), witness).work():
            packets.append(packet)

    for _ in range(world.random.choice((0, 0, 1, 2))):
        world.sometime(resume)  # a rival
    for _ in range(5):
        await resume()
        if packets:
            break
        await asyncio.sleep(world.random.choice((*SHORT, *SHORT, *LONG)))
    await world.run_out()
    world.rates = dict.fromkeys(world.rates, 0)
    await resume()
    world.expect(packets, "G10", "A resume with nothing in its way gave no packet.")
    if packets:
        witness.finished(packets)


async def _after_an_outage(world, witness, ended):
    """The id of the task that follows, if an outage ended this one. Two workers see its end at once."""
    with witness.disk.reading() as tx:
        task = ledger.find(tx, witness.task_id)
        packet = packet_of(tx, task)
    ended.append(task)
    if not task.waits_for:
        return None
    world.note(f"outage of {task.waits_for}")
    was_denied = any(attempt.outcome == "PERMISSION_DENIED" for attempt in packet.attempts)
    world.expect(packet.result == "handoff" and not was_denied, "G6", f"A {packet.reason} is to be retried.")
    world.expect(len(ended) <= 3, "G4", "A message is to be retried a fourth time.")
    retries = (witness.disk.write(lambda tx: outages.retry(tx, task)) for _ in range(2))
    following = list(filter(None, await asyncio.gather(*retries)))
    with witness.disk.reading() as tx:
        acts = tx.all("select 1 from trail where act like ? and act like ?", "%task.retry%", f"%{task.id}%")
    world.expect(len(following) == len(acts) == 1, "G4", f"{len(following)} tasks follow one outage.")
    return following[0].id if len(ended) <= 3 else None
