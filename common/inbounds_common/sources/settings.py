"""The keys that say how to reach a database or a JSON API."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from inbounds_common.settings import Section
from inbounds_common.upstream.settings import Login, OAuth


def check_path(path: str, name: str = "it") -> str:
    import jmespath

    try:
        jmespath.compile(path)
    except jmespath.exceptions.JMESPathError:
        raise ValueError(
            f"{name} is not valid JMESPath; a key with a hyphen or a space needs double quotes"
        ) from None
    return path


def listing(*required: str) -> AfterValidator:
    """The check of a table of fields that must have these."""

    def check(fields: dict[str, str]) -> dict[str, str]:
        if missing := [name for name in required if name not in fields]:
            raise ValueError(f"must also list {', '.join(missing)}")
        return {name: check_path(path, name) for name, path in fields.items()}

    return AfterValidator(check)


class SqlSettings(Section):
    kind: Literal["sql"]
    """Read from a database."""
    url: str = Field(min_length=1)
    """A SQLAlchemy URL, such as `sqlite:///jobs.db` or `postgresql://reader:${PASSWORD}@host/app`."""
    query: str
    timeout_seconds: float = Field(default=5, gt=0, le=10)
    """How long the query may run before the database stops it."""


class ApiSettings(Section):
    kind: Literal["http"]
    """Read from a JSON API."""
    url: str
    rows: Annotated[str, AfterValidator(check_path)] | None = None
    """A JMESPath to the rows in the reply. By default the reply is the one row."""
    fields: dict[str, str]
    headers: dict[str, str] = Field(default_factory=dict)
    """Sent with each request, such as `{ Authorization = "Bearer ${JOBS_TOKEN}" }`."""
    oauth: OAuth | None = None
    """Get a bearer token with OAuth client credentials."""
    login: Login | None = None
    """Get a bearer token with a name and password."""
    timeout_seconds: float = Field(default=5, gt=0, le=10)
    """How long a read may take, from asking for a token to the last byte."""

    @model_validator(mode="after")
    def _one_credential(self) -> Self:
        by_header = any(name.lower() == "authorization" for name in self.headers)
        if sum(map(bool, (by_header, self.oauth, self.login))) > 1:
            raise ValueError("give only one of oauth, login and an Authorization header")
        return self
