"""The kinds of verified caller. Only authentication makes them."""

from dataclasses import dataclass

from inbounds_common.contract.grants import EVERY_WORKSPACE

CUSTOMER_LOGIN = "oidc:"  # before the subject of a customer's token, to make its name


@dataclass(frozen=True, kw_only=True)
class Identity:
    name: str  # the audit log's `who`
    key_id: str | None = None  # None for an OIDC token, or a command run where the data is
    signed_in_at: float | None = None  # set for an OIDC token


@dataclass(frozen=True, kw_only=True)
class GrantHolder(Identity):
    """A caller that holds the token of one grant."""

    grant_id: str
    workspace: str


@dataclass(frozen=True, kw_only=True)
class WorkspaceHost(Identity):
    """A host that serves one workspace. Callers with the same name share one grant at a time."""

    workspace: str
    attempts: int | None = None
    seconds: float | None = None


@dataclass(frozen=True, kw_only=True)
class Person(Identity):
    workspaces: tuple[str, ...]

    def covers(self, workspace: str) -> bool:
        return EVERY_WORKSPACE in self.workspaces or workspace in self.workspaces


class Seat(Person):
    """An employee's host. It uses the grant that the operator of the same name last opened."""


class Operator(Person):
    """A person who opens and closes grants, and cannot call tools."""


class Publisher(Person):
    """A person who adds skills and chooses their defaults, and can do nothing else."""


Caller = GrantHolder | WorkspaceHost | Seat | Operator | Publisher
