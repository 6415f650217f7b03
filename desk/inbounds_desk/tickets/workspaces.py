"""Whose ticket it is. Only the operator's column and lookup have a say: never the text or the sender."""

from inbounds_client.settings.desk import LookupFile, TicketSettings
from inbounds_common.contract.grants import NO_CUSTOMER
from inbounds_common.errors import InboundsError
from inbounds_common.health import Finding
from inbounds_common.text import one_line
from inbounds_desk.tickets.customers import Customers
from inbounds_desk.tickets.fields import exact_id
from inbounds_desk.tickets.incoming import BadInput, Incoming, Unreadable
from inbounds_desk.tickets.records import organization_id
from inbounds_desk.tickets.tables import find_table
from inbounds_desk.tickets.text import text_of

_SUBJECT = "ticket lookup"
_REMEDY = "Check [tickets.lookup] in the config."


class WorkspaceLookup:
    def __init__(self, settings: TicketSettings) -> None:
        self._settings = settings
        lookup = settings.lookup
        self._file = lookup if isinstance(lookup, LookupFile) else None
        self._customers = Customers(lookup) if lookup and not isinstance(lookup, LookupFile) else None
        self._loaded: tuple[object, dict[str, set[str]]] | None = None

    def candidates(self, incoming: Incoming, given: str | None = None) -> list[str]:
        """Exactly one binds the ticket. With none or several, a person picks.

        `given` is a person's choice for a whole file. A ticket that names another customer is not bound to it.
        Raises InboundsError if the lookup file is needed and broken: half a lookup could bind wrongly.
        """
        if given:
            return [given] if given == NO_CUSTOMER else [*self._others(incoming, given), given]
        if self._settings.no_customer and not (incoming.organization or incoming.workspace):
            return [NO_CUSTOMER]
        listed = self._listed(incoming.organization)
        if incoming.workspace is None:
            return sorted(listed)
        if incoming.workspace in listed:
            return [incoming.workspace]
        return [incoming.workspace, *sorted(listed)]

    @property
    def is_configured(self) -> bool:
        return bool(self._settings.organizations or self._settings.lookup or self._settings.no_customer)

    def refuse_others(self, incoming: Incoming, given: str) -> None:
        if others := self.candidates(incoming, given)[:-1]:
            raise InboundsError(f"{incoming.origin} belongs to {' or '.join(others)}, and not to {given}.")

    def _others(self, incoming: Incoming, given: str) -> list[str]:
        """The workspaces besides `given` that a ticket names as its own."""
        organization, workspace = incoming.named
        listed = self._listed(organization)
        others = [] if given in listed else sorted(listed)
        if workspace and workspace.casefold() != given.casefold() and workspace not in others:
            # A column that nobody configured may hold a display name.
            is_id = incoming.workspace or self.knows(workspace) or not (" " in workspace or listed)
            others += [workspace] if is_id else []
        return others

    def _listed(self, organization: str | None) -> set[str]:
        return self._workspaces(organization).get(organization, set()) if organization else set()

    def known(self) -> set[str]:
        return set().union(*self._workspaces().values())

    def knows(self, workspace: str) -> bool:
        return workspace in self.known()

    def check(self) -> list[Finding]:
        if not self._settings.organizations and not self._settings.lookup:
            return []
        try:
            workspaces = self._workspaces()
            if self._customers and not workspaces:  # it may answer for only one organisation at a time
                self._customers.pairs("0")
                return [Finding(_SUBJECT, "ok", "It answers, and is asked for each ticket's organisation.")]
        except InboundsError as error:
            return [Finding(_SUBJECT, "fault", str(error), _REMEDY)]
        if not workspaces:
            return [Finding(_SUBJECT, "warning", "No organisation has a workspace.", _REMEDY)]
        several = sum(len(listed) > 1 for listed in workspaces.values())
        detail = f"Organisations with a workspace: {len(workspaces)}."
        if several:
            detail += f" With several, where a person picks: {several}."
        return [Finding(_SUBJECT, "ok", detail)]

    def _workspaces(self, organization: str | None = None) -> dict[str, set[str]]:
        """The workspaces of each organisation. With one named, the others may be left out."""
        if self._customers:
            return _index(self._inline_pairs() + self._customers.pairs(organization))
        lookup = self._file  # a desk runs for days, so the file is read again whenever it changes
        try:
            status = lookup.path.stat() if lookup else None
            version = (status.st_mtime_ns, status.st_size) if status else None
            if self._loaded is None or self._loaded[0] != version:
                self._loaded = version, _index(self._inline_pairs() + (_file_pairs(lookup) if lookup else []))
        except OSError as error:
            raise InboundsError(f"The lookup {error.filename} cannot be read: {error.strerror}.") from None
        return self._loaded[1]

    def _inline_pairs(self) -> list[tuple[str, str]]:
        return [
            (organization, workspace)
            for organization, listed in self._settings.organizations.items()
            for workspace in ([listed] if isinstance(listed, str) else listed)
        ]


def _index(pairs: list[tuple[str, str]]) -> dict[str, set[str]]:
    workspaces: dict[str, set[str]] = {}
    for organization, workspace in pairs:
        if organization and (workspace := one_line(workspace)):
            workspaces.setdefault(organization_id(organization), set()).add(workspace)
    return workspaces


def _file_pairs(lookup: LookupFile) -> list[tuple[str, str]]:
    origin, columns = str(lookup.path), (lookup.organization_column, lookup.workspace_column)
    pairs = []
    try:
        table = find_table(text_of(lookup.path.read_bytes(), lookup.encoding), columns)
        for column in columns:
            table.require(column)
        for row in table.rows(str(lookup.path)):
            if isinstance(row, Unreadable):
                origin = row.origin
                raise BadInput(row.cause)
            origin, cells = row
            pairs.append((exact_id(cells.text(columns[0])), exact_id(cells.text(columns[1]))))
    except BadInput as error:
        cause = str(error).replace("--encoding cp1252", 'encoding = "cp1252"')
        raise InboundsError(f"The lookup {origin}: {cause}") from None
    return pairs
