"""The parts of the config that say how to reach an outside system."""

import re
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator

from inbounds_common.settings import Section


def check_url(url: str) -> str:
    """Raises ValueError unless this is a web address, as far as can be told without the environment."""
    try:
        parts = urlsplit(without_variables(url))
    except ValueError:  # its text quotes the URL
        raise ValueError("is not a valid URL") from None
    if parts.scheme not in ("http", "https") or not parts.netloc:
        raise ValueError("must start with https:// or http:// and a host")
    return url


def without_variables(url: str) -> str:
    return re.sub(r"\$\{\w+\}", lambda match: "x" if match.start() else "https://x", url)


Url = Annotated[str, AfterValidator(check_url)]


class OAuth(Section):
    token_url: Url
    """Where to ask for a token with the client credentials grant."""
    client_id: str
    """The client's id."""
    client_secret: str
    """The client's secret, written `${NAME}`."""
    scope: str | None = None
    """The scopes to ask for, separated by spaces."""
    audience: str | None = None
    """The API to ask for, if the provider needs one."""
    secret_in: Literal["header", "body", "json"] = "header"
    """How the provider takes the id and secret: by HTTP Basic, in the form, or with the whole request as JSON."""


class Login(Section):
    token_url: Url
    """Where to post the name and password as JSON for an `access_token`, as Airflow 3 does."""
    username: str
    """The name of a user who can only read."""
    password: str
    """That user's password, written `${NAME}`."""
