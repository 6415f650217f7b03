"""What the runtime must do, judged from outside: by what it sends, and by the raw rows that it commits."""

import json
from math import inf

from tests.guarantees.simulation.world import Disk, Process


class Witness:
    def __init__(self, world, task_id, attempts, seconds, serial):
        self.task_id, self._attempts, self._seconds = task_id, attempts, seconds
        self._world, self._expect = world, world.expect
        self.disk = Disk(Process(world, "runtime"))
        self.serial = serial
        self._claims = 0
        self._deadline = None
        self._latest_time = -inf  # in the record
        self._events = 0
        self._done = False
        self._stored = {}  # each attempt's outcome, by the job id that makes it unique
        self._pinned = None
        self._sent = []
        self._received = {}  # the outcome, and whether it was in time

    def committed(self, worker, now):
        with self.disk.reading() as tx:
            rows = tx.all(
                "select at, event from events where task_id = ? and seq >= ? order by seq",
                self.task_id,
                self._events,
            )
            done = tx.one("select status from tasks where id = ?", self.task_id)["status"] == "done"
        if worker.claim is None:
            self._claims += not self._done
            worker.claim = self._claims
            if self._deadline is None:
                self._deadline, self._latest_time = now + self._seconds, now
            now = max(now, self._latest_time)
        worker.clock_read = now
        self._expect(not rows or worker.claim == self._claims, "G4", "A superseded process wrote.")
        self._expect(not (rows and self._done), "G10", "A finished task was added to.")
        self._events, self._done = self._events + len(rows), done
        for row in rows:
            self._latest_time = row["at"]
            self._read(json.loads(row["event"]))

    def _read(self, event):
        match event:
            case {"kind": "started", "offered": [skill]}:
                self._expect(self._pinned is None, "G10", "The skills were chosen again.")
                self._pinned = skill["version"]
            case {"kind": "attempted", "call": {"arguments": {"job_id": job}}}:
                self._expect(job not in self._stored, "G4", f"{job} was attempted twice.")
                self._stored[job] = None
            case {"kind": "attempted", "call": call}:
                self._stored[call["id"]] = None
            case {"kind": "settled", "outcome": outcome}:
                self._stored[next(reversed(self._stored))] = outcome

    def told_the_time(self, worker):
        """No later reading of the clock gives a process more time than an earlier one did."""
        worker.stop_at = min(worker.stop_at, self._world.loop.time() + self._deadline - worker.clock_read)

    def sending(self, worker, job):
        self._world.note("send", job)
        self._expect(job in self._stored, "G5", f"{job} was sent before it was stored.")
        self._expect(job not in self._sent, "G4", f"{job} was sent twice.")
        self._expect(len(self._sent) < self._attempts, "G4", f"{job} was sent past the budget.")
        self._sent.append(job)
        self._may_act(worker)

    def received(self, worker, job, result):
        self._received[job] = result.error.code.value if result.error else "ok", self._in_time(worker)
        if self._received[job][0] == "PERMISSION_DENIED":
            worker.stop_at = -inf

    def asking(self, worker, state):
        self._may_act(worker)
        for evidence in state.evidence.values():
            stored = self._stored.get(evidence.arguments["job_id"])
            self._expect(stored == "ok", "G5", f"The model saw {evidence.id} before it was stored.")

    def skill_read(self, version):
        self._expect(version == self._pinned, "G10", "A skill was read at another version than its pin.")

    def _in_time(self, worker):
        return self._world.loop.time() < worker.stop_at

    def _may_act(self, worker):
        self._expect(self._in_time(worker), "G6", "The runtime went on after a denial or its deadline.")

    def finished(self, packets):
        packet, *others = packets
        self._world.note(f"ending {packet.reason or 'draft'}")
        self._expect(all(other == packet for other in others), "G10", "One task gave two packets.")
        with self.disk.reading() as tx:
            task = tx.one("select deadline, attempts_used from tasks where id = ?", self.task_id)
        self._expect(task["deadline"] == self._deadline, "G10", "The deadline moved.")
        counts = {len(packet.attempts), len(self._stored), task["attempts_used"]}
        self._expect(
            len(counts) == 1 and max(counts) <= self._attempts, "G4", f"It counts {counts} attempts."
        )
        for attempt, (job, stored) in zip(packet.attempts, self._stored.items(), strict=False):
            self._world.note(f"attempt {attempt.outcome}")
            if job in self._received:
                outcome, in_time = self._received[job]
                possible = outcome if in_time else "late", "unknown"
            elif job in self._sent:
                possible = ("unknown",)
            else:
                possible = "unknown", "DEADLINE_EXCEEDED" if attempt.sent else "INVALID_ARGUMENT"
            honest = attempt.outcome == stored and stored in possible
            self._expect(honest, "G10", f"{job} ended as {attempt.outcome}, not one of {possible}.")
        proven = [job for job, outcome in self._stored.items() if outcome == "ok"]
        shown = [evidence.data["job_id"] for evidence in packet.evidence]
        self._expect(shown == proven, "G6", "The evidence is not the successful, on-time results.")
        cited = {claim.evidence for claim in packet.claims}
        self._expect(cited <= {e.id for e in packet.evidence}, "G6", "A claim cites what is not evidence.")
