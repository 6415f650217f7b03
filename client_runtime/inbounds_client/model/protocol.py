"""What a model is given and gives back, and what all the models behind a provider's API share."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import anyio
import httpx2

from inbounds_client.state.events import Fault, ToolSpec, Turn, UserMessage
from inbounds_client.state.state import State
from inbounds_common.http import retry_after
from inbounds_common.text import one_line


@dataclass(frozen=True)
class Context:
    system: str
    tools: tuple[ToolSpec, ...]
    messages: tuple[UserMessage | Turn, ...]
    state: State
    """The task as data, for models that are programs. It is for reading only."""


class Model(Protocol):
    @property
    def name(self) -> str: ...

    async def propose(self, context: Context) -> Turn | Fault:
        """Make one request, with no retry. The runtime cancels it at the deadline."""


UNREACHABLE = Fault(kind="passing", message="The model's server could not be reached, or went silent.")
PROBE_EVERY = {"passing": 2.0, "blocked": 30.0}  # seconds
SILENCE_SECONDS = 20

_LONGEST_ERROR = 1000
_OVERFLOW = ("too long", "context size", "context limit", "context length", "context_length_exceeded")
# Waiting does not fix these, though some come as a 429.
_NO_MONEY = (
    "spend_limit_reached",
    "usage limits",
    "credit balance",
    "insufficient_quota",
    "organization_on_hold",
)


class Request(NamedTuple):
    system: str
    tools: Sequence[ToolSpec]
    messages: Sequence[UserMessage | Turn]
    pictures: Sequence[bytes] = ()  # which the messages name by their places


class RemoteModel(ABC):
    """A model behind a provider's API. Tasks share one, so a queue knows if the provider is down."""

    def __init__(self, name: str, optional: Mapping[str, str]) -> None:
        """`optional` has the parts of a request that a provider may refuse, and the words of each refusal."""
        self.name, self._optional = name, optional
        self.refused: set[str] = set()
        self._trouble: Fault | None = None
        self._next_probe = 0.0

    @abstractmethod
    async def send(self, request: Request) -> Turn | Fault:
        """Make one request, without the parts that are `refused`."""

    @abstractmethod
    async def aclose(self) -> None: ...

    async def ask(self, request: Request) -> Turn | Fault:
        """Send a request. If the provider refuses an optional part, do without that from now on."""
        left_out = set(self.refused)
        reply = await self.send(request)
        if isinstance(reply, Fault) and reply.kind == "fatal":
            named = {part for part, words in self._optional.items() if re.search(words, reply.message, re.I)}
            if named - left_out:
                self.refused |= named
                return await self.ask(request)
        return reply

    async def propose(self, context: Context) -> Turn | Fault:
        began = anyio.current_time()
        try:
            pictures = list(context.state.visible.pictures.values())
            reply = await self.ask(Request(context.system, context.tools, context.messages, pictures))
        except anyio.get_cancelled_exc_class():
            if anyio.current_time() - began >= SILENCE_SECONDS:
                self._note(UNREACHABLE)
            raise
        if isinstance(reply, Fault) and context.state.pictures and "image" in reply.message.lower():
            reply = Fault(
                kind="stale", message=f"The pictures were refused. {reply.message}", pictures_refused=True
            )
        self._note(reply)
        return reply

    async def health(self, in_doubt: bool = False) -> Fault | None:
        """Return what is wrong with the provider, if anything. While it is down, probe it now and then."""
        if (self._trouble or in_doubt) and anyio.current_time() >= self._next_probe:
            self._next_probe = anyio.current_time() + SILENCE_SECONDS  # one at a time
            reply: Turn | Fault = UNREACHABLE
            with anyio.move_on_after(SILENCE_SECONDS):
                reply = await self.ask(Request("Answer in one word.", (), [UserMessage(text="Ready?")]))
            self._note(reply)
        return self._trouble

    def _note(self, reply: Turn | Fault) -> None:
        self._trouble = reply if isinstance(reply, Fault) and reply.kind in PROBE_EVERY else None
        if self._trouble:
            wait = max(PROBE_EVERY[self._trouble.kind], min(self._trouble.retry_after or 0, 60))
            self._next_probe = anyio.current_time() + wait


def read_error(response: httpx2.Response, body: object, secrets: Iterable[str]) -> Fault:
    """Decide what a provider's error means for the task, and keep the provider's own words."""
    status, said = response.status_code, _words_of(body)
    for secret in secrets:
        said = said.replace(secret, "(the key)")
    said = one_line(said[:_LONGEST_ERROR])
    message = f"The model's server answered HTTP {status}. {said}{'.' * said[-1:].isalnum()}".strip()
    whole = str(body).lower()
    if status == 413 or (status == 400 and any(words in whole for words in _OVERFLOW)):
        return Fault(kind="overflow", message=message)
    if status == 402 or any(words in whole for words in _NO_MONEY):
        return Fault(kind="blocked", message=f"{message} Check the account's spend limit and credit.")
    if status in (401, 403, 404):
        return Fault(kind="blocked", message=f"{message} Check the key and the model's name.")
    if status in (200, 408, 409, 429) or status >= 500:  # 200 is an error inside a stream
        return Fault(kind="passing", message=message, retry_after=retry_after(response.headers))
    return Fault(kind="fatal", message=message)


def _words_of(error: object) -> str:
    """The message in an error's body, or all of the body if it has none. Google puts its errors in a list."""
    match error:
        case [first, *_] | {"error": dict(first)} | {"message": str(first)} | {"error": str(first)}:
            return _words_of(first)
    return error if isinstance(error, str) else json.dumps(error, ensure_ascii=False) if error else ""
