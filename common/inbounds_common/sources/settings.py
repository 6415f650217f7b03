"""The keys that say how to reach each kind of source: a database, a JSON API or a Python function."""

import re
from collections.abc import Collection
from contextlib import suppress
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, JsonValue, model_validator

from inbounds_common.errors import InboundsError
from inbounds_common.masking import names_a_secret
from inbounds_common.settings import Section, is_loopback, reveal
from inbounds_common.sources.queries import echoes_workspace
from inbounds_common.sources.templates import names_in_body, names_in_url
from inbounds_common.upstream import Login, OAuth


def _check_path(path: str, name: str = "it") -> str:
    import jmespath

    try:
        jmespath.compile(path)
    except jmespath.exceptions.JMESPathError:
        raise ValueError(
            f"{name} is not valid JMESPath; a key with a hyphen or a space needs double quotes"
        ) from None
    return path


def _check_function(function: str) -> str:
    if not re.fullmatch(r"[\w-]+(\.\w+)*:\w+", function) or ".py:" in function:
        raise ValueError('write it as "module:name", such as "firm:read_job" for read_job in firm.py')
    return function


JmesPath = Annotated[str, AfterValidator(_check_path)]
Function = Annotated[str, AfterValidator(_check_function)]


def listing(*required: str) -> AfterValidator:
    """Return a validator that requires a table of fields to have these names."""

    def check(fields: dict[str, str]) -> dict[str, str]:
        if missing := [name for name in required if name not in fields]:
            raise ValueError(f"must also list {', '.join(missing)}")
        return {name: _check_path(path, name) for name, path in fields.items()}

    return AfterValidator(check)


class SourceSettings(Section):
    def leak(self) -> str | None:
        """Describe any known leak in these settings, and its fix. A leaky source is never opened."""
        return None


class SqlSettings(SourceSettings):
    kind: Literal["sql"]
    """Read from a database."""
    url: str = Field(min_length=1)
    """Such as `sqlite:///jobs.db` or `postgresql://reader:${PASSWORD}@host/app`, or a SQLAlchemy URL."""
    query: str
    workspace_setting: str | None = Field(default=None, pattern=r"^\w+(\.\w+)+$")
    """A PostgreSQL setting, such as `app.workspace`, that holds the workspace for a row-level policy."""
    timeout_seconds: float = Field(default=5, gt=0, le=10)
    """How long the query may run before the database stops it."""

    def leak(self) -> str | None:
        if echoes_workspace(self.query):
            return (
                "The query gives :workspace back as workspace_id, so any customer's row would pass as the"
                " caller's. Select the row's own workspace column instead."
            )
        return None


class ApiSettings(SourceSettings):
    kind: Literal["http"]
    """Read from a JSON API."""
    url: str
    method: Literal["GET", "POST"] = "GET"
    """`GET` or `POST`. Give only an address that reads."""
    body: dict[str, JsonValue] | None = Field(default=None, alias="json")
    """The body of a POST. A value that is just a name in braces, such as `"{workspace}"`, is filled in."""
    rows: JmesPath | None = None
    """A JMESPath to the list or object in the reply that holds the answer. By default it is the whole reply."""
    fields: dict[str, str]
    headers: dict[str, str] = Field(default_factory=dict)
    """Sent with each request, such as `{ Authorization = "Bearer ${JOBS_TOKEN}" }`."""
    oauth: OAuth | None = None
    """Get a bearer token with OAuth client credentials."""
    login: Login | None = None
    """Get a bearer token with a name and password."""
    accept_plain_http: bool = False
    """Allow `http://` to another machine, on a network that you encrypt in some other way."""
    timeout_seconds: float = Field(default=5, gt=0, le=10)
    """How long a read may take, from asking for a token to the last byte."""

    @model_validator(mode="after")
    def _agree(self) -> Self:
        by_header = any(name.lower() == "authorization" for name in self.headers)
        if sum(map(bool, (by_header, self.oauth, self.login))) > 1:
            raise ValueError("give only one of oauth, login and an Authorization header")
        if self.body is not None and self.method != "POST":
            raise ValueError('json needs method = "POST"')
        return self

    @property
    def is_graphql(self) -> bool:
        return self.body is not None and isinstance(self.body.get("query"), str) and "variables" in self.body

    def placeholders(
        self, required: Collection[str], optional: Collection[str] = (), may_hold: Collection[str] = ()
    ) -> set[str]:
        """The names that a request holds. Raises ValueError if a required one is missing or one is misplaced."""
        allowed = [*required, *optional, *may_hold]
        values = {**(self.body or {}), "query": None} if self.is_graphql else self.body
        held = names_in_url(self.url, allowed, optional) | names_in_body(values, allowed)
        if missing := [name for name in required if name not in held]:
            raise ValueError(f"url or json must hold {{{missing[0]}}}")
        return held

    def leak(self) -> str | None:
        for url in (self.url, *(way.token_url for way in (self.oauth, self.login) if way)):
            with suppress(InboundsError, ValueError):  # the first read reports an unset variable or a bad URL
                parts = urlsplit(reveal(url).strip())
                if parts.scheme == "http" and not (is_loopback(parts.hostname) or self.accept_plain_http):
                    return (
                        "Records and credentials would cross the network unencrypted. Use https://, or set"
                        " accept_plain_http = true if you encrypt that network in some other way."
                    )
        for name, path in self.fields.items():
            if names_a_secret(path.strip('"')) and not names_a_secret(name):  # so it would not be masked
                return f"The field {name} is read from {path}, which looks like a secret. Leave it out."
        return None


class PythonSettings(SourceSettings):
    kind: Literal["python"]
    """Call a function of your own."""
    function: Function
    """`module:name`, in a file beside the config or in an installed package."""
    timeout_seconds: float = Field(default=5, gt=0, le=10)
    """How long to wait for it."""
