"""A source that is a JSON API: one request to the operator's URL, and only the listed fields of its reply.

The URL and the body hold names in braces. They are filled in so that no value can change what is asked.
"""

import re
import uuid
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal, Self
from urllib.parse import quote, unquote, urlsplit
from weakref import WeakValueDictionary

import anyio
from pydantic import AfterValidator, Field, JsonValue, model_validator

from inbounds_common.contract.tools import Json
from inbounds_common.errors import Finding
from inbounds_common.masking import names_a_secret
from inbounds_common.settings import is_in_the_clear
from inbounds_common.sources import MAX_FETCHED, BadArgument, Fetched, NotFound, Source, SourceSettings, Use
from inbounds_common.upstream import (
    Login,
    OAuth,
    Reply,
    SourceError,
    Tokens,
    Web,
    check_url,
    log,
    revealed,
    within,
    without_variables,
)

MAX_REPLY = 2_000_000  # bytes
REQUESTS_FOR_ONE = 16  # at once for one workspace, of the client's 100 connections
# 400 and 422 are how APIs answer an id of the wrong type, and 410 one that was deleted.
_NOT_FOUND = {400, 403, 404, 410, 422}
_GRAPHQL_NOT_FOUND = {"NOT_FOUND", "FORBIDDEN", "BAD_USER_INPUT"}
_INDEXES_THE_REPLY = re.compile(r"(?:^|[(@])\s*\[")  # as `[0].id` does
_PLACEHOLDER = re.compile(r"(?<!\$)\{(\+workspace|\w+)\}")
_ABSENT = object()


def _check_path(path: str, name: str = "it") -> str:
    import jmespath

    try:
        jmespath.compile(path)
    except jmespath.exceptions.JMESPathError:
        advice = "a key with a hyphen or a space needs double quotes"
        raise ValueError(f"{name} is not valid JMESPath; {advice}") from None
    return path


def listing(*required: str) -> AfterValidator:
    """Return a validator that requires a table of fields to have these names."""

    def check(fields: dict[str, str]) -> dict[str, str]:
        if missing := [name for name in required if name not in fields]:
            raise ValueError(f"must also list {', '.join(missing)}")
        return {name: _check_path(path, name) for name, path in fields.items()}

    return AfterValidator(check)


class ApiSettings(SourceSettings):
    kind: Literal["http"]
    """Read from a JSON API."""
    url: str
    method: Literal["GET", "POST"] = "GET"
    """`GET` or `POST`. Give only an address that reads."""
    body: dict[str, JsonValue] | None = Field(default=None, alias="json")
    """The body of a POST. A value that is just a name in braces, such as `"{workspace}"`, is filled in."""
    rows: Annotated[str, AfterValidator(_check_path)] | None = None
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
        """Return the names that a request holds. Raises ValueError if one is unknown or misplaced, or if a
        `required` or `optional` one is missing. An `optional` one must be easy to leave out."""
        known = {*required, *optional, *may_hold, "workspace"}
        body = {**(self.body or {}), "query": None} if self.is_graphql else self.body
        held = {*_names_in_url(self.url, known, optional), *_names_in_body(body, known)}
        if missing := [name for name in (*required, *optional) if name not in held]:
            raise ValueError(f"url or json must hold {{{missing[0]}}}")
        return held

    def leak(self) -> str | None:
        for url in (self.url, *(way.token_url for way in (self.oauth, self.login) if way)):
            with suppress(SourceError, ValueError):  # the first read reports an unset variable or a bad URL
                if is_in_the_clear(revealed(url)) and not self.accept_plain_http:
                    return (
                        "Records and credentials would cross the network unencrypted. Use https://, or set"
                        " accept_plain_http = true if you encrypt that network in some other way."
                    )
        for name, path in self.fields.items():
            if names_a_secret(path.strip('"')) and not names_a_secret(name):  # so it would not be masked
                return f"The field {name} is read from {path}, which looks like a secret. Leave it out."
        return None

    def source(self, use: Use) -> Source:
        return ApiSource(self, use)


class ApiSource(Source):
    def __init__(self, settings: ApiSettings, use: Use) -> None:
        self.fields = settings.fields
        self._settings, self._subject = settings, use.subject
        self._web = Web(MAX_REPLY)
        credentials = settings.oauth or settings.login
        self._sender = Tokens(credentials, self._web) if credentials else self._web
        self._shares: WeakValueDictionary[str, anyio.Semaphore] = WeakValueDictionary()

    async def fetch(self, workspace: str | None, values: Json) -> Fetched:
        url = self._settings.url
        for name, value in values.items():
            if f"{{{name}}}" in url.partition("?")[0] and (value is None or not is_one_segment(str(value))):
                raise BadArgument(
                    f"{name} cannot hold a slash or be only dots.", "Give it alone, not as a link."
                )
        if workspace and "workspace}" in url and not all(map(is_one_segment, workspace.split("/"))):
            return Fetched([])
        reply = await self._ask(workspace or "", values)
        found = self._rows_in(self._document_in(reply))
        rows = [
            {name: self._find(name, path, row) for name, path in self.fields.items()}
            for row in found[:MAX_FETCHED]
        ]
        return Fetched(rows, more=len(found) > MAX_FETCHED or 'rel="next"' in reply.headers.get("link", ""))

    async def check(self, arguments: Mapping[str, bool]) -> list[Finding]:
        """Ask with made-up values. An API that refuses a number for its form may take a UUID."""
        for value in ("0", str(uuid.uuid4())):
            made_up = {name: value if required else None for name, required in arguments.items()}
            try:
                self._document_in(await self._ask("0", made_up))
            except NotFound as error:
                if error.is_a_page or (error.status not in (200, 404) and "job_id" in arguments):
                    detail = (
                        f"The API answers HTTP {error.status} to made-up values, where a 404 in JSON was expected."
                        " If it does so for real ones, nothing can be read."
                    )
                    doubt = Finding(self._subject, "warning", detail, error.remedy)
                    continue
            detail = (
                "The API answers. Only a real job can prove the path and fields: run `inbounds selftest`."
            )
            return [Finding(self._subject, "ok", detail)]
        return [doubt]

    async def aclose(self) -> None:
        await self._web.aclose()

    async def _ask(self, workspace: str, values: Json) -> Reply:
        settings = self._settings
        url = fill_url(revealed(settings.url), workspace, values)
        headers = {name: revealed(value) for name, value in settings.headers.items()}
        if (body := _fill_body(settings.body, {**values, "workspace": workspace})) is _ABSENT:
            body = {}
        share = self._shares.setdefault(workspace, anyio.Semaphore(REQUESTS_FOR_ONE, fast_acquire=True))
        with within(settings.timeout_seconds):
            async with share:
                return await self._sender.send("The API", settings.method, url, headers, json=body)

    def _document_in(self, reply: Reply) -> Any:
        if reply.status in _NOT_FOUND and not reply.rate_limited:
            is_json = reply.body is not None and reply.body.lstrip(b"\xef\xbb\xbf \t\r\n")[:1] in b'{["'
            raise NotFound(f"The API answered HTTP {reply.status}.", reply.status, is_a_page=not is_json)
        document = reply.json()
        if self._settings.is_graphql and isinstance(document, dict) and document.get("errors"):
            # GraphQL reports every fault with HTTP 200, and puts null where the data would be.
            codes = self._find("errors", "errors[].not_null(extensions.code, type, 'none')", document) or [""]
            if all(str(code).upper() in _GRAPHQL_NOT_FOUND for code in codes):
                raise NotFound("The GraphQL API found nothing that we may read.")
            raise SourceError("The GraphQL API answered with errors.", "Try the query in its own console.")
        return document

    def _rows_in(self, document: Any) -> list[Any]:
        if self._settings.rows is None:
            if document != [] and any(map(_INDEXES_THE_REPLY.search, self.fields.values())):
                return [document]
        elif (document := self._find("rows", self._settings.rows, document)) is None:
            raise NotFound("The reply has nothing where `rows` says.")
        elif not isinstance(document, list | dict):
            raise SourceError("The reply has no list where `rows` says.", "Set `rows` to its JMESPath.")
        return document if isinstance(document, list) else [document]

    def _find(self, name: str, path: str, document: object) -> Any:
        import jmespath

        try:
            return jmespath.search(path, document)
        except (ValueError, TypeError, ArithmeticError, RecursionError) as error:  # its text quotes the reply
            log.warning(
                "%s: the path of %s does not fit a reply (%s).", self._subject, name, type(error).__name__
            )
            return None


def _names_in_url(template: str, known: set[str], optional: Collection[str]) -> set[str]:
    try:
        shape = without_variables(check_url(template))
    except ValueError as error:
        raise ValueError(f"url {error}") from None
    held = {name.removeprefix("+") for name in _PLACEHOLDER.findall(shape)}
    if held - known or re.search(r"[{}#]", _PLACEHOLDER.sub("", shape)):
        names = ", ".join(f"{{{name}}}" for name in sorted(known))
        raise ValueError(f"url may hold {names} and {{+workspace}}, but no other braces and no #")
    if "{" in urlsplit(shape).netloc:
        raise ValueError("url must have a fixed host, since credentials are sent to it")
    for name in optional:
        if f"{{{name}}}" in _leaving_out(shape, [name]):
            example = f"?{name}={{{name}}}"
            raise ValueError(f"url may hold the optional {name} only as a whole parameter, as in {example}")
    return held


def _names_in_body(template: object, known: set[str]) -> Iterator[str]:
    if isinstance(template, dict) and any(map(_PLACEHOLDER.search, template)):
        raise ValueError("json may hold names in braces only as values, not as keys")
    if isinstance(template, dict | list):
        for item in template.values() if isinstance(template, dict) else template:
            yield from _names_in_body(item, known)
    elif whole := _PLACEHOLDER.fullmatch(str(template)):
        if whole[1] not in known:
            raise ValueError(f"json holds {whole[0]}, which is none of: {', '.join(sorted(known))}")
        yield whole[1]
    elif spliced := sorted(known.intersection(_PLACEHOLDER.findall(str(template)))):
        raise ValueError(
            f'json may hold {{{spliced[0]}}} only as a whole value, as in id = "{{{spliced[0]}}}", and never'
            " inside other text. For GraphQL, put it in `variables`"
        )


def _fill_body(template: object, values: Json) -> object:
    """Fill in a body. A value of None is left out, and so is a list or table that held nothing else."""
    if isinstance(template, str):
        if name := _PLACEHOLDER.fullmatch(template):
            return _ABSENT if values[name[1]] is None else values[name[1]]
        return revealed(template) if "${" in template else template
    if template and isinstance(template, dict):
        items = ((key, _fill_body(item, values)) for key, item in template.items())
        return {key: item for key, item in items if item is not _ABSENT} or _ABSENT
    if template and isinstance(template, list):
        return [item for one in template if (item := _fill_body(one, values)) is not _ABSENT] or _ABSENT
    return template


def fill_url(template: str, workspace: str, values: Json) -> str:
    """Fill in a URL, leaving out any parameter whose value is None."""
    filled = {"workspace": quote(workspace, ""), "+workspace": quote(workspace)}
    for name, value in values.items():
        filled.setdefault(name, str(value).lower() if isinstance(value, bool) else quote(str(value), ""))
    template = _leaving_out(template, [name for name, value in values.items() if value is None])
    return _PLACEHOLDER.sub(lambda match: filled.get(match[1], match[0]), template)


def is_one_segment(text: str) -> bool:
    """Whether a value stays one path segment. Escaping is not enough: many proxies decode before routing."""
    decoded = unquote(text)
    return decoded.partition(";")[0].strip(". ") != "" and not re.search(r"[/\\]", decoded)


def _leaving_out(template: str, absent: Collection[str]) -> str:
    """Remove each parameter whose whole value is one of the `absent` names."""
    path, _, query = template.partition("?")
    kept = [
        part
        for part in query.split("&")
        if not any(re.fullmatch(rf"[^={{}}]+=\{{{name}\}}", part) for name in absent)
    ]
    return f"{path}?{'&'.join(kept)}" if any(kept) else path
