"""What a customer's new message takes from the earlier tasks on its ticket. All are in one workspace."""

from inbounds_client.state import ledger
from inbounds_client.state.packet import Packet
from inbounds_client.state.task_row import TaskRow
from inbounds_client.state.ticket import Ticket
from inbounds_client.state.view import shorten
from inbounds_common.database import Transaction
from inbounds_common.drafts.evidence import passages
from inbounds_common.text import one_line

MOST_EARLIER_TASKS = 20
_LONGEST_MESSAGE = 10_000
_TASKS_WITH_EVIDENCE, _MOST_FINDINGS, _LONGEST_FINDING = 3, 10, 300


def carry_over(tx: Transaction, task: TaskRow) -> None:
    """Add the thread's history to a task as it starts, so that it has replies accepted while it waited.
    Earlier evidence becomes a summary, which a model can read and no claim can cite."""
    ticket = ledger.ticket_of(tx, task, alone=True)
    history: list[str] = []
    findings: list[str] = []
    known = one_line(f"{ticket.history} {ticket.body}")  # a fetched conversation has the messages already
    sql = "select * from tasks where thread = ? and number < ? order by number desc limit ?"
    for row in map(ledger.task_row, reversed(tx.all(sql, task.thread, task.number, MOST_EARLIER_TASKS))):
        said = ledger.ticket_of(tx, row, alone=True)
        if said.body == ticket.body:  # this task repeats that one
            continue
        accepted = tx.one("select reply from accepted_replies where task_id = ?", row.id)
        reply = accepted["reply"] if accepted else ""
        for heading, text in (("", said.history), ("Customer:\n", said.body), ("Support:\n", reply)):
            if f" {(words := one_line(text))} " not in f" {known} " and words:
                cut = " […]" if len(text) > _LONGEST_MESSAGE else ""
                history.append(f"{heading}{text[:_LONGEST_MESSAGE]}{cut}")
                known += f" {words}"
        if stored := tx.one("select packet from packets where task_id = ?", row.id):
            findings += _findings(Packet.model_validate_json(stored["packet"]))
    carried = Ticket(
        body="", history="\n\n".join(history), earlier_findings=tuple(findings[-_TASKS_WITH_EVIDENCE:])
    )
    tx.execute("update tickets set earlier = ? where task_id = ?", carried.model_dump_json(), task.id)


def _findings(packet: Packet) -> list[str]:
    """Summarise a packet for the next reply's writer, without staff text or a model's words (G11)."""
    heading = (
        f"{packet.task_id} found this at {packet.finished_at}. It may have changed: read it again to cite it."
    )
    found = [p for e in packet.evidence if e.is_from_firm for p in passages(e) if not p.staff_only]
    lines = list(dict.fromkeys(shorten(p.title or p.text, _LONGEST_FINDING) for p in found))[:_MOST_FINDINGS]
    return ["\n- ".join([heading, *lines])] if lines else []
