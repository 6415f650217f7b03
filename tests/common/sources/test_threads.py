import asyncio
import threading
from collections import Counter

import anyio
import pytest

from inbounds_common.sources.threads import Threads

pytestmark = pytest.mark.anyio


async def test_floods_leave_a_thread_for_a_neighbour_even_after_they_are_cancelled():
    threads, release, begun = Threads(8, 8), threading.Event(), []

    def hang(workspace):
        begun.append(workspace)
        release.wait()

    with anyio.fail_after(20):
        for workspace, share in (("acme", 4), ("acme", 4), ("globex", 2), ("initech", 1)):
            async with anyio.create_task_group() as flood:
                for _ in range(30):
                    flood.start_soon(threads.run, workspace, lambda workspace=workspace: hang(workspace), 60)
                await anyio.wait_all_tasks_blocked()
                while begun.count(workspace) < share:
                    await anyio.sleep(0.005)
                assert await threads.run("neighbour", lambda: "answered", 60) == "answered"
                flood.cancel_scope.cancel()
        release.set()
        assert await threads.run("acme", lambda: "answered", 60) == "answered"
    threads.close()
    assert Counter(begun) == {"acme": 4, "globex": 2, "initech": 1}


async def test_the_loop_waits_for_quick_work_only_while_no_thread_is_busy():
    threads, release, order = Threads(2, 2), threading.Event(), []
    threads.quick_seconds = 20
    async with anyio.create_task_group() as others:
        others.start_soon(anyio.to_thread.run_sync, order.append, "other task")
        await threads.run("acme", lambda: order.append("quick"), 60)
        assert order == ["quick"]
    threads.quick_seconds = 0.001
    async with anyio.create_task_group() as slow:
        slow.start_soon(threads.run, "acme", lambda: order.append(release.wait(5)), 60)
        await anyio.wait_all_tasks_blocked()
        threads.quick_seconds = 20
        slow.start_soon(threads.run, "globex", lambda: order.append(release.wait(5)), 60)
        await anyio.wait_all_tasks_blocked()
        release.set()
    threads.close()
    assert order[2:] == [True, True]


async def test_no_work_is_left_waiting():
    threads, done = Threads(3, 2), []
    with anyio.fail_after(20):
        async with anyio.create_task_group() as callers:
            for number in range(500):
                callers.start_soon(
                    threads.run, str(number % 7), lambda number=number: done.append(number), 60
                )
    threads.close()
    assert sorted(done) == list(range(500))


async def test_quick_work_that_comes_together_shares_a_thread_unless_some_of_it_hangs():
    threads, release = Threads(8, 8), threading.Event()
    threads.quick_seconds = 20
    used = await asyncio.gather(*(threads.run(str(n), threading.get_ident, 60) for n in range(5)))
    assert len(set(used)) == 1
    threads.quick_seconds = 0.001
    hung = asyncio.ensure_future(threads.run("acme", lambda: release.wait(20), 60))
    neighbour = asyncio.ensure_future(threads.run("globex", lambda: "answered", 60))
    assert await neighbour == "answered" and not hung.done()
    release.set()
    await hung
    threads.close()
