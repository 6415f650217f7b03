"""The workspace that a form names."""

from difflib import get_close_matches

from inbounds_common.contract.grants import EVERY_WORKSPACE, NO_CUSTOMER
from inbounds_common.contract.tools import check_label
from inbounds_common.database import Transaction
from inbounds_common.errors import InboundsError
from inbounds_desk.web.access import has_tasks, workspaces_of
from inbounds_desk.web.visits import Visit


class UnknownWorkspace(InboundsError):
    """It may be a new customer's, so the same form is taken if it is sent again."""

    def __init__(self, workspace: str, known: list[str]) -> None:
        by_folded = {name.casefold(): name for name in known}
        likely = [by_folded[name] for name in get_close_matches(workspace.casefold(), by_folded, 1)]
        question = f" Did you mean “{likely[0]}”?" if likely else ""
        super().__init__(
            f"No task or organisation has the workspace “{workspace}”.{question} "
            "Correct it or, if it is right, send it again."
        )
        self.workspace = workspace


def choices(tx: Transaction, visit: Visit) -> list[str]:
    names = set(workspaces_of(tx, visit.person))
    if visit.person.covers(EVERY_WORKSPACE):
        for listed in visit.desk.runtime.settings.tickets.organizations.values():
            names.update([listed] if isinstance(listed, str) else listed)
        names.add(NO_CUSTOMER)
    return sorted(names, key=lambda name: (name == NO_CUSTOMER, name))


def picked(tx: Transaction, visit: Visit, offered: tuple[str, ...] = ()) -> str:
    if not (workspace := visit.field("workspace").strip()):
        raise InboundsError("Pick a workspace.")
    if not visit.person.covers(check_label(workspace)):
        raise InboundsError(f"The workspace {workspace} is not one of yours.")
    known = choices(tx, visit)
    if workspace in (*known, *offered, visit.field("confirmed")) or has_tasks(tx, workspace):
        return workspace
    if visit.desk.lookup.knows(workspace):
        return workspace
    raise UnknownWorkspace(workspace, known)
