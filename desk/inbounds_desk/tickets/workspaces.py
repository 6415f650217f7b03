"""Find a ticket's workspace from the operator's column or lookup, and never from its text or sender."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing

import anyio
from cachetools import TTLCache

from inbounds_client.settings.desk import CUSTOMER_FIELDS, CustomerSource, LookupFile, TicketSettings
from inbounds_common.contract.grants import NO_CUSTOMER
from inbounds_common.errors import Finding, InboundsError
from inbounds_common.sources import BadArgument, NotFound, Unsuitable, open_source
from inbounds_common.text import one_line
from inbounds_common.upstream import SourceError
from inbounds_desk.tickets.incoming import BadInput, Incoming, Unreadable, text_of
from inbounds_desk.tickets.records import exact_id, find_table, organization_id

FRESH_SECONDS = 10  # so that a batch of tickets does not ask once for each
Pairs = list[tuple[str, str]]  # an organisation, and one of its workspaces

_SUBJECT = "ticket lookup"
_REMEDY = "Check [tickets.lookup] in the config."


class WorkspaceLookup:
    def __init__(self, settings: TicketSettings) -> None:
        self._settings = settings
        self._loaded: tuple[object, dict[str, set[str]]] | None = None
        self._answers: TTLCache[str | None, Pairs] = TTLCache(10_000, FRESH_SECONDS)
        self._asking = threading.Lock()

    def candidates(self, incoming: Incoming, given: str | None = None) -> list[str]:
        """Return a ticket's possible workspaces. Unless there is exactly one, a person picks. `given` is a
        person's choice for a whole file. A ticket that names another customer is not bound to it. Raises
        InboundsError if the lookup file is needed and broken: half a lookup could bind wrongly."""
        if given:
            return [given] if given == NO_CUSTOMER else [*self._others(incoming, given), given]
        if self._settings.no_customer and not (incoming.organization or incoming.workspace):
            return [NO_CUSTOMER]
        listed = self._listed(incoming.organization)
        if incoming.workspace is None:
            return sorted(listed)
        return [incoming.workspace] if incoming.workspace in listed else [incoming.workspace, *sorted(listed)]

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
            if not workspaces and not isinstance(self._settings.lookup, LookupFile | None):
                self._workspaces("0")  # it may answer for only one organisation at a time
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
        """The workspaces of each organisation. With one named, the others may be left out. It blocks.

        An organisation that was not found is asked for again, so a new customer is known at once.
        """
        lookup = self._settings.lookup
        with self._asking:
            if not isinstance(lookup, LookupFile | None):
                if not (pairs := self._answers.get(organization)):
                    with ThreadPoolExecutor(1) as thread:  # the caller's thread may already run an event loop
                        pairs = thread.submit(anyio.run, _source_pairs, lookup, organization).result()
                    self._answers[organization] = pairs
                return _index(self._settings.pairs + pairs)
            try:  # a desk runs for days, so the file is read again whenever it changes
                status = lookup and lookup.path.stat()
                version = status and (status.st_mtime_ns, status.st_size)
                if not self._loaded or self._loaded[0] != version:
                    self._loaded = (
                        version,
                        _index(self._settings.pairs + (_file_pairs(lookup) if lookup else [])),
                    )
            except OSError as error:
                raise InboundsError(
                    f"The lookup {error.filename} cannot be read: {error.strerror}."
                ) from None
            return self._loaded[1]


def _index(pairs: Pairs) -> dict[str, set[str]]:
    workspaces: dict[str, set[str]] = {}
    for organization, workspace in pairs:
        if organization and (workspace := one_line(workspace)):
            workspaces.setdefault(organization_id(organization), set()).add(workspace)
    return workspaces


async def _source_pairs(lookup: CustomerSource, organization: str | None) -> Pairs:
    """Ask the firm's own system about one organisation, or about all that it lists."""
    async with aclosing(open_source(lookup, lookup.folder, "[tickets.lookup]", CUSTOMER_FIELDS)) as source:
        try:
            fetched = await source.fetch(None, {"organization_id": organization})
        except (NotFound, Unsuitable, BadArgument):
            return []
        except SourceError as error:
            raise InboundsError(f"[tickets.lookup] cannot be read. {error}") from None
    if not all(name in row for row in fetched.rows for name in CUSTOMER_FIELDS):
        raise InboundsError("[tickets.lookup] must give organization_id and workspace_id in each row.")
    if organization and fetched.more:  # half a list could bind a ticket to the wrong one of two workspaces
        raise InboundsError("[tickets.lookup] gave too many rows. Make it filter by organization_id.")
    rows = ([row[name] for name in CUSTOMER_FIELDS] for row in fetched.rows)
    pairs = [(organization_id(str(a)), str(b)) for a, b in rows if a is not None and b is not None]
    return [pair for pair in pairs if organization in (None, pair[0])]


def _file_pairs(lookup: LookupFile) -> Pairs:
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
